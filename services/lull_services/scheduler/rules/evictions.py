"""Proposes the evictions that only the scheduler can judge, since they depend on other jobs.

It is asked once nothing more can be matched. So an offer that is still open is wanted by no
queued job, and a job class that still waits has found no free machine.
"""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from lull_events.model import facts
from lull_events.model.records import Attempt, JobRecord, PoolState
from lull_formats import classad, policy
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offers import MachineSlots, Offer, Resources
from lull_services.scheduler.part import Now, Part, TimeIsUp


class Evictions(Part):
    def __init__(self, state: PoolState, matchmaker: Matchmaker) -> None:
        self._relocatable: dict[str, list[tuple[str, int]]] = {}  # as each desktop last said
        self._state = state
        self._matchmaker = matchmaker
        # For each machine or job class, the attempt that is being evicted for it. There is only
        # one at a time, or five frozen jobs would be evicted for one free slot.
        self._underway: dict[str | JobClass, tuple[str, int]] = {}
        self._unvisited: deque[str] = deque()  # a round that runs out of time goes on from here
        self._is_due = False

    def tick(self, now: Now) -> list[facts.Fact]:
        self._is_due = True
        return []

    def note_relocatable(self, machine: str, attempts: list[tuple[str, int]]) -> None:
        live = ((key, self._live(*key)) for key in attempts)
        self._relocatable[machine] = [key for key, one in live if one and one.machine == machine]

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> Iterator[facts.JobVacating]:
        """Yields the evictions, once a tick. Record each before taking the next."""
        if not self._is_due:
            return
        self._is_due = False
        self._underway = {why: key for why, key in self._underway.items() if self._live(*key)}
        if not self._unvisited:
            self._unvisited.extend(self._matchmaker.desktops)
        while self._unvisited and not time_is_up():
            desktop = self._matchmaker.desktops[self._unvisited.popleft()]
            for key in self._relocatable.get(desktop.record.name, ()):
                yield from self._relocate(key, now_ms, time_is_up)
            if desktop.ranks_jobs and desktop.attempts and desktop.takes_jobs:
                yield from self._make_room(desktop, now_ms, time_is_up)

    def waiting_to_move(self) -> Iterator[JobRecord]:
        """The frozen jobs that would be relocated if a machine were free."""
        for job_id, number in chain.from_iterable(self._relocatable.values()):
            if (
                (attempt := self._live(job_id, number))
                and attempt.paused
                and not attempt.stop_reason
            ):
                yield self._state.jobs[job_id]

    def _live(self, job_id: str, number: int) -> Attempt | None:
        job = self._state.jobs.get(job_id)
        return job.attempt if job and job.attempt and job.attempt.number == number else None

    def _class_of(self, job: JobRecord) -> JobClass:
        return JobClass.of(self._state.cluster_of(job), job)

    def _relocate(
        self, key: tuple[str, int], now_ms: int, time_is_up: TimeIsUp
    ) -> Iterator[facts.JobVacating]:
        attempt = self._live(*key)
        if not (attempt and attempt.paused and attempt.stop_reason is None):
            return
        job_class = self._class_of(job := self._state.jobs[key[0]])
        is_saved = any(one.attempt == attempt.number for one in job.checkpoints)
        why = "the owner is staying" if is_saved else "frozen for longer than it had run"
        taken = {attempt.machine, *self._underway, *self._matchmaker.chooser.reserved}
        for name, desktop in self._matchmaker.desktops.items():
            is_healthy = desktop.takes_jobs and desktop.job_limit is None
            if is_healthy and name not in taken:
                if time_is_up():
                    return
                offer = desktop.offer_at(now_ms)
                match = offer.match_now(job_class) if offer.free.cpus > 0 else None
                if match and self._matchmaker.limits.allow_computed(match.limits, moving=job.id):
                    self._underway[name] = key
                    reason = f"{why}, and {name} is free"
                    yield facts.JobVacating(*key, attempt.machine, reason)
                    return

    def _make_room(
        self, desktop: MachineSlots, now_ms: int, time_is_up: TimeIsUp
    ) -> Iterator[facts.JobVacating]:
        """Evicts jobs for a waiting one that the machine's RANK puts above them."""
        running = self._matchmaker.jobs_on(desktop.record.name)
        classes = [k for k in self._matchmaker.waiting_classes(now_ms) if k not in self._underway]
        is_evicting = any(job.attempt and job.attempt.stop_reason for job in running)
        if is_evicting or not (classes and desktop.sample):
            return
        offer = desktop.offer_at(now_ms)
        if not classad.is_true(classad.lookup("rankpreemption", offer.ad)):
            return
        ranked = sorted(self._evictable(offer, running, now_ms), key=lambda entry: entry[:2])
        shares = self._matchmaker.shares(now_ms)
        for job_class in classes:
            if time_is_up():
                return
            match = offer.match(job_class)
            if not (match and shares.allow(job_class, match.request.cpus)):
                continue
            if not self._matchmaker.limits.allow_computed(match.limits):
                continue
            evicted: dict[str, Attempt] = {}
            free = offer.free
            for rank, _, job_id, attempt in ranked:
                if rank < match.machine_rank and not free.covers(match.request):
                    evicted[job_id] = attempt
                    free = free.plus(Resources.taken_by([attempt]))
            if evicted and free.covers(match.request):
                victims = [(job_id, attempt.number) for job_id, attempt in evicted.items()]
                self._underway[job_class] = victims[0]
                reason = "the machine's RANK prefers another job"
                yield from (facts.JobVacating(*key, desktop.record.name, reason) for key in victims)
                return

    def _evictable(
        self, offer: Offer, running: list[JobRecord], now_ms: int
    ) -> Iterator[tuple[float, int, str, Attempt]]:
        """Yields the jobs past their retirement time, to be sorted by rank and then youth.

        The youngest job goes first, because it loses the least work.
        """
        for job in (job for job in running if job.attempt and job.attempt.cpus):  # none is local
            ad, now_s = self._class_of(job).ad, now_ms // 1000
            retirement_s = policy.amount("maxjobretirementtime", offer.ad, ad, now_s) or 0
            if job.attempt and now_ms - job.attempt.matched_ms >= retirement_s * 1000:
                rank = classad.rank(offer.ad, ad, now_s)
                yield rank, -job.attempt.matched_ms, job.id, job.attempt
