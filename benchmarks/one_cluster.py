"""What the totals or one small cluster cost beside 100 other jobs, and beside a million."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

from harness import running_pool, seconds
from races.scores import verdict

FEW, TRIES, MOST_GROWTH = 100, 30, 1.2
CLUSTERS = 1000  # of the million, a fifth of which are held
WAITING = {"executable": "/bin/true", "requirements": "false"}
CONDOR_Q = Path(sys.executable).with_name("condor_q")


@contextmanager
def queries_beside(jobs: int, clusters: int) -> Iterator[dict[str, Callable[[], object]]]:
    # The variable that names the pool is put back afterwards, for the other pool to be stopped.
    with patch.dict(os.environ), running_pool("NUM_CPUS = 2") as pool:
        pool._session.notify = lambda warning: None  # that no machine suits the jobs
        ended, queued = pool.submit({"executable": "/bin/true"}, 10), pool.submit(WAITING, 10)
        ended.wait(60)
        for number in range(clusters):
            pool.submit(WAITING | {"hold": number % 5 == 0}, max(jobs // clusters, 1))
        pool.remove(pool.submit(WAITING, max(jobs // 10, 1)))  # which fills the history
        environment = dict(os.environ)

        def condor_q(*words: str) -> bytes:
            return subprocess.check_output([CONDOR_Q, *words], env=environment)

        yield {
            "pool.queue": lambda: pool.queue(queued),
            "with a constraint": lambda: pool.queue(constraint=f"ClusterId == {queued.id}"),
            "pool.history": lambda: pool.history(ended),
            "condor_q": partial(condor_q, str(queued.id)),
            "condor_q -totals": partial(condor_q, "-totals"),
            "  of one user": partial(condor_q, "-totals", pool._session.token.principal.name),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    jobs = parser.parse_args().jobs
    with queries_beside(FEW, 1) as few, queries_beside(jobs, CLUSTERS) as many:
        print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}. Median of {TRIES}, in ms.")
        print(f"  {'Other jobs':<18} {FEW:>10,} {jobs:>10,}")
        growth = 0.0
        for name in few:  # the pools take turns, since the machine's speed drifts
            turns = [(seconds(few[name]), seconds(many[name])) for _ in range(TRIES)]
            small, large = (median(times) * 1000 for times in zip(*turns, strict=True))
            print(f"  {name:<18} {small:>10.2f} {large:>10.2f}")
            growth = max(growth, large / small)
    claim = f"{growth:.2f} times the cost in the worst row, at most {MOST_GROWTH}"
    return 0 if verdict(growth <= MOST_GROWTH, claim) else 1


if __name__ == "__main__":
    sys.exit(main())
