"""Trivial jobs a second, with a job log. Every turn has a new pool."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from harness import PEERS, downloads, running_htcondor, running_lull, seconds

from races.scores import LULL, STOCK, TUNED, Score, report_sizes
from races.trivial import PROGRAM, submit_and_wait_s

SLOTS = (2, 8)
SYNC_DELAY_MS = 2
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
        scores = {jobs: _score(jobs, slots) for jobs in (count, count // 10)}
        for _ in range(rounds):
            for jobs, score in scores.items():
                _pools_take_turns(score, jobs, slots)
                score.add("HyperQueue", jobs / _hyperqueue_s(jobs, slots))
                score.add("xargs", jobs / _xargs_s(jobs, slots))
        met &= report_sizes(*scores.values())
    return met


def on_a_slow_disk(rounds: int, count: int) -> bool:
    met = True
    for slots in SLOTS:
        score = _score(count, slots, f", {SYNC_DELAY_MS} ms added to every sync")
        with _slow_disk() as witness:
            for _ in range(rounds):
                _pools_take_turns(score, count, slots)
            syncs = Counter(witness.read_text().split())
        if not (syncs["redis-server"] and syncs["condor_schedd"]):
            sys.exit(f"The delay did not reach both Redis and the schedd, only {list(syncs)}.")
        met &= score.report()
        print("  Syncs delayed:", ", ".join(f"{name} {n:,}" for name, n in syncs.most_common()))
    return met


def _score(jobs: int, slots: int, remark: str = "") -> Score:
    return Score(f"Jobs a second: {jobs:,} on {slots} slots{remark}", 4, higher_wins=True)


def _pools_take_turns(score: Score, jobs: int, slots: int) -> None:
    pools = {
        STOCK: running_htcondor(slots, AS_IF_RESTED, "stock"),
        LULL: running_lull(slots),
        TUNED: running_htcondor(slots),
    }
    for who, pool in pools.items():
        with pool as shell:
            score.add(who, jobs / submit_and_wait_s(shell, jobs))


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
        witness.chmod(0o666)  # HTCondor may run under another account
        os.chmod(folder, 0o755)
        with patch.dict(os.environ, LD_PRELOAD=str(library)):
            yield witness
