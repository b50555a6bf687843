"""Counts the slots that waiting jobs are worth waking a desktop for."""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from statistics import fmean

from lull_events.model import ids
from lull_events.model.records import PoolState
from lull_services.scheduler.explain.forecast import Forecast
from lull_services.scheduler.matching import start_delays
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker

WORTH_WAKING_S = 120  # of work for each slot
FIRST_RESULTS_S = 10  # for which a cluster's first jobs may run, to show whether they are short
_MOST_SAMPLED = 20
_MOST_GROUPS = 20_000

_Program = tuple[str, str | None]  # the owner, and the executable


class Demand:
    def __init__(self, state: PoolState, matchmaker: Matchmaker, forecast: Forecast) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._forecast = forecast
        self._oldest_at_ms = 0
        self._oldest_s: dict[_Program, float] = {}

    def of(self, job_class: JobClass, now_ms: int) -> int:
        slots, untried = 0, dict[_Program, list[int]]()
        for cluster, waiting in self._waiting(job_class):
            if cluster in self._matchmaker.running or self._forecast.mean_s(cluster) is not None:
                slots += self._slots(cluster, waiting, now_ms)
            elif waiting:
                untried.setdefault(self._program_of(cluster), []).append(cluster)
        return slots + sum(self._first_slots(*alike, now_ms) for alike in untried.items())

    def _program_of(self, cluster: int) -> _Program:
        record = self._state.clusters[cluster]
        return record.owner, record.ads.cell("Cmd", 0)

    def _first_slots(self, program: _Program, clusters: list[int], now_ms: int) -> int:
        """A loop or a workflow submits one program as many clusters, which count as one at first.

        Short ones leave no times behind, so a long wait stands for much work.
        """
        age_s = self._oldest_by_program(now_ms).get(program)
        if (age_s or 0) >= FIRST_RESULTS_S:
            return len(clusters)
        waited_ms = now_ms - self._state.clusters[clusters[0]].submitted_ms
        return int(age_s is None or waited_ms >= WORTH_WAKING_S * 1000)

    def _oldest_by_program(self, now_ms: int) -> dict[_Program, float]:
        """The seconds that each program's oldest job has run. All classes of a round share it."""
        if self._oldest_at_ms != now_ms:
            self._oldest_at_ms, self._oldest_s = now_ms, {}
            for cluster in self._matchmaker.running:
                program, ages_s = self._program_of(cluster), self._ages_s(cluster, now_ms)
                self._oldest_s[program] = max([self._oldest_s.get(program, 0), *ages_s])
        return self._oldest_s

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
            groups = islice(self._state.groups_of(cluster, procs), _MOST_GROUPS)
            idle = (
                count for job, count in groups if (job.status, job.attempts) == ("idle", attempts)
            )
            counts[cluster] = counts.get(cluster, 0) + sum(idle)
        yield from counts.items()

    def _slots(self, cluster: int, waiting: int, now_ms: int) -> int:
        """Short jobs share a slot, and the slots that they have already take their part."""
        if waiting and self._state.clusters[cluster].ads.has(start_delays.ATTRIBUTE):
            return 1  # the next may start only later
        running = self._matchmaker.running.get(cluster, ())
        first = 1 if waiting and not running else 0
        ages_s = self._ages_s(cluster, now_ms)
        if (mean_s := self._forecast.mean_s(cluster)) is None:
            return waiting if max(ages_s, default=0) >= FIRST_RESULTS_S else 0
        # The first to finish are the shortest, so the ages of the others count too.
        for_one_slot = math.ceil(WORTH_WAKING_S / max(mean_s, fmean(ages_s or [0]), 0.001))
        slots = (waiting - len(running) * (for_one_slot - 1)) // for_one_slot
        return max(slots, first)
