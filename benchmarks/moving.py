"""From the decision to move a job until it runs on another desktop, on loopback. It needs root.

A job that has been frozen for a while has its checkpoint already. One that is vacated while it
runs is dumped first. The peer writes and syncs a file of the job's size, as the server must.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from harness import running_pool, seconds, spread

CHECKOUT = Path(__file__).resolve().parents[1]
MOST_S = 10
POLICY = """
CRIU = {criu}
OWNER_SOURCES = terminal:/dev/no-terminal
OWNER_PROGRAMS = {owner}
START = !OwnerProgramRunning
SUSPEND = OwnerProgramRunning
CONTINUE = !OwnerProgramRunning
MaxSuspendTime = 1
RELOCATE = JobUnsavedTime == 0 && $(ActivityTimer) > 1
"""
JOB = """
import os, time
memory = [os.urandom(2**20) for _ in range({megabytes})]
print("full", flush=True)
time.sleep(3600)
"""


def lull(*words: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "lull", *words], text=True)


def moments(job: str, kind: str) -> list[float]:
    told = map(json.loads, lull("events", "--json", "--job", job).splitlines())
    return [datetime.fromisoformat(f["at"]).timestamp() for f in told if f["type"] == kind]


def until_restored(job: str, times: int) -> float:
    for _ in range(100):
        time.sleep(3)  # seldom, since asking takes a core
        if len(restored := moments(job, "job.restored")) == times:
            return restored[-1] - moments(job, "job.vacating")[-1]
    sys.exit(f"The job has not moved:\n{lull('events', '--job', job)}")


def write_and_sync(megabytes: int) -> None:
    block = os.urandom(2**20)
    with tempfile.TemporaryFile(dir=".") as file:
        file.writelines([block] * megabytes)
        file.flush()
        os.fsync(file.fileno())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=1024)
    rounds, megabytes = vars(parser.parse_args()).values()
    criu = subprocess.check_output(
        [CHECKOUT / "tests/get-criu", "/var/cache/lull-tests/criu"], text=True
    )
    desktops = {name: POLICY.format(criu=criu.strip(), owner=f"owner-of-{name}") for name in "ab"}
    frozen, running, floor = [], [], []
    with running_pool(desktops["a"], other=desktops["b"]) as pool:
        Path("job.py").write_text(JOB.format(megabytes=megabytes))
        Path("owner-of-a").symlink_to("/bin/sleep")
        for number in range(rounds):
            description = {
                "universe": "standard",
                "executable": sys.executable,
                "arguments": "job.py",
                "output": f"out.{number}",
                "request_memory": str(megabytes + 200),
                "requirements": 'Machine == (NumJobStarts == 1 ? "other" : "desk")',
            }
            job = f"{pool.submit(description).id}.0"
            while not (Path(f"out.{number}").exists() and Path(f"out.{number}").read_text()):
                time.sleep(0.5)
            with subprocess.Popen(["./owner-of-a", "3600"]) as owner:
                try:
                    frozen.append(until_restored(job, 1))
                finally:
                    owner.kill()
            time.sleep(6)  # for the pool to hear that the owner has gone
            subprocess.run(
                [Path(sys.executable).with_name("condor_vacate_job"), job], capture_output=True
            )
            running.append(until_restored(job, 2))
            lull("rm", job)
            floor.append(seconds(lambda: write_and_sync(megabytes)))

    print(f"Seconds to move {megabytes} MB, at most {MOST_S}. Median and range of {rounds} rounds.")
    for title, figures in (("Frozen, and saved", frozen), ("Vacated while running", running)):
        ratios = [ours / theirs for ours, theirs in zip(figures, floor, strict=True)]
        print(f"  {title:<22} {spread(figures, 1)}, {spread(ratios, 1)} times the peer")
    print(f"  {'Write and sync':<22} {spread(floor, 1)}")
    return int(max(statistics.median(frozen), statistics.median(running)) > MOST_S)


if __name__ == "__main__":
    sys.exit(main())
