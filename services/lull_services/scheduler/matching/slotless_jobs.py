"""Starts the jobs that are not matched: skipped ones, and those of the local universes.

They wait in job classes like any other, so holds, start times, throttles and limits apply to them.
"""

from collections.abc import Iterable, Mapping
from itertools import count

from lull_events.model import ads, facts, ids
from lull_events.model.records import PoolState
from lull_formats import classad, clauses, slotless
from lull_formats.slotless import FIRST_LOCAL_SLOT, MOST_LOCAL_JOBS
from lull_services.scheduler.matching.job_classes import JobClass, JobRange
from lull_services.scheduler.matching.limits import Limits, computed_limits, is_computed, needs_in
from lull_services.scheduler.matching.offer_index import OutOfTime
from lull_services.scheduler.matching.offers import MachineSlots
from lull_services.scheduler.matching.scheduler_universe import SchedulerUniverse
from lull_services.scheduler.matching.start_delays import StartDelays
from lull_services.scheduler.part import TimeIsUp

NO_HOST = "it runs on its submit machine, where no worker knows its user"
_SKIPPED_AT_ONCE = 1000
_NO_SHORTAGE = {"Memory": 2**40, "Disk": 2**52}  # a local job takes none of what the machine lends

Proposal = facts.JobMatched | facts.JobsSkipped


class SlotlessJobs:
    def __init__(
        self,
        state: PoolState,
        desktops: Mapping[str, MachineSlots],
        limits: Limits,
        start_delays: StartDelays,
        universe: SchedulerUniverse,
    ) -> None:
        self._state = state
        self._desktops = desktops
        self._limits = limits
        self._start_delays = start_delays
        self._universe = universe

    def propose(
        self, classes: Iterable[JobClass], now_ms: int, time_is_up: TimeIsUp
    ) -> Proposal | None:
        state = self._state
        firsts = ((jobs, one) for one in classes if (jobs := one.first(state)))
        for jobs, job_class in sorted(firsts, key=lambda first: first[0]):
            if job_class.is_skipped:
                proposal: Proposal = _skipped(state, job_class, jobs)
            elif self._universe.reason_for(jobs.cluster, jobs.first) or isinstance(
                place := self.local_place(job_class, now_ms), str
            ):
                continue
            else:
                number = max(jobs.attempts, state.last_attempt) + 1
                limits = self._limits_on(place[0], job_class, now_ms)
                proposal = facts.JobMatched(jobs.first_id, number, *place, 0, 0, limits=limits)
            if time_is_up():
                raise OutOfTime
            return proposal
        return None

    def local_place(self, job_class: JobClass, now_ms: int) -> tuple[str, int] | str:
        """Where a local job can start now, or else why it cannot."""
        if delay := self._start_delays.reason_for(job_class.owner):
            return delay
        hosts = hosts_of(self._state, self._desktops, job_class)
        place = _place_of(hosts, job_class, now_ms)
        computed = "" if isinstance(place, str) else self._limits_on(place[0], job_class, now_ms)
        for name, *_ in self._limits.exceeded(job_class.needs or needs_in(computed)):
            return f"the concurrency limit {name} has no room for it"
        return place

    def _limits_on(self, machine: str, job_class: JobClass, now_ms: int) -> str:
        if not is_computed(job_class.ad):
            return ""
        offer = self._desktops[machine].offer_at(now_ms)
        return computed_limits(job_class.ad, offer.ad_for_jobs, offer.now_s)


def _skipped(state: PoolState, job_class: JobClass, jobs: JobRange) -> facts.JobsSkipped:
    """Completes the first of the range's jobs that are waiting."""
    procs = range(jobs.first, min(jobs.stop, jobs.first + _SKIPPED_AT_ONCE))
    waiting = ids.ranges_of(p for p in procs if jobs._replace(first=p).is_waiting(state))
    is_up_to_date = slotless.UP_TO_DATE.lower() in job_class.ad
    reason = "its outputs are newer than its inputs" if is_up_to_date else "it is a noop_job"
    ending = slotless.ending_of_skipped(job_class.ad)
    return facts.JobsSkipped(jobs.cluster, waiting, reason, *ending)


def hosts_of(
    state: PoolState, desktops: Mapping[str, MachineSlots], job_class: JobClass
) -> list[MachineSlots]:
    """The desktops on a local job's submit machine. Only a personal pool may have several."""
    host = classad.quote(classad.lookup_string(slotless.SUBMIT_HOST, job_class.ad))
    user = state.members.users.get(job_class.sender)
    # A job may name any host, so in a shared pool that machine must have vouched for its user.
    names = (user.vouched if user else ()) if state.members.machines else desktops
    known = filter(None, map(desktops.get, names))
    return [one for one in known if one.record.ad.get(slotless.LOCAL_HOST) == host]


def _place_of(hosts: list[MachineSlots], job_class: JobClass, now_ms: int) -> tuple[str, int] | str:
    """The machine and the slot number on which a local job can start now, or else why not."""
    why = NO_HOST
    for desktop in hosts:
        if not (obstacle := _obstacle(desktop, job_class, now_ms)):
            taken = {attempt.slot for attempt in desktop.attempts.values()}
            slot = next(number for number in count(FIRST_LOCAL_SLOT) if number not in taken)
            return desktop.record.name, slot
        why = f"it runs on its submit machine {desktop.record.name}, {obstacle}"
    return why


def _obstacle(desktop: MachineSlots, job_class: JobClass, now_ms: int) -> str:
    record, sample = desktop.record, desktop.sample
    if not (record.online and sample) or sample.no_orders or "refused" in desktop.ad:
        return "whose worker takes no jobs now"
    if record.drain:
        return "which is being drained"
    if sum(one.slot >= FIRST_LOCAL_SLOT for one in desktop.attempts.values()) >= MOST_LOCAL_JOBS:
        return f"which runs {MOST_LOCAL_JOBS} such jobs already"
    machine = ads.with_values(desktop.offer_at(now_ms).ad_for_jobs, _NO_SHORTAGE)
    if classad.accepts(job_class.ad, machine, now_ms // 1000):
        return ""
    clause = clauses.first_failing("requirements", job_class.ad, machine, now_ms // 1000)
    return f"where its requirements demand {clause or 'a value'}"
