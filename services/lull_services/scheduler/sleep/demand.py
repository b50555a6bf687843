"""Counts the slots that waiting jobs are worth waking a desktop for."""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from statistics import fmean
from weakref import WeakKeyDictionary

from lull_events.model import ids
from lull_events.model.records import PoolState
from lull_services.scheduler.explain.forecast import Forecast
from lull_services.scheduler.matching import start_delays
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker

WORTH_WAKING_S = 120  # of work for each slot
FIRST_RESULTS_S = 10  # for which a cluster's first jobs may run, to show whether they are short
MOST_GROUPS = 20_000  # of a cluster's jobs, to look through for those that wait
_MOST_SAMPLED = 20


class Demand:
    def __init__(self, state: PoolState, matchmaker: Matchmaker, forecast: Forecast) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._forecast = forecast
        # The clusters that have waited together in a class, and when they were last counted.
        self._together = WeakKeyDictionary[JobClass, tuple[set[int], int]]()

    def of(self, job_class: JobClass, now_ms: int) -> int:
        slots, untried = 0, {}
        for cluster, waiting in self._waiting(job_class):
            if cluster in self._matchmaker.running or self._forecast.mean_s(cluster) is not None:
                slots += self._slots(cluster, waiting, now_ms)
            elif waiting:
                untried[cluster] = waiting
        return slots + (self._first_slots(job_class, untried, now_ms) if untried else 0)

    def _first_slots(self, job_class: JobClass, untried: dict[int, int], now_ms: int) -> int:
        """A loop or a workflow submits many clusters, which count as one until each has started."""
        earlier, counted_ms = self._together.get(job_class, (set(), 0))
        is_fresh = now_ms < counted_ms + FIRST_RESULTS_S * 1000
        started = earlier & self._matchmaker.running.keys() if is_fresh else set()
        self._together[job_class] = started | untried.keys(), now_ms
        ages_s = [age_s for cluster in started for age_s in self._ages_s(cluster, now_ms)]
        if not ages_s:
            return 1
        if max(ages_s) >= FIRST_RESULTS_S:
            return len(untried)
        return min(_shared(sum(untried.values()), len(ages_s), fmean(ages_s)), len(untried))

    def _ages_s(self, cluster: int, now_ms: int) -> list[float]:
        """For how long some of its jobs have been running."""
        running = islice(self._matchmaker.running.get(cluster, ()), _MOST_SAMPLED)
        attempts = (self._state.jobs[job].attempt for job in running)
        return [(now_ms - one.matched_ms) / 1000 for one in attempts if one]

    def _waiting(self, job_class: JobClass) -> Iterator[tuple[int, int]]:
        """Each cluster's count. A class's ranges may overlap, and keep jobs that have left."""
        ranges = sorted(
            (one.cluster, one.attempts, one.first, one.stop) for one in job_class.ranges
        )
        counts: dict[int, int] = {}
        for (cluster, attempts), alike in groupby(ranges, lambda one: one[:2]):
            procs: ids.Ranges = []
            for *_, first, stop in alike:
                if (first := max(first, procs[-1][1] if procs else 0)) < stop:
                    ids.append(procs, first, stop)
            groups = islice(self._state.groups_of(cluster, procs), MOST_GROUPS)
            idle = (
                count for job, count in groups if (job.status, job.attempts) == ("idle", attempts)
            )
            counts[cluster] = counts.get(cluster, 0) + sum(idle)
        yield from counts.items()

    def _slots(self, cluster: int, waiting: int, now_ms: int) -> int:
        """For a cluster of which some job has started. Short jobs share a slot."""
        if waiting and self._state.clusters[cluster].ads.has(start_delays.ATTRIBUTE):
            return 1  # the next may start only later
        running = self._matchmaker.running.get(cluster, ())
        first = 1 if waiting and not running else 0
        ages_s = self._ages_s(cluster, now_ms)
        if (mean_s := self._forecast.mean_s(cluster)) is None:
            return waiting if max(ages_s, default=0) >= FIRST_RESULTS_S else 0
        # The first to finish are the shortest, so the ages of the others count too.
        return max(_shared(waiting, len(running), max(mean_s, fmean(ages_s or [0]))), first)


def _shared(waiting: int, running: int, each_s: float) -> int:
    """The further slots for jobs of that length. Those that they have already take their part."""
    for_one_slot = math.ceil(WORTH_WAKING_S / max(each_s, 0.001))
    return max((waiting - running * (for_one_slot - 1)) // for_one_slot, 0)
