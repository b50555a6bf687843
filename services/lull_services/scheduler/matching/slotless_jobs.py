"""Starts the jobs that are not matched: skipped ones, and those of the local universes.

They wait in job classes like any other, so holds, start times, throttles and limits apply to them.
"""

from collections.abc import Mapping
from itertools import count

from lull_events.model import ads, facts, ids
from lull_events.model.records import PoolState
from lull_formats import classad, clauses, slotless
from lull_formats.slotless import FIRST_LOCAL_SLOT, MOST_LOCAL_JOBS
from lull_services.scheduler.matching.job_classes import JobClass, JobRange
from lull_services.scheduler.matching.offers import MachineSlots

NO_HOST = "it runs on its submit machine, where no worker knows its user"
_SKIPPED_AT_ONCE = 1000
_NO_SHORTAGE = {"Memory": 2**40, "Disk": 2**52}  # a local job takes none of what the machine lends


def skipped(state: PoolState, job_class: JobClass, jobs: JobRange) -> facts.JobsSkipped:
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


def place_of(hosts: list[MachineSlots], job_class: JobClass, now_ms: int) -> tuple[str, int] | str:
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
