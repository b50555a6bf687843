"""Lull and HTCondor take turns at the same work, through the same commands and submit files.

Lull runs as `lull up` starts it: a synced log, ACLs and every projection. It is compared with the
better of HTCondor's two settings. The peers are downloaded once, which needs a Debian host;
HTCONDOR_PREFIX names a copy that peers/htcondor-pool has unpacked. Under root, HTCondor runs as
HTCONDOR_USER, or else as nobody.
"""

import argparse
import compileall
import os
import platform
import signal
import sys
from pathlib import Path

from races import long_queue, one_job, rate

ROWS = {
    "rate": lambda asked: rate.on_this_disk(asked.rounds, asked.jobs),
    "slow-disk": lambda asked: rate.on_a_slow_disk(asked.rounds, asked.jobs),
    "python": lambda asked: one_job.from_python(asked.rounds),
    "next-job": lambda asked: one_job.after_another(asked.rounds),
    "rested": lambda asked: one_job.rested(asked.rounds),
    "queue": lambda asked: long_queue.submit_and_list(asked.rounds, asked.queued),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=500, help="in each turn of the rate")
    parser.add_argument("--queued", type=int, default=100_000, help="jobs in the long queue")
    asked = parser.parse_args()
    if asked.rounds < 1 or min(asked.jobs, asked.queued) < 10:
        parser.error("give at least 1 round and 10 jobs")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pools are stopped
    # As pip would have. Under PYTHONDONTWRITEBYTECODE every command would compile its source anew.
    for package in Path(__file__).resolve().parent.parent.glob("*/lull*/"):
        compileall.compile_dir(package, quiet=1)
    load = os.getloadavg()[0]
    print(f"{os.cpu_count()} CPUs, Python {platform.python_version()}, load {load:.1f}")
    print(f"Median and range of {asked.rounds} rounds.", flush=True)
    missed = [row for row in asked.rows if not ROWS[row](asked)]
    print(f"\nMissed: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
