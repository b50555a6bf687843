"""Estimates when a waiting job will start, by playing fair share forward.

The running jobs end after the mean run time of their clusters, and each freed CPU goes to the user
whose turn it is. Nothing new is submitted, no owner returns, and priorities stay as they are.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field

MOST_STARTS = 2000  # that are played. The rest of a longer wait goes at the same pace


@dataclass
class Queue:
    """One user's waiting jobs, as if all were like the first."""

    priority: float
    held: int
    ceiling: float
    jobs: int = 0
    cpus: int = 1
    run_s: float = 0
    is_nice: bool = False
    started: int = field(default=0, init=False)

    @property
    def turn(self) -> tuple[bool, float]:
        return self.is_nice, (self.held + 1) * self.priority


def wait_s(
    own: Queue, others: Iterable[Queue], running: Iterable[tuple[float, int, Queue]], free: int
) -> float | None:
    """When the last of `own`'s jobs starts. `running` has seconds left, CPUs and whose they are."""
    queues = [own, *others]
    ends = [(left_s, order, cpus, its) for order, (left_s, cpus, its) in enumerate(running)]
    heapq.heapify(ends)
    now_s = 0.0
    for order in range(len(ends), len(ends) + MOST_STARTS):
        while True:
            allowed = (one for one in queues if one.started < one.jobs)
            able = [one for one in allowed if one.held + one.cpus <= one.ceiling]
            if able and (first := min(able, key=lambda one: one.turn)).cpus <= free:
                break
            if not ends:
                return None
            now_s, _, cpus, its = heapq.heappop(ends)
            free, its.held = free + cpus, its.held - cpus
        free, first.held, first.started = (
            free - first.cpus,
            first.held + first.cpus,
            first.started + 1,
        )
        if own.started == own.jobs:
            return now_s
        heapq.heappush(ends, (now_s + first.run_s, order, first.cpus, first))
    return now_s * own.jobs / own.started if own.started and now_s else None
