"""Which jobs may be queued ahead on a desktop, and whether they may stay there.

A queued job only ever takes over the slot of a job of its own cluster and size that has just
succeeded. So it changes neither what a desktop has free nor what a user holds, and the only
question for fair share is whether that user would have got the slot again.
"""

from bisect import bisect
from itertools import accumulate
from typing import NamedTuple

from lull_events.model import ads, facts, ids, queue_ahead
from lull_events.model.records import Attempt, ClusterRecord, PoolState
from lull_formats import classad
from lull_formats.start_times import has_start_time
from lull_services.scheduler.dispatch import Dispatcher
from lull_services.scheduler.matching.job_classes import JobClass, JobRange, Submitter
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offer_index import OutOfTime
from lull_services.scheduler.matching.offers import Resources
from lull_services.scheduler.part import TimeIsUp
from lull_services.scheduler.rules import job_policy

WORK_MS = 200  # queued for each slot. A job that takes longer gains too little, and is not queued
MOST_JOBS = 160  # of one cluster on one desktop
_START_MS = 3  # what a job costs its slot besides its own run time
_MOST_CHARACTERS = 2**20  # of the ads and environments in one order
_MOST_TRIALS = 5000  # between two ticks, of a class that is ahead in the fair order on a desktop
_RULES_FOR_WAITING_JOBS = (*job_policy.PERIODIC, "NextJobStartDelay", "DAGManJobId")
_WHO_PAYS = ("AcctGroup", "AcctGroupUser", "AccountingGroup", "NiceUser")


class Place(NamedTuple):
    machine: str
    cluster: int


class Claim(NamedTuple):
    """A class's turn, with the jobs that are next in it."""

    job_class: JobClass
    jobs: JobRange


