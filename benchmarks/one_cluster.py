"""What a query for one small cluster costs beside 100 other jobs, and beside a million."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness import running_pool, seconds
from races.scores import verdict

import lull

FEW, TRIES, MOST_GROWTH = 100, 40, 1.5
CLUSTERS = 1000  # of the million, a fifth of which are held, so that each has a record
WAITING = {"executable": "/bin/true", "requirements": "false"}
CONDOR_Q = Path(sys.executable).with_name("condor_q")


def costs_ms(pool: lull.Pool, queued: int, ended: int) -> dict[str, float]:
    queries: dict[str, Callable[[], object]] = {
        "pool.queue": lambda: pool.queue(queued),
        "with a constraint": lambda: pool.queue(constraint=f"ClusterId == {queued}"),
        "pool.history": lambda: pool.history(ended),
        "condor_q": lambda: subprocess.check_output([CONDOR_Q, str(queued)]),
    }
    return {
        name: min(seconds(query) for _ in range(TRIES)) * 1000 for name, query in queries.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    jobs = parser.parse_args().jobs
    with running_pool("NUM_CPUS = 2") as pool:
        pool._session.notify = lambda warning: None  # that no machine suits the jobs
        ended = pool.submit({"executable": "/bin/true"}, 10)
        ended.wait(60)
        queued = pool.submit(WAITING, 10)
        pool.submit(WAITING, FEW)
        few = costs_ms(pool, queued.id, ended.id)
        for number in range(CLUSTERS):
            pool.submit(WAITING | {"hold": number % 5 == 0}, max(jobs // CLUSTERS, 1))
        pool.remove(pool.submit(WAITING, max(jobs // 10, 1)))  # which fills the history
        pool.history(limit=1)
        many = costs_ms(pool, queued.id, ended.id)
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}. Least of {TRIES}, in ms.")
    print(f"  {'Other jobs':<18} {FEW:>10,} {jobs:>10,}")
    for name in few:
        print(f"  {name:<18} {few[name]:>10.1f} {many[name]:>10.1f}")
    growth = max(many[name] / few[name] for name in few)
    return 0 if verdict(growth <= MOST_GROWTH, f"at most {MOST_GROWTH} times the cost") else 1


if __name__ == "__main__":
    sys.exit(main())
