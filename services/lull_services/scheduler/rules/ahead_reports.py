"""What becomes of a job that was queued ahead, once its desktop has started it or is silent."""

from collections.abc import Iterable

from lull_events.model import facts, ids, requests
from lull_events.model.facts import Fact
from lull_events.model.records import PoolState
from lull_formats.slotless import FIRST_LOCAL_SLOT
from lull_services.scheduler.rules.checks import Refusal


def took_up(state: PoolState, machine: str, report: requests.TookUp) -> list[Fact]:
    ahead = state.ahead.get(report.job)
    is_its_own = ahead and (ahead.machine, ahead.attempt) == (machine, report.attempt)
    if not (is_its_own and _is_idle(state, report.job) and 0 < report.slot < FIRST_LOCAL_SLOT):
        raise Refusal("not_found", f"job {report.job} is not queued on {machine}.")
    return [_matched(state, report.job, report.slot)]


def lost(
    state: PoolState, machine: str, cluster: int, batch: int, procs: Iterable[int]
) -> list[Fact]:
    """Takes jobs back without their desktop's word.

    Any of them may have started there, so each uses up its attempt, which fences off late reports.
    """
    decided: list[Fact] = []
    reason, others = f"the lease on {machine} ran out", []
    for proc in sorted(procs):
        if _is_idle(state, job_id := ids.job_id(cluster, proc)):
            matched = _matched(state, job_id, slot=0)
            decided += [matched, facts.JobNotStarted(job_id, matched.attempt, machine, reason)]
        else:
            others.append(proc)
    returned = facts.JobsReturned(cluster, ids.ranges_of(others), machine, batch, reason)
    return [*decided, returned] if others else decided


def _is_idle(state: PoolState, job_id: str) -> bool:
    job = state.job(*ids.split_id(job_id))
    return job is not None and job.status == "idle"


def _matched(state: PoolState, job_id: str, slot: int) -> facts.JobMatched:
    ahead = state.ahead[job_id]
    size = (ahead.cpus, ahead.memory_mb, ahead.disk_kb)
    return facts.JobMatched(job_id, ahead.attempt, ahead.machine, slot, *size, batch=ahead.batch)