class AheadChoice:
    """Its methods that take `time_is_up` raise OutOfTime."""

    def __init__(self, state: PoolState, matchmaker: Matchmaker, dispatcher: Dispatcher) -> None:
        self._state, self._matchmaker, self._dispatcher = state, matchmaker, dispatcher
        self._suits: dict[tuple[JobClass, str], bool] = {}  # by machine
        self._submitters: dict[int, Submitter] = {}  # by cluster

    def tick(self) -> None:
        self._suits.clear()
        self._submitters.clear()

    def has_free_slot(self, queued: Claim, now_ms: int, time_is_up: TimeIsUp) -> bool:
        """Whether such jobs could start somewhere now, if they were not queued ahead."""
        return self._are_the_last(queued) and self._matchmaker.has_room_for(
            queued.job_class, now_ms, time_is_up
        )

    def goes_before(self, queued: Claim, other: Claim, machine: str, now_ms: int) -> bool:
        """Whether such jobs would get the free slot there, if they were not queued ahead."""
        if not self._are_the_last(queued):
            return False
        shares, has_one_user = self._matchmaker.shares(now_ms), queued[0].owner == other[0].owner
        ours, theirs = (
            (shares.key_of(one.submitter), jobs.negative_priority * has_one_user, jobs.cluster)
            for one, jobs in (queued, other)
        )
        offer, job_class = self._matchmaker.desktops[machine].offer, queued.job_class
        if not (ours < theirs and offer and self._matchmaker.may_start(job_class)):
            return False
        match = offer.match_now(job_class)
        return bool(match and shares.allow(job_class, match.request.cpus))

    def _are_the_last(self, queued: Claim) -> bool:
        """Otherwise a like job of their cluster takes any slot that they could have."""
        others = queued.job_class.first(self._state)
        return not (others and others.cluster == queued.jobs.cluster)

    def may_stay(self, place: Place, queued: Claim, now_ms: int, time_is_up: TimeIsUp) -> bool:
        claims, submitter = self._claims_on(place, now_ms, time_is_up), queued.job_class.submitter
        return claims is not None and all(
            one.job_class.submitter == submitter and one.jobs >= queued.jobs for one in claims
        )

    def next_batch(
        self, place: Place, run_ms: float, queued: int, now_ms: int, time_is_up: TimeIsUp
    ) -> tuple[facts.JobsQueuedAhead, Claim] | None:
        """More jobs for a place where `queued` wait, and where some have just taken `run_ms`."""
        desktop = self._matchmaker.desktops[place.machine]
        cluster = self._state.clusters.get(place.cluster)
        if not (cluster and desktop.record.ad.get(queue_ahead.TAKES_JOBS_AHEAD) == "true"):
            return None
        attempts = self._attempts_at(place)
        wanted = min(len(attempts) * int(WORK_MS / (run_ms + _START_MS)), MOST_JOBS)
        if not wanted or queued > wanted // 2 or not _may_be_queued(cluster):
            return None
        claims = self._claims_on(place, now_ms, time_is_up)
        if not (claims and self._may_follow(place, claim := claims[0], now_ms)):
            return None
        size = Resources.fixed_request_of(claim.job_class)
        if not (size and size[:3] in {(one.cpus, one.memory_mb, one.disk_kb) for one in attempts}):
            return None
        if not (procs := self._first_of(claim, wanted - queued, len(attempts))):
            return None
        attempt = self._state.last_attempt + 1
        return facts.JobsQueuedAhead(cluster.id, procs, place.machine, attempt, *size[:3]), claim

    def _may_follow(self, place: Place, claim: Claim, now_ms: int) -> bool:
        job_class, jobs = claim
        if jobs.cluster != place.cluster or jobs.attempts or not _is_plain(job_class):
            return False
        first = next(self._state.jobs_of(jobs.cluster, [(jobs.first, jobs.stop)]))
        ad = classad.LazyAd(ads.job_ad(self._state.clusters[jobs.cluster], first))
        return (
            queue_ahead.can_start_unrecorded(ad, self._matchmaker.desktops[place.machine].ad)
            and self._matchmaker.shares(now_ms).allow(job_class, 0)
            and self._dispatcher.can_order(place.machine)
        )

    def _first_of(self, claim: Claim, most: int, slots_there: int) -> ids.Ranges:
        """Each desktop gets its part of what is left. The last jobs stay for slots that run dry."""
        job_class, jobs = claim
        cluster = self._state.clusters[jobs.cluster]
        slots = len(self._matchmaker.running[cluster.id])
        left = jobs.stop - jobs.first - slots * (len(job_class.ranges) == 1)
        procs = range(jobs.first, jobs.first + min(most, left * slots_there // slots))
        sizes = (self._dispatcher.characters_of_order(cluster, proc) for proc in procs)
        fitting = procs[: bisect(list(accumulate(sizes)), _MOST_CHARACTERS)]
        return ids.ranges_of(p for p in fitting if jobs._replace(first=p).is_waiting(self._state))

    def _attempts_at(self, place: Place) -> list[Attempt]:
        running = self._matchmaker.running.get(place.cluster, ())
        attempts = self._matchmaker.desktops[place.machine].attempts
        return [attempt for job, attempt in attempts.items() if job in running]

    def _claims_on(self, place: Place, now_ms: int, time_is_up: TimeIsUp) -> list[Claim] | None:
        """The claim, if any, that would get a slot that the cluster frees there. None if unsure."""
        if not (attempts := self._attempts_at(place)):
            return None
        holder = self._submitter_of(place.cluster)
        order = self._matchmaker.order_after_freeing(holder, attempts[0].cpus, now_ms)
        desktop = self._matchmaker.desktops[place.machine]
        if not (offer := desktop.last_offer) or desktop.job_limit is not None:
            return None
        found = []
        for job_class, jobs in order:
            if (key := (job_class, place.machine)) not in self._suits:
                if len(self._suits) >= _MOST_TRIALS:
                    return None
                if time_is_up():
                    raise OutOfTime
                self._suits[key] = offer.match_when_empty(job_class) is not None
            if self._suits[key]:
                found.append(Claim(job_class, jobs))
                if not desktop.ranks_jobs:  # or else any later one may be its choice
                    return found
        return None if len(found) > 1 else found

    def _submitter_of(self, number: int) -> Submitter:
        if number not in self._submitters:
            job = self._state.jobs[next(iter(self._matchmaker.running[number]))]
            self._submitters[number] = JobClass.of(self._state.clusters[number], job).submitter
        return self._submitters[number]


def _may_be_queued(cluster: ClusterRecord) -> bool:
    """Whether nothing but a request can change the cluster's waiting jobs, or stop their start."""
    if has_start_time(cluster.ads) or job_policy.has_any(cluster, _RULES_FOR_WAITING_JOBS):
        return False
    return set(cluster.ads.varying()).isdisjoint(_WHO_PAYS)


def _is_plain(job_class: JobClass) -> bool:
    """Whether one such job is as good as another in any slot, at any time."""
    return not (job_class.needs or job_class.depends_on_slot or job_class.reads_clock)
