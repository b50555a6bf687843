"""Queues short jobs ahead on desktops, so that a freed slot need not wait for the scheduler.

A queued job only ever takes over the slot of a job of its own cluster and size that has just
succeeded. So it changes neither what a desktop has free nor what a user holds, and the only
question for fair share is whether that user would have got the slot again.

The jobs travel in batches. A batch is named by the log position of its fact.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from statistics import fmean
from typing import NamedTuple

from lull_events.model import ads, facts, ids, orders, queue_ahead, requests
from lull_events.model.facts import Fact
from lull_events.model.records import Attempt, ClusterRecord, PoolState
from lull_formats import classad
from lull_formats.start_times import has_start_time
from lull_services.scheduler.dispatch import LEASE_MARGIN_MS, Dispatcher
from lull_services.scheduler.matching.job_classes import JobClass, JobRange, Submitter
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offer_index import OutOfTime
from lull_services.scheduler.matching.offers import Resources
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.scheduler.rules import ahead_reports, job_policy
from lull_services.state.apply import Step

WORK_MS = 200  # queued for each slot. A job that takes longer gains too little, and is not queued
MOST_JOBS = 160  # of one cluster on one desktop
MOST_BATCHES = 200  # in the pool, since each is reviewed whenever the queue changes
_START_MS = 3  # what a job costs its slot besides its own run time
_MOST_CHARACTERS = 2**20  # of the ads and environments in one order
_MOST_RIVALS = 50  # classes ahead in the fair order that are tried on a desktop
_LONGEST_TICK_MS = 1500
_RULES_FOR_WAITING_JOBS = (*job_policy.PERIODIC, "NextJobStartDelay", "DAGManJobId")
_WHO_PAYS = ("AcctGroup", "AcctGroupUser", "AccountingGroup", "NiceUser")


class _Place(NamedTuple):
    machine: str
    cluster: int


@dataclass
class _Batch:
    place: _Place
    procs: set[int]  # that are not known to have started
    job_class: JobClass | None = None  # None if an earlier scheduler sent it
    first: JobRange | None = None
    age_ms: int = 0
    reason: str = ""  # why it has been recalled
    is_needed: bool = False  # so it is given up once its lease has ended


class QueueAhead(Part):
    def __init__(
        self, state: PoolState, matchmaker: Matchmaker, dispatcher: Dispatcher, now: Now
    ) -> None:
        self._state, self._matchmaker, self._dispatcher = state, matchmaker, dispatcher
        self._batches: dict[int, _Batch] = {}
        self._run_ms: dict[_Place, list[int]] = {}  # of the successes since the last proposal
        self._resting: set[_Place] = set()  # recalled since the last tick
        self._suits: dict[tuple[JobClass, str], bool] = {}  # by machine, since the last tick
        self._holders: dict[int, Submitter] = {}  # by cluster, likewise
        self._reviewed: object = None
        self._ticked_ms = now.steady_ms
        for job_id, ahead in state.ahead.items():
            cluster, proc = ids.split_id(job_id)
            batch = _Batch(_Place(ahead.machine, cluster), set())
            self._batches.setdefault(ahead.batch, batch).procs.add(proc)
        self._recall(list(self._batches), "the scheduler has restarted")

    def decide(self, machine: str, report: requests.TookUp | requests.Returned) -> list[Fact]:
        if isinstance(report, requests.TookUp):
            return ahead_reports.took_up(self._state, machine, report)
        batch = self._batches.get(report.batch)
        if not (batch and batch.place.machine == machine):
            return []
        procs = ids.ranges_of(sorted(batch.procs))
        reason = batch.reason or report.reason
        return [facts.JobsReturned(batch.place.cluster, procs, machine, report.batch, reason)]

    def recall(self, cluster: int, procs: ids.Ranges) -> bool:
        """Recalls those of the jobs that are queued ahead. True until they are all back."""
        touched = [
            number
            for number, batch in self._batches.items()
            if batch.place.cluster == cluster and any(ids.contains(procs, p) for p in batch.procs)
        ]
        self._recall(touched, "they are being held, removed or edited", is_needed=True)
        return bool(touched)

    def follow(self, step: Step, now: Now) -> None:
        match fact := step.logged.fact:
            case facts.JobStarted():
                pass
            case facts.JobMatched(batch=number) if number:
                self._batches[number].procs.remove(ids.split_id(fact.job)[1])
                if not self._batches[number].procs:
                    del self._batches[number]
            case facts.JobCompleted(exit_code=0):
                place = _Place(fact.machine, ids.split_id(fact.job)[0])
                self._run_ms.setdefault(place, []).append(fact.usage.wall_ms)
            case facts.JobsQueuedAhead(cluster, procs, machine):
                batch = _Batch(_Place(machine, cluster), set(ids.members(procs)))
                self._batches[step.logged.position] = batch
            case facts.JobsReturned():
                self._resting.add(self._batches.pop(fact.batch).place)
            case facts.AboutMachine(machine):
                there = [n for n, batch in self._batches.items() if batch.place.machine == machine]
                is_gone = isinstance(fact, facts.MachineGone)
                self._recall(there, "the desktop has changed", is_needed=is_gone)
            case facts.JobsEdited(cluster, procs) | facts.AboutJobs(cluster, procs):
                self.recall(cluster, procs)  # a request would have waited, but the pool does not

    def _recall(self, numbers: Iterable[int], reason: str, is_needed: bool = False) -> None:
        for number in numbers:
            batch = self._batches[number]
            batch.is_needed |= is_needed
            self._resting.add(batch.place)
            if not batch.reason:
                batch.reason = reason
                self._dispatcher.send_once(batch.place.machine, orders.Recall(number))

    def tick(self, now: Now) -> Iterator[Fact]:
        """Repeats recalls, and gives up the batches of silent desktops."""
        # Time in which the scheduler stood still does not count: reports could not arrive either.
        passed_ms = min(now.steady_ms - self._ticked_ms, _LONGEST_TICK_MS)
        self._ticked_ms, self._reviewed = now.steady_ms, None
        self._resting.clear()
        self._suits.clear()
        self._holders.clear()
        for number, batch in list(self._batches.items()):
            if batch.is_needed and batch.age_ms > queue_ahead.LEASE_MS + LEASE_MARGIN_MS:
                yield from ahead_reports.lost(self._state, *batch.place, number, batch.procs)
            elif batch.reason:
                self._resting.add(batch.place)
                self._dispatcher.send_once(batch.place.machine, orders.Recall(number))
            elif batch.age_ms >= queue_ahead.START_WITHIN_MS:
                self._recall([number], "no slot was freed for them in time")
            # Its first tick may come at once, and so counts for nothing.
            batch.age_ms += passed_ms if batch.age_ms else 1

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> Iterator[Fact]:
        """Recalls and queues. Call it once nothing more can be matched. Raises OutOfTime."""
        run_ms, self._run_ms = self._run_ms, {}
        by_place: dict[_Place, list[int]] = {}
        for number, batch in self._batches.items():
            by_place.setdefault(batch.place, []).append(number)
        queue = (self._matchmaker.waiting, self._matchmaker.waiting.changes)
        for place, numbers in by_place.items():
            if self._is_needed_elsewhere(place, self._batches[numbers[-1]], now_ms, time_is_up):
                self._recall(numbers, "a slot is free for them", is_needed=True)
            elif place not in self._resting and (place in run_ms or queue != self._reviewed):
                batch = self._batches[numbers[-1]]
                if self._has_better_claim(place, batch, now_ms, time_is_up):
                    self._recall(numbers, "another job has a better claim to the slot")
        self._reviewed = queue
        for place, times_ms in run_ms.items():
            queued = sum(len(self._batches[number].procs) for number in by_place.get(place, ()))
            if place not in self._resting and len(self._batches) < MOST_BATCHES:
                yield from self._refill(place, fmean(times_ms), queued, now_ms, time_is_up)

    def _is_needed_elsewhere(
        self, place: _Place, batch: _Batch, now_ms: int, time_is_up: TimeIsUp
    ) -> bool:
        if batch.is_needed or not batch.job_class:
            return not batch.is_needed
        if (jobs := batch.job_class.first(self._state)) and jobs.cluster == place.cluster:
            return False  # one of those would have got the slot
        return self._matchmaker.has_room_for(batch.job_class, now_ms, time_is_up)

    def _has_better_claim(
        self, place: _Place, batch: _Batch, now_ms: int, time_is_up: TimeIsUp
    ) -> bool:
        assert batch.job_class and batch.first, "a batch of an earlier scheduler's is resting"
        submitter, attempts = batch.job_class.submitter, self._attempts_at(place)
        if not attempts:
            return True
        rivals = self._claims_on(place.machine, submitter, attempts[0].cpus, now_ms, time_is_up)
        return any(
            not one or one[0].submitter != submitter or one[1] < batch.first for one in rivals
        )

    def _attempts_at(self, place: _Place) -> list[Attempt]:
        running = self._matchmaker.running.get(place.cluster, ())
        attempts = self._matchmaker.desktops[place.machine].attempts
        return [attempt for job, attempt in attempts.items() if job in running]

    def _claims_on(
        self, machine: str, holder: Submitter, cpus: int, now_ms: int, time_is_up: TimeIsUp
    ) -> list[tuple[JobClass, JobRange] | None]:
        """The jobs that could get a slot that `holder` frees there. None stands for unknown ones.

        That is the first in the fair order that suits, unless the machine has a rank for jobs.
        """
        order = iter(self._matchmaker.order_after_freeing(holder, cpus, now_ms))
        desktop = self._matchmaker.desktops[machine]
        if not (offer := desktop.last_offer) or desktop.job_limit is not None:
            return [None]
        found: list[tuple[JobClass, JobRange] | None] = []
        for job_class, jobs in islice(order, _MOST_RIVALS):
            if (job_class, machine) not in self._suits:
                if time_is_up():
                    raise OutOfTime
                self._suits[job_class, machine] = offer.match_when_empty(job_class) is not None
            if self._suits[job_class, machine]:
                found.append((job_class, jobs))
                if not desktop.ranks_jobs:
                    return found
        return [None] if len(found) > 1 or next(order, None) else found

    def _refill(
        self, place: _Place, run_ms: float, queued: int, now_ms: int, time_is_up: TimeIsUp
    ) -> Iterator[Fact]:
        desktop, cluster = (
            self._matchmaker.desktops[place.machine],
            self._state.clusters.get(place[1]),
        )
        if not (cluster and desktop.record.ad.get(queue_ahead.TAKES_JOBS_AHEAD) == "true"):
            return
        attempts = self._attempts_at(place)
        wanted = min(len(attempts) * int(WORK_MS / (run_ms + _START_MS)), MOST_JOBS)
        if not wanted or queued > wanted // 2 or not _may_be_queued(cluster):
            return
        job_id = next(iter(self._matchmaker.running[cluster.id]))
        holder = self._holders.get(cluster.id)
        if not holder:
            holder = self._holders[cluster.id] = JobClass.of(
                cluster, self._state.jobs[job_id]
            ).submitter
        claims = self._claims_on(place.machine, holder, attempts[0].cpus, now_ms, time_is_up)
        if not (claims and claims[0]):
            return
        job_class, jobs = claims[0]
        size = Resources.fixed_request_of(job_class)
        if jobs.cluster != cluster.id or jobs.attempts or not size or not _is_plain(job_class):
            return
        if not any((one.cpus, one.memory_mb, one.disk_kb) == size[:3] for one in attempts):
            return
        ad = ads.job_ad(cluster, next(self._state.jobs_of(cluster.id, [(jobs.first, jobs.stop)])))
        is_allowed = self._matchmaker.shares(now_ms).allow(job_class, 0)
        if not (is_allowed and queue_ahead.can_start_unrecorded(classad.LazyAd(ad), desktop.ad)):
            return
        # Each desktop gets its part of what is left. The last jobs stay for slots that run dry.
        slots = len(self._matchmaker.running[cluster.id])
        left = jobs.stop - jobs.first - slots * (len(job_class.ranges) == 1)
        procs = range(jobs.first, jobs.first + min(wanted - queued, left * len(attempts) // slots))
        sizes = (self._dispatcher.characters_of_order(cluster, proc) for proc in procs)
        fitting = procs[: bisect(list(accumulate(sizes)), _MOST_CHARACTERS)]
        waiting = [proc for proc in fitting if jobs._replace(first=proc).is_waiting(self._state)]
        if waiting and self._dispatcher.can_order(place.machine):
            number = self._state.last_attempt + 1
            where = (cluster.id, ids.ranges_of(waiting), place.machine)
            yield facts.JobsQueuedAhead(*where, number, *size[:3])
            batch = self._batches[self._state.position]
            batch.job_class, batch.first = job_class, jobs


def _may_be_queued(cluster: ClusterRecord) -> bool:
    """Whether nothing but a request can change the cluster's waiting jobs, or stop their start."""
    if has_start_time(cluster.ads) or job_policy.has_any(cluster, _RULES_FOR_WAITING_JOBS):
        return False
    return set(cluster.ads.varying()).isdisjoint(_WHO_PAYS)


def _is_plain(job_class: JobClass) -> bool:
    """Whether one such job is as good as another in any slot, at any time."""
    return not (job_class.needs or job_class.depends_on_slot or job_class.reads_clock)
