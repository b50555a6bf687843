"""How long a single trivial job takes, from its submission until its user knows that it ended."""

import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

from harness import Shell, running_htcondor, running_lull, running_pool, seconds

import lull
from lull_workers.system.linux.starter import IDLE_S
from races.scores import LULL, STOCK, TUNED, Score
from races.trivial import PROGRAM, submit_and_wait_s

SLOTS = 2
TRIPS, COLD_TRIPS = 30, 5
# Tuned HTCondor matches once a second, so a single pause would be its luck or its bad luck.
PAUSES_S = (0.1, 0.3, 0.5, 0.7, 0.9)
REST_S = 21  # stock HTCondor matches as it starts, and then not for 20 seconds


def from_python(rounds: int) -> bool:
    title = f"Python client, submit to result on an idle pool: ms, median of {TRIPS}"
    score = Score(title, 4, rival="subprocess.run")
    with running_pool(f"NUM_CPUS = {SLOTS}") as pool:
        for _ in range(rounds):
            score.add(LULL, _median_ms(lambda: _run(pool, log="trips.log")))
            score.add("No job log", _median_ms(lambda: _run(pool)))
            cold_ms = _median_ms(lambda: _run(pool, log="trips.log"), COLD_TRIPS, IDLE_S + 1)
            score.add("New supervisor", cold_ms)
            score.add("subprocess.run", _median_ms(lambda: subprocess.run(PROGRAM)))
    return score.report()


def _run(pool: lull.Pool, **more: str) -> None:
    ended = pool.submit({"executable": PROGRAM, **more}).wait(timeout=60)
    if [job.exit_code for job in ended] != [0]:
        sys.exit("The job failed, so there is no figure.")


def _median_ms(work: Callable[[], object], trips: int = TRIPS, pause_s: float = 0.05) -> float:
    def when_idle() -> float:
        time.sleep(pause_s)
        return seconds(work)

    return median(when_idle() for _ in range(trips)) * 1000


def after_another(rounds: int) -> bool:
    score = Score("condor_submit to finished, within a second of another job: ms", 1 / 5)
    with running_htcondor(SLOTS) as tuned, running_lull(SLOTS) as ours:
        for _ in range(rounds):
            for who, shell in {LULL: ours, TUNED: tuned}.items():
                submit_and_wait_s(shell)
                score.add(who, median(_after(pause_s, shell) for pause_s in PAUSES_S) * 1000)
    return score.report()


def _after(pause_s: float, shell: Shell) -> float:
    time.sleep(pause_s)
    return submit_and_wait_s(shell)


def rested(rounds: int) -> bool:
    score = Score("condor_submit to finished, on a rested pool: ms", 0.8)
    for _ in range(rounds):
        stock = running_htcondor(SLOTS, "RUNBENCHMARKS = false", "stock")
        with stock as theirs, running_lull(SLOTS) as ours:
            score.add(LULL, _after(REST_S, ours) * 1000)
            score.add(STOCK, _after(0.5, theirs) * 1000)
    return score.report()
