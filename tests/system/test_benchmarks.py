"""The benchmarks' stand-in desktops still speak the protocol. No speed is checked here."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_stand_in_desktops_finish_the_jobs_of_a_shared_pool():
    small = ["--queued", "--desktops=3", "--jobs=20", "--rounds=1", "--idle=1"]
    command = [sys.executable, BENCHMARKS / "large_pool.py", *small]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert "Starts a second" in done.stdout, done.stderr
