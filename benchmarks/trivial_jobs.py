"""How much Lull adds to a job that does nothing, beside starting the same program directly.

The pool runs as `lull up` starts it: a synced log, ACLs and every projection. Lull and its peer
take turns, so a machine whose speed drifts affects both.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from harness import running_pool, seconds, spread

import lull

PROGRAM = "/bin/true"
SLOTS = 2
LEAST_JOBS_PER_S = 100
MOST_ROUND_TRIP_MS = 50


def through_lull(pool: lull.Pool, count: int, **commands: str) -> None:
    jobs = pool.submit({"executable": PROGRAM, **commands}, count).wait(timeout=600)
    if [job.exit_code for job in jobs] != [0] * count:
        sys.exit("Not every job succeeded, so there is no figure.")


def through_xargs(count: int) -> None:
    subprocess.run(["xargs", "-n1", f"-P{SLOTS}", PROGRAM], input=b"x\n" * count, check=True)


def median_ms(work: Callable[[], object], trips: int) -> float:
    def rested() -> float:
        time.sleep(0.05)
        return seconds(work)

    return statistics.median(rested() for _ in range(trips)) * 1000


def report(title: str, peer: str, pairs: list[tuple[float, float]], met: bool) -> None:
    print(f"\n{title}: {'met' if met else 'MISSED'}")
    print(f"  {'Lull':<16} {spread([ours for ours, _ in pairs], 1)}")
    print(f"  {peer:<16} {spread([theirs for _, theirs in pairs], 1)}")
    print(f"  {'ratio':<16} {spread([ours / theirs for ours, theirs in pairs], 2)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1000, help="in each round of the rate")
    parser.add_argument("--trips", type=int, default=30, help="in each round of the latency")
    rounds, jobs, trips = vars(parser.parse_args()).values()

    print(
        f"{os.cpu_count()} CPUs, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
    print(f"Median and range of {rounds} rounds.")
    rates, delays = [], []
    with running_pool(f"NUM_CPUS = {SLOTS}") as pool:
        for _ in range(rounds):
            ours = seconds(lambda: through_lull(pool, jobs, log="jobs.log"))
            rates.append((jobs / ours, jobs / seconds(lambda: through_xargs(jobs))))
            ours = median_ms(lambda: through_lull(pool, 1), trips)
            delays.append((ours, median_ms(lambda: subprocess.run(PROGRAM), trips)))

    fast = statistics.median(ours for ours, _ in rates) >= LEAST_JOBS_PER_S
    quick = statistics.median(ours for ours, _ in delays) <= MOST_ROUND_TRIP_MS
    report(f"Jobs a second on {SLOTS} slots, at least {LEAST_JOBS_PER_S}", "xargs", rates, fast)
    report(f"Submit to result in ms, at most {MOST_ROUND_TRIP_MS}", "subprocess.run", delays, quick)
    return 0 if fast and quick else 1


if __name__ == "__main__":
    sys.exit(main())
