"""Trivial jobs a second, with a job log. Every turn has a new pool."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest.mock import patch

from harness import PEERS, Shell, downloads, running_htcondor, running_lull, seconds

from races.scores import LULL, STOCK, TUNED, Score
from races.trivial import PROGRAM, submit_and_wait_s

SLOTS = (2, 8)
SYNC_DELAY_MS = 2
OUTPUT_FILES = "output = $(Process).out\nerror = $(Process).err"
HYPERQUEUE = "hyperqueue==0.27.0"
# A new stock pool would keep its first job waiting, which is not held against it.
AS_IF_RESTED = """
    RUNBENCHMARKS = false
    NEGOTIATOR_CYCLE_DELAY = 0
    NEGOTIATOR_MIN_INTERVAL = 0
    SCHEDD_MIN_INTERVAL = 0
"""


def on_this_disk(rounds: int, count: int) -> bool:
    met = True
    for slots in SLOTS:
        scores = {jobs: _score(jobs, slots, 1, "HyperQueue") for jobs in (count * 10, count)}
        for _ in range(rounds):
            for jobs, score in scores.items():
                score.add(LULL, _rate(running_lull(slots), jobs))
                score.add("HyperQueue", jobs / _hyperqueue_s(jobs, slots))
                score.add("xargs", jobs / _xargs_s(jobs, slots))
            score.add("Lull, output files", _rate(running_lull(slots), count, OUTPUT_FILES))
            score.add(STOCK, _rate(running_htcondor(slots, AS_IF_RESTED, "stock"), count))
            score.add(TUNED, _rate(running_htcondor(slots), count))
        for score in scores.values():
            met &= score.report()
    return met


def on_a_slow_disk(rounds: int, count: int) -> bool:
    met = True
    for slots in SLOTS:
        remark = f", {SYNC_DELAY_MS} ms added to every sync"
        score, syncs = _score(count, slots, 0.9, "Without the delay", remark), Counter[str]()
        for _ in range(rounds):
            score.add(score.rival, _rate(running_lull(slots), count))
            with _slow_disk() as witness:
                score.add(LULL, _rate(running_lull(slots), count))
                syncs.update(witness.read_text().split())
        if not syncs["redis-server"]:
            sys.exit(f"The delay did not reach Redis, only {list(syncs)}.")
        met &= score.report()
        print("  Syncs delayed:", ", ".join(f"{name} {n:,}" for name, n in syncs.most_common()))
    return met


def _score(jobs: int, slots: int, target: float, rival: str, remark: str = "") -> Score:
    return Score(f"Jobs a second: {jobs:,} on {slots} slots{remark}", target, True, rival)


def _rate(pool: AbstractContextManager[Shell], jobs: int, more: str = "") -> float:
    with pool as shell:
        return jobs / submit_and_wait_s(shell, jobs, more)


def _xargs_s(jobs: int, slots: int) -> float:
    command = ["xargs", "-n1", f"-P{slots}", PROGRAM]
    return seconds(lambda: subprocess.run(command, input=b"x\n" * jobs, check=True))


def _hyperqueue_s(jobs: int, slots: int) -> float:
    folder = downloads() / HYPERQUEUE.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, HYPERQUEUE]
        subprocess.run(pip, check=True)
    # It finds its server by the host's name, which must lead to the namespace's loopback.
    setup = 'ip link set lo up && hostname localhost && exec "$@"'
    apart = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", setup, "sh"]
    script = [sys.executable, PEERS / "hyperqueue_jobs.py", PROGRAM, str(jobs), str(slots)]
    environment = {"PYTHONPATH": str(folder), "PATH": f"{os.defpath}:/usr/sbin:/sbin"}
    done = subprocess.run(apart + script, env=environment, capture_output=True, timeout=600)
    if done.returncode:
        sys.exit(f"HyperQueue failed in its network namespace: {done.stderr.decode()}")
    return float(done.stdout.split()[-1])  # after its banner


@contextmanager
def _slow_disk() -> Iterator[Path]:
    """For whatever is started meanwhile. Yields a file that names the program at each sync."""
    with tempfile.TemporaryDirectory() as folder:
        library, witness = Path(folder, "slow_disk.so"), Path(folder, "syncs")
        defined = [f"-DDELAY_US={SYNC_DELAY_MS * 1000}", f'-DWITNESS="{witness}"']
        build = ["cc", "-shared", "-fPIC", *defined, "-o", library, PEERS / "slow_disk.c"]
        subprocess.run(build, check=True)
        witness.touch()
        with patch.dict(os.environ, LD_PRELOAD=str(library)):
            yield witness
