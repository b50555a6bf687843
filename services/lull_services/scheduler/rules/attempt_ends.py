"""What the end of an attempt means for its job: a result, another try, or a hold."""

from collections.abc import Iterable

from lull_events.model import facts, ids, outcomes, requests
from lull_events.model.facts import Fact
from lull_events.model.measures import Usage
from lull_events.model.reason_codes import OVER_DISK, OVER_MEMORY, Code
from lull_events.model.records import Attempt, JobRecord, PoolState
from lull_services.scheduler.rules import checkpoint_fallback, job_policy, retry_requests
from lull_services.scheduler.rules.memory_requests import MemoryRequests

MOST_RESTARTS_FOR_A_FULL_DISK = 2

_JobsFault = requests.Unstartable | requests.OverMemory | requests.OverDisk
_Codes = tuple[int, int]  # HTCondor's, with the subcode


def decide(
    state: PoolState,
    memory: MemoryRequests,
    job: JobRecord,
    attempt: Attempt,
    report: requests.Ended,
    now_ms: int,
) -> list[Fact]:
    outcome, usage = report.outcome, report.usage
    if isinstance(outcome, requests.Unrestorable):
        return checkpoint_fallback.failed(job, attempt, outcome)
    if isinstance(outcome, requests.Exited):
        return [
            *checkpoint_fallback.started(job, attempt),
            *_exit(state, memory, job, report, outcome, now_ms),
        ]
    codes = _codes_of(job, attempt, outcome)

    def stopped(reason: str) -> Fact:
        is_at_fault = isinstance(outcome, _JobsFault)
        return _without_result(
            job, attempt, reason, usage, codes, is_at_fault, report.at_checkpoint
        )

    if job.fate == "removed":
        return [stopped(outcome.reason)]
    if job.fate == "queued":
        if retry := _larger_request(state, memory, job, report, now_ms):
            edit, amount = retry
            cause = outcome.reason.rpartition(" Raise request_")[0] or outcome.reason
            return [edit, stopped(f"{cause} It runs again with {amount}.")]
        if hold := _hold(job, attempt, outcome, codes):
            return [stopped(outcome.reason), hold]
    return [*memory.after_eviction(job, attempt), stopped(outcome.reason)]


def abandoned(jobs: Iterable[JobRecord], reason: str) -> list[Fact]:
    """Ends the attempts that their desktop will never report on."""
    lost = (Code.ReconnectFailed.value, 0)
    return [
        _without_result(job, job.attempt, reason, Usage(), _asked_for(job, job.attempt) or lost)
        for job in jobs
        if job.attempt
    ]


def _exit(
    state: PoolState,
    memory: MemoryRequests,
    job: JobRecord,
    report: requests.Ended,
    exited: requests.Exited,
    now_ms: int,
) -> list[Fact]:
    assert job.attempt
    about, cluster = (job.id, job.attempt.number, job.attempt.machine), state.cluster_of(job)
    if job.fate != "queued":  # its user has already been told that it is held or removed
        code, subcode = _asked_for(job, job.attempt) or (0, 0)
        reason = job.attempt.stop_reason or ""
        return [facts.JobPreempted(*about, reason, report.usage, True, code=code, subcode=subcode)]
    result = facts.JobCompleted(*about, report.usage, exited.exit_code, exited.signal or None)
    has_succeeded = outcomes.is_success(cluster, job.id, result.exit_code, result.signal)
    passed_on = memory.after_success(job, report.usage, now_ms) if has_succeeded else []
    return [*passed_on, *job_policy.at_exit(cluster, job, result, now_ms)]


def _without_result(
    job: JobRecord,
    attempt: Attempt,
    reason: str,
    usage: Usage,
    codes: _Codes,
    is_at_fault: bool = False,
    at_checkpoint: bool = False,
) -> Fact:
    about, reason = (job.id, attempt.number, attempt.machine), attempt.stop_reason or reason
    if not attempt.started:
        # A download that fills every disk must come to an end, so that counts too.
        counts = is_at_fault or codes[0] == Code.ScratchDirError
        return facts.JobNotStarted(*about, reason, *(codes if counts else ()))
    saved = next((one.usage for one in job.checkpoints if one.attempt == attempt.number), None)
    if saved and at_checkpoint:
        saved = usage
    elif saved and usage.wall_ms < saved.wall_ms:  # its desktop is gone, and has not said more
        usage = saved
    billed, is_saved = is_at_fault or job.fate != "queued", bool(saved and at_checkpoint)
    return facts.JobPreempted(*about, reason, usage, billed, saved, is_saved, *codes)


def _larger_request(
    state: PoolState, memory: MemoryRequests, job: JobRecord, report: requests.Ended, now_ms: int
) -> tuple[facts.JobsEdited, str] | None:
    """The edit with which a job that has outgrown its request runs again, and the new amount."""
    if isinstance(report.outcome, requests.OverMemory):
        edit = memory.after_overrun(job, report.usage, now_ms)
        return (edit, f"{edit.attributes['RequestMemory']} MB") if edit else None
    if isinstance(report.outcome, requests.OverDisk):
        cluster, proc = state.cluster_of(job), job.proc
        used = job.with_usage(report.usage)
        if raised := retry_requests.raised(cluster, used, "RequestDisk", now_ms):
            edit = facts.JobsEdited(cluster.id, [(proc, proc + 1)], raised)
            return edit, f"{int(raised['RequestDisk']) // 1024} MB of disk"
    return None


def _hold(
    job: JobRecord, attempt: Attempt, outcome: requests.Outcome, codes: _Codes
) -> facts.JobsHeld | None:
    if isinstance(outcome, _JobsFault):
        reason = outcome.reason
    elif isinstance(outcome, requests.DiskFull):
        if dict(job.stats.vacates).get(Code.ScratchDirError, 0) < MOST_RESTARTS_FOR_A_FULL_DISK:
            return None
        reason = f"{outcome.reason} Set request_disk, so that it goes to a machine with room."
        codes = OVER_DISK
    else:
        return None
    cluster, proc = ids.split_id(job.id)
    reason = f"Error from {ids.slot_name(attempt.machine, attempt.slot)}: {reason}"
    return facts.JobsHeld(cluster, [(proc, proc + 1)], reason, *codes)


def _codes_of(job: JobRecord, attempt: Attempt, outcome: requests.Outcome) -> _Codes:
    """HTCondor's codes for why the attempt has ended without a result."""
    if job.fate == "queued":
        match outcome:
            case requests.Unstartable(_, code, subcode):
                return code, subcode
            case requests.OverMemory():
                return OVER_MEMORY
            case requests.OverDisk():
                return OVER_DISK
            case requests.DiskFull():
                return Code.ScratchDirError.value, 0
    return _asked_for(job, attempt) or (Code.StartdPreemptExpression.value, 0)


def _asked_for(job: JobRecord, attempt: Attempt) -> _Codes | None:
    """The codes of the stop that the pool has ordered, if it has ordered one."""
    if job.fate != "queued":
        return job.hold_code or (Code.JobRemoved.value, 0)
    return None if attempt.stop_reason is None else (Code.ScheddVacate.value, 0)
