"""Counters and histograms over the whole log, so that they outlive any restart.

No counter has a time or a machine's name, since those would reveal an owner's working hours.
"""

import math
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from lull_events.model import facts, keys, metrics, outcomes
from lull_events.model.reason_codes import HELD_BY_USER
from lull_formats.submit import HOLD_CODE
from lull_services.state.apply import Step
from lull_services.storage.sqlite import SqliteProjection

BUCKETS = {
    metrics.WAITS: (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 86_400, 7 * 86_400, math.inf),
    metrics.YIELD: (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, math.inf),
}
SUM = "sum"  # the label of a histogram's sum; its buckets are labelled by index
OUTCOMES = get_args(outcomes.Outcome)
PAUSE_CAUSES = (
    *("input", "load", "battery", "program", "gpu", "owner_pause", "allowed_hours", "policy"),
    *("lease_ended", "worker_silent"),
)

Increment = tuple[str, str, float]  # a metric, its one label's value, and how much


class Statistics(SqliteProjection):
    name = keys.STATISTICS_VIEW
    gather_s = 0.25
    schema = """
        CREATE TABLE counters (metric, label, value, PRIMARY KEY (metric, label)) WITHOUT ROWID;
    """

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        sums: defaultdict[tuple[str, str], float] = defaultdict(float)
        for step in steps:
            for metric, label, amount in increments(step):
                sums[metric, label] += amount
        database.executemany(
            "INSERT INTO counters VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET value = value + excluded.value",
            [(*key, amount) for key, amount in sums.items()],
        )


def increments(step: Step) -> Iterator[Increment]:
    fact = step.logged.fact
    match fact:
        case facts.JobsSubmitted():
            yield metrics.SUBMITTED, "", fact.ads.count
        case facts.JobsHeld():
            held_by = "user" if fact.code in (HELD_BY_USER, HOLD_CODE) else "pool"
            yield metrics.HOLDS, held_by, step.job_count
        case facts.JobStarted() if step.cluster and step.changes[0].after.starts == 1:
            waited_ms = max(step.logged.at_ms - step.cluster.submitted_ms, 0)
            yield from _observed(metrics.WAITS, waited_ms / 1000)
        case facts.JobPreempted(billed=False):
            yield metrics.EVICTIONS, "", 1
        case facts.JobCheckpointed():
            yield metrics.CHECKPOINTS, "stored", 1
        case facts.JobCheckpointFailed():
            yield metrics.CHECKPOINTS, "failed", 1
        case facts.JobCheckpointDropped():
            yield metrics.CHECKPOINTS, "dropped", 1
        case facts.JobRestored():
            yield metrics.RESTORES, "succeeded", 1
            yield metrics.MOVES, "", fact.origin != fact.machine
        case facts.JobRestoreFailed():
            yield metrics.RESTORES, "failed", 1
        case facts.JobPaused():
            yield metrics.PAUSES, _cause_of(fact), 1
            if fact.yield_us is not None:
                yield from _observed(metrics.YIELD, fact.yield_us / 10**6)
    for (before, after), count in step.counted():
        if step.cluster and after.is_over and not before.is_over:
            yield metrics.ENDED, str(outcomes.outcome_of(step.cluster, after)), count


def _observed(histogram: str, seconds: float) -> Iterator[Increment]:
    yield histogram, str(bisect_left(BUCKETS[histogram], seconds)), 1
    yield histogram, SUM, seconds


def _cause_of(pause: facts.JobPaused) -> str:
    """Label a pause. An unknown reason becomes "input", since it may name a user's terminal."""
    reason = (pause.reason or pause.cause).replace(" ", "_")
    return reason if reason in PAUSE_CAUSES else "input"


def read_counters(database: sqlite3.Connection) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for metric, label, value in database.execute("SELECT * FROM counters"):
        found.setdefault(metric, {})[label] = value
    return found
