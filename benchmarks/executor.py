"""lull.Executor beside ProcessPoolExecutor, and beside dask-jobqueue on the real HTCondor.

peers/htcondor-pool unpacks HTCondor on a Debian host. Under root it runs as HTCONDOR_USER, or else
as nobody, and that account must be able to read this Python and its packages.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from statistics import median

from harness import PEERS, Shell, running_htcondor, running_pool, spread
from races.rate import AS_IF_RESTED
from races.scores import LULL, STOCK, TUNED, Score, verdict

import lull

SLOTS, CALL_S = 2, 0.01
LEAST_RATE, MOST_WAIT = 0.8, 0.1


def work(number: int) -> int:
    """Takes its time on a core, however long it must wait for one."""
    end = time.process_time() + CALL_S
    while time.process_time() < end:
        pass
    return number


def calls_a_second(new_executor: Callable[[], Executor], calls: int) -> float:
    began = time.perf_counter()
    with new_executor() as executor:
        if list(executor.map(work, range(calls))) != list(range(calls)):
            sys.exit("The results are wrong, so there is no figure.")
    return calls / (time.perf_counter() - began)


def rate(rounds: int, calls: int) -> bool:
    executors = {
        "ProcessPoolExecutor": partial(ProcessPoolExecutor, SLOTS),
        "Lull, in place": lull.Executor,
        "Lull, by transfer": partial(lull.Executor, should_transfer_files="YES"),
    }
    with running_pool(f"NUM_CPUS = {SLOTS}"):
        turns = [[calls_a_second(new, calls) for new in executors.values()] for _ in range(rounds)]
    print(f"\nCalls a second: {calls:,} of {CALL_S * 1000:.0f} ms on {SLOTS} slots")
    ratios = [[turn[n] / turn[0] for turn in turns] for n in range(len(executors))]
    for n, who in enumerate(executors):
        ratio = f"this / the first: {spread(ratios[n], 2)}" * bool(n)
        print(f"  {who:<20} {spread([turn[n] for turn in turns], 1):<28} {ratio}".rstrip())
    return verdict(min(map(median, ratios)) >= LEAST_RATE, f"at least {LEAST_RATE} times the first")


def first_result(rounds: int) -> bool:
    """Both begin with their imports done, and with nothing running on their pool."""
    score = Score("The first result, beside dask-jobqueue: ms", MOST_WAIT)
    for _ in range(rounds):
        with running_pool(f"NUM_CPUS = {SLOTS}"):
            new_executor, began = lull.Executor, time.perf_counter()
            with new_executor() as executor:
                executor.submit(work, 0).result(60)
                score.add(LULL, (time.perf_counter() - began) * 1000)
        score.add(STOCK, dask_s(running_htcondor(SLOTS, AS_IF_RESTED, "stock")) * 1000)
        score.add(TUNED, dask_s(running_htcondor(SLOTS)) * 1000)
        score.add("Tuned, no nanny", dask_s(running_htcondor(SLOTS), "no-nanny") * 1000)
    return score.report()


def dask_s(pool: AbstractContextManager[Shell], *words: str) -> float:
    script = (PEERS / "dask_first_result.py").read_text()
    with pool as shell:
        own = {"PATH": f"{shell.programs}:{os.defpath}", "HOME": str(shell.folder)}
        done = subprocess.run(
            [sys.executable, "-c", script, *words],
            capture_output=True,
            text=True,
            cwd=shell.folder,
            env=shell.environment | own,
            user=shell.user,
            timeout=600,
        )
    if done.returncode:
        sys.exit(f"dask-jobqueue has failed, so there is no figure: {done.stderr}")
    return float(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--calls", type=int, default=10_000)
    asked = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pools are stopped
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}. Median and range.")
    return 0 if all([first_result(asked.rounds), rate(asked.rounds, asked.calls)]) else 1


if __name__ == "__main__":
    sys.exit(main())
