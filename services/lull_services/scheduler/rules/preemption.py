"""Evicts running jobs for users who are below their share.

It is asked once nothing more can be matched, so a class that still waits has found no free slot.
A round visits every waiting user, and pauses whenever its time is up.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from lull_events.model import facts
from lull_events.model.records import Attempt, JobRecord, PoolState
from lull_formats import classad, policy
from lull_formats.config.shares import ShareSettings
from lull_services.scheduler.dispatch import Dispatcher
from lull_services.scheduler.matching.job_classes import JobClass, Submitter
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offers import MatchResult, Offer, Resources
from lull_services.scheduler.matching.shares import Shares
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.scheduler.rules import preemption_ads
from lull_services.state.apply import Step

FAR_BELOW = 2  # so many times better a claim, or two users would take slots from each other in turn
LITTLE_WORK_MS = 120_000  # the most that a job that can checkpoint is made to lose
TICKS_PER_ROUND = 5
MOST_AT_ONCE = 20  # evictions for one class, each of which may send a checkpoint
_CLASSES_PER_USER = 10
_ROUNDS_REMEMBERED = 12  # that a desktop does not suit a class
_REASON = "another user is below their fair share"


class _Victim(NamedTuple):
    """A running job. They sort in the order in which they should go."""

    loses_work: bool  # it cannot checkpoint
    negative_rank: float
    unsaved_ms: int
    job: str
    attempt: Attempt
    holder: Submitter


class _Underway(NamedTuple):
    job_class: JobClass
    cpus: int
    victims: list[_Victim]


class Preemption(Part):
    def __init__(
        self,
        state: PoolState,
        matchmaker: Matchmaker,
        dispatcher: Dispatcher,
        settings: ShareSettings,
        now: Now,
    ) -> None:
        self._state, self._matchmaker, self._dispatcher = state, matchmaker, dispatcher
        self._settings, self._now = settings, now
        self._saved_ms: dict[str, int] = {}  # when each live attempt last checkpointed
        self._underway: list[_Underway] = []
        self._unsuited: set[tuple[JobClass, str]] = set()
        self._round: Iterator[facts.JobVacating | None] | None = None
        self._ticks = 0

    def follow(self, step: Step, now: Now) -> None:
        if isinstance(fact := step.logged.fact, facts.JobCheckpointed):
            self._saved_ms[fact.job] = now.steady_ms
        elif isinstance(fact, facts.AboutAttempt) and not step.changes[0].after.attempt:
            self._saved_ms.pop(fact.job, None)

    def tick(self, now: Now) -> list[facts.Fact]:
        self._ticks += 1
        if self._ticks % (TICKS_PER_ROUND * _ROUNDS_REMEMBERED) == 0:
            self._unsuited.clear()
        if self._ticks % TICKS_PER_ROUND == 0 and self._matchmaker.running:
            self._round = self._round or self._new_round()
        return []

    def propose(self, now: Now, time_is_up: TimeIsUp) -> Iterator[facts.JobVacating]:
        """Goes on with the round. Record each fact before taking the next."""
        self._now = now
        for fact in self._round or ():
            if fact:
                yield fact
            elif time_is_up():
                return
        self._round = None

    def _new_round(self) -> Iterator[facts.JobVacating | None]:
        """Yields None wherever it may pause. Anything may have changed after that."""
        self._underway = [one for one in self._underway if any(map(self._is_leaving, one.victims))]
        classes = self._matchmaker.waiting_classes(self._now.wall_ms)
        for claimant, own in groupby(classes, lambda job_class: job_class.submitter):
            if self._shares().has_anybody_above(claimant):
                for job_class in islice(own, _CLASSES_PER_USER):
                    yield from self._make_room(job_class)

    def _is_leaving(self, victim: _Victim) -> bool:
        attempt = self._live(victim)
        return bool(attempt and attempt.stop_reason)

    def _live(self, victim: _Victim) -> Attempt | None:
        attempt = (job := self._state.jobs.get(victim.job)) and job.attempt
        return attempt if attempt and attempt.number == victim.attempt.number else None

    def _shares(self) -> Shares:
        """The shares as they will be once the evictions that are underway have done their work."""
        moved = Counter[Submitter]()
        for job_class, cpus, victims in self._underway:
            if live := [victim for victim in victims if self._live(victim)]:
                moved[job_class.submitter] += cpus
                for victim in live:
                    moved[victim.holder] -= victim.attempt.cpus
        return self._matchmaker.shares(self._now.wall_ms).after(moved)

    def _make_room(self, job_class: JobClass) -> Iterator[facts.JobVacating | None]:
        victims: list[_Victim] = []
        yield from self._find_victims(job_class, victims)
        by_machine: dict[str, list[_Victim]] = {}
        for victim in sorted(victims, key=lambda one: one[:4]):
            yield None
            underway = [one for one in self._underway if one.job_class is job_class]
            # Room is kept on one desktop only, so jobs that each need several slots go one by one.
            is_crowded = any(len(one.victims) > 1 for one in underway)
            if is_crowded or len(underway) >= self._slots_wanted(job_class):
                return
            if not (found := self._match(job_class, machine := victim.attempt.machine)):
                continue
            offer, match = found
            if not self._may_go(victim, offer, match):
                continue
            chosen = by_machine.setdefault(machine, [])
            chosen[:] = [one for one in (*chosen, victim) if self._is_running(one)]
            room = offer.free.plus(Resources.taken_by(one.attempt for one in chosen))
            if chosen and room.covers(match.request) and self._is_fair(job_class, match, chosen):
                self._underway.append(_Underway(job_class, match.request.cpus, chosen))
                self._matchmaker.keep_room_for(job_class, self._now.wall_ms)
                yield from self._evict(by_machine.pop(machine))

    def _slots_wanted(self, job_class: JobClass) -> int:
        if not (job_class.first(self._state) and self._matchmaker.may_start(job_class)):
            return 0
        ranges = islice(job_class.ranges, MOST_AT_ONCE)
        procs = (jobs._replace(first=p) for jobs in ranges for p in range(jobs.first, jobs.stop))
        waiting = {one[1:3] for one in islice(procs, MOST_AT_ONCE) if one.is_waiting(self._state)}
        return min(len(waiting), 1 if job_class.needs else MOST_AT_ONCE)

    def _is_running(self, victim: _Victim) -> bool:
        return bool(self._live(victim)) and not self._is_leaving(victim)

    def _find_victims(self, job_class: JobClass, found: list[_Victim]) -> Iterator[None]:
        claimant, shares = job_class.submitter, self._shares()
        takes_checkpoints = self._has_waited(job_class)
        has_requirements = bool(self._settings.preemption_requirements)
        for number in list(self._matchmaker.running):
            yield None
            for job_id in list(self._matchmaker.running.get(number, ())):
                job = self._state.jobs.get(job_id)
                if not (job and job.attempt and job.attempt.started and job.attempt.cpus):
                    continue
                holder = preemption_ads.submitter_of(cluster := self._state.cluster_of(job), job)
                if not shares.is_owed(claimant, 1, holder, 1):
                    break
                if is_far := shares.is_owed(claimant, 1, holder, 1, FAR_BELOW):
                    self._matchmaker.keep_room_for(job_class, self._now.wall_ms)
                saves = is_far and takes_checkpoints and preemption_ads.saves_its_work(cluster, job)
                if not (saves or has_requirements):
                    break
                if victim := self._victim(job, holder, job_class, saves, shares):
                    found.append(victim)
                yield None

    def _has_waited(self, job_class: JobClass) -> bool:
        delay_s, jobs = self._settings.preemption_delay_s, job_class.first(self._state)
        if delay_s is None or not (job := jobs and self._state.job(jobs.cluster, jobs.first)):
            return False
        # A job that has just been evicted waits afresh, so no two jobs evict each other at once.
        return self._now.wall_ms - job.changed_ms >= delay_s * 1000

    def _victim(
        self, job: JobRecord, holder: Submitter, claimant: JobClass, saves: bool, shares: Shares
    ) -> _Victim | None:
        assert job.attempt
        unsaved_ms = preemption_ads.run_time_ms(job, self._now.wall_ms)
        if job.id in self._saved_ms:
            unsaved_ms = min(self._now.steady_ms - self._saved_ms[job.id], unsaved_ms)
        is_movable = preemption_ads.is_movable(self._state.cluster_of(job), job)
        if saves and not job.checkpoint_error and (is_movable or unsaved_ms <= LITTLE_WORK_MS):
            return _Victim(False, 0, unsaved_ms, job.id, job.attempt, holder)
        if not self._settings.preemption_requirements:
            return None
        offer = self._matchmaker.desktops[job.attempt.machine].offer_at(self._now.wall_ms)
        rank = preemption_ads.judge(self._settings, shares, offer, job, holder, claimant)
        return (
            None if rank is None else _Victim(True, -rank, unsaved_ms, job.id, job.attempt, holder)
        )

    def _match(self, job_class: JobClass, machine: str) -> tuple[Offer, MatchResult] | None:
        desktop, key = self._matchmaker.desktops[machine], (job_class, machine)
        is_doubted = desktop.job_limit is not None or machine in job_class.avoided
        if key in self._unsuited or is_doubted or not desktop.takes_jobs:
            return None
        if any(one.victims[0].attempt.machine == machine for one in self._underway if one.cpus > 1):
            return None  # what is free there is spoken for
        offer = desktop.offer_at(self._now.wall_ms)
        if not (match := offer.match_when_empty(job_class)):
            self._unsuited.add(key)
            return None
        # With room already there, something else keeps the job waiting.
        is_allowed = self._matchmaker.limits.allow_computed(match.limits)
        return (offer, match) if is_allowed and not offer.free.covers(match.request) else None

    def _may_go(self, victim: _Victim, offer: Offer, match: MatchResult) -> bool:
        """Whether the machine lets it go: its RANK and its retirement time protect a job."""
        if not self._is_running(victim):
            return False
        job = self._state.jobs[victim.job]
        ad = JobClass.of(self._state.cluster_of(job), job).ad
        retirement_s = policy.amount("maxjobretirementtime", offer.ad, ad, offer.now_s) or 0
        has_retired = preemption_ads.run_time_ms(job, self._now.wall_ms) >= retirement_s * 1000
        return has_retired and classad.rank(offer.ad, ad, offer.now_s) <= match.machine_rank

    def _is_fair(self, job_class: JobClass, match: MatchResult, chosen: list[_Victim]) -> bool:
        shares, cpus, lost = self._shares(), match.request.cpus, Counter[Submitter]()
        for victim in chosen:
            lost[victim.holder] += victim.attempt.cpus
        margin = 1 if all(victim.loses_work for victim in chosen) else FAR_BELOW
        return shares.allow(job_class, cpus) and all(
            shares.is_owed(job_class.submitter, cpus, holder, freed, margin)
            for holder, freed in lost.items()
        )

    def _evict(self, chosen: list[_Victim]) -> Iterator[facts.JobVacating]:
        """Evicts them, or first asks for the checkpoints that a later round then finds.

        No job is evicted in the mere hope that it can be checkpointed.
        """
        machine = chosen[0].attempt.machine
        unsaved = [one for one in chosen if not one.loses_work and one.unsaved_ms > LITTLE_WORK_MS]
        if unsaved:
            keys = [(one.job, one.attempt.number) for one in unsaved]
            return self._dispatcher.renew(machine, keys)
        for one in chosen:
            yield facts.JobVacating(one.job, one.attempt.number, machine, _REASON)
        return None
