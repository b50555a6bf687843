"""Withholds jobs from matching until their start time, and holds those that miss it.

All of it follows from the jobs' ads, their records and the clock, so it needs no fact of its own
and comes out the same after a restart.
"""

import heapq
from collections.abc import Iterator
from datetime import datetime, tzinfo
from functools import cache
from typing import Literal, NamedTuple

from lull_events.model import facts, ids
from lull_events.model.reason_codes import Code
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_formats import start_times, zones
from lull_formats.errors import InputError
from lull_formats.start_times import Schedule, differs_by_job, has_start_time
from lull_services.state.apply import Step

_SHORTEST_WINDOW_S = 2  # the scheduler looks once a second
_ADVICE = "Give it another with 'lull edit', and release it."


class Verdict(NamedTuple):
    state: Literal["early", "due", "missed"]
    until_s: int = 0  # when the state ends, if it does
    reason: str = ""  # for a job that has missed its time


class Changes(NamedTuple):
    cluster: ClusterRecord
    now_due: ids.Ranges
    no_longer_due: ids.Ranges


_DUE = Verdict("due")
_zone = cache(zones.named)


def schedule_of(cluster: ClusterRecord, proc: int) -> Schedule | None:
    """Raises InputError."""
    numbers = {"ClusterId": str(cluster.id), "ProcId": str(proc)}
    return start_times.schedule_of(cluster.ads.row(proc) | numbers, cluster.submitted_ms // 1000)


def judge(cluster: ClusterRecord, job: JobRecord, zone: tzinfo, now_s: int) -> Verdict:
    """Whether a job that has no live attempt may start now."""
    try:
        schedule = schedule_of(cluster, job.proc)
    except InputError as error:
        return Verdict("missed", reason=f"Its start time is not valid: {error}")
    if schedule is None:
        return _DUE
    submitted_s, ended_ms = cluster.submitted_ms // 1000, job.stats.last_ended_ms
    # HTCondor claims a machine this long before the time. Lull looks for one this long after it.
    window_s = max(schedule.window_s or schedule.prep_s, _SHORTEST_WINDOW_S)
    if schedule.cron:
        if ended_ms is not None and ended_ms == job.stats.last_vacate_ms:
            return _DUE  # its run was interrupted, as happens on desktops every day
        after_s = max(ended_ms // 1000 if ended_ms else submitted_s, now_s - window_s - 1)
        time_s = start_times.next_cron_time(schedule.cron, zone, after_s)
    else:
        time_s = schedule.time_s
        window_s = window_s if submitted_s <= time_s else schedule.window_s
    if now_s < time_s:
        return Verdict("early", time_s)
    if ended_ms is not None and not schedule.cron:
        return _DUE  # it was in time for its first attempt
    if now_s <= time_s + window_s:
        return Verdict("due", time_s + window_s + 1)
    when = as_text(time_s, zone)
    return Verdict("missed", reason=f"Job missed deferred execution time ({when}). {_ADVICE}")


def as_text(time_s: int, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(time_s, zone):%Y-%m-%d %H:%M:%S %Z}"


class StartTimes:
    def __init__(self, state: PoolState, now_s: int) -> None:
        self.withheld: dict[int, ids.Ranges] = {}  # it has every cluster with a start time
        self._state = state
        self._tried: dict[int, set[int]] = {}  # by cluster: the procs that have had an attempt
        self._reviews: dict[int, dict[int, ids.Ranges]] = {}  # by time and cluster
        self._review_times: list[int] = []  # a heap
        self._missed: list[tuple[int, ids.Ranges]] = []
        self._review_all(now_s)

    @property
    def zone(self) -> tzinfo:
        return _zone(self._state.time_zone)

    def tried_among(self, cluster: int, procs: ids.Ranges) -> list[int]:
        """Those of the procs that have had an attempt, in ascending order."""
        tried = self._tried[cluster]
        if ids.size(procs) < len(tried):
            return [proc for proc in ids.members(procs) if proc in tried]
        return [proc for proc in sorted(tried) if ids.contains(procs, proc)]

    def follow(self, step: Step, now_s: int) -> None:
        """Brings `withheld` up to date. Call it before the fact's jobs are queued."""
        fact, cluster = step.logged.fact, step.cluster
        if isinstance(fact, facts.ClockSet | facts.TimeZoneSet):
            self._review_all(now_s)
        elif cluster is None:
            return
        elif cluster.id not in self.withheld:
            is_new_ad = isinstance(fact, facts.JobsSubmitted | facts.JobsEdited)
            if is_new_ad and has_start_time(cluster.ads):
                self._add(cluster, now_s)
        elif cluster.id not in self._state.clusters:
            del self.withheld[cluster.id], self._tried[cluster.id]
        elif isinstance(fact, facts.JobsEdited | facts.JobsReleased):
            self._review(cluster, fact.procs, now_s)
        elif isinstance(fact, facts.AboutAttempt):
            [(before, after)] = step.changes
            self._tried[cluster.id].add(after.proc)
            if before.attempt and not after.attempt:
                self._review(cluster, [(after.proc, after.proc + 1)], now_s)

    def advance(self, now_s: int) -> Iterator[Changes]:
        """Reviews the jobs whose time has come or passed."""
        while self._review_times and self._review_times[0] <= now_s:
            for number, procs in self._reviews.pop(heapq.heappop(self._review_times)).items():
                if cluster := self._state.clusters.get(number):
                    before = self.withheld[number]
                    self._review(cluster, procs, now_s)
                    if (after := self.withheld[number]) != before:
                        yield Changes(
                            cluster, ids.without(before, after), ids.without(after, before)
                        )

    def holds(self, now_s: int) -> list[facts.Fact]:
        """Holds the waiting jobs that have missed their time."""
        missed, self._missed = self._missed, []
        held: dict[tuple[int, str], ids.Ranges] = {}
        for number, procs in missed:
            if cluster := self._state.clusters.get(number):
                for verdict, alike in self._verdicts(cluster, procs, now_s):
                    if verdict.reason:
                        idle = self._state.procs_where(number, lambda j: j.status == "idle", alike)
                        key = (number, verdict.reason)
                        held[key] = _union(held.get(key, []), idle)
        code = Code.MissedDeferredExecutionTime.value
        return [
            facts.JobsHeld(number, procs, reason, code)
            for (number, reason), procs in held.items()
            if procs
        ]

    def _review_all(self, now_s: int) -> None:
        self._reviews.clear()
        self._review_times.clear()
        for cluster in self._state.clusters.values():
            if has_start_time(cluster.ads):
                self._add(cluster, now_s)

    def _add(self, cluster: ClusterRecord, now_s: int) -> None:
        procs, jobs = self._state.procs[cluster.id], self._state.records_of(cluster.id)
        self._tried[cluster.id] = {job.proc for job in jobs if job.attempts}
        self.withheld[cluster.id] = []
        self._review(cluster, procs, now_s)

    def _review(self, cluster: ClusterRecord, procs: ids.Ranges, now_s: int) -> None:
        withheld: ids.Ranges = []
        for verdict, alike in self._verdicts(cluster, procs, now_s):
            if verdict.state != "due":
                withheld += alike
            if verdict.state == "missed":
                self._missed.append((cluster.id, alike))
            elif verdict.until_s:
                if verdict.until_s not in self._reviews:
                    heapq.heappush(self._review_times, verdict.until_s)
                then = self._reviews.setdefault(verdict.until_s, {})
                then[cluster.id] = _union(then.get(cluster.id, []), alike)
        others = ids.without(self.withheld[cluster.id], procs)
        self.withheld[cluster.id] = _union(others, withheld)

    def _verdicts(
        self, cluster: ClusterRecord, procs: ids.Ranges, now_s: int
    ) -> Iterator[tuple[Verdict, ids.Ranges]]:
        """Judges those of the jobs that are queued and on no machine, alike ones together."""
        queued = ids.common(procs, self._state.procs[cluster.id])
        if differs_by_job(cluster.ads):
            single = queued
        else:
            single = ids.ranges_of(self.tried_among(cluster.id, queued))
        groups: dict[Verdict, ids.Ranges] = {}
        for job in self._state.jobs_of(cluster.id, single):
            if not (job.attempt or job.is_over):
                alike = groups.setdefault(judge(cluster, job, self.zone, now_s), [])
                ids.append(alike, job.proc, job.proc + 1)
        yield from groups.items()
        if untried := ids.without(queued, single):
            first = next(self._state.jobs_of(cluster.id, untried))
            yield judge(cluster, first, self.zone, now_s), untried


def _union(some: ids.Ranges, others: ids.Ranges) -> ids.Ranges:
    merged: ids.Ranges = []
    for start, stop in sorted([*some, *others]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged
