"""A job's state and its reason, as the pages, the commands, the client and mail all give them."""

from typing import Literal, TypeAlias

from lull_events.model import coarse, outcomes
from lull_events.model.access import Principal
from lull_events.model.reason_codes import Code
from lull_events.model.records import ClusterRecord, JobRecord, Status

State: TypeAlias = Status | Literal["failed"]

PAUSES = {
    "lease_ended": "its desktop has lost touch with the pool",
    "worker_silent": "its desktop's worker has stopped",
    "battery": "the machine is on battery",
    "load": "the owner's programs are using the machine",
    "gpu": "the owner is using the GPU",
    "program": "a program of the owner's is running",
    "owner pause": "the owner has paused the machine",
    "fat drive": "the machine has a FAT drive, on which a job could write anywhere",
    "allowed hours": "it is outside the machine's allowed hours",
    "owner hours": "it is outside the hours that the machine's owner has chosen",
    "unseen": "the owner counts as present, because no source can see whether they are",
}
# Linux's, from 1. Python's `signal` has those of the reader's system, and Windows has few.
_SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2"),
    *("PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG"),
    *("XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)


def state_of(cluster: ClusterRecord, job: JobRecord) -> State:
    """The job's status, except that one which completed without success has failed."""
    return "failed" if outcomes.outcome_of(cluster, job) == "failed" else job.status


def sees_in_full(reader: Principal, cluster: ClusterRecord) -> bool:
    """Whether they may know when and why its jobs gave way, which tells of desktops' owners."""
    return reader.role == "admin" or reader == ("user", cluster.owner)


def signal_name(number: int) -> str:
    """Such as SIGSEGV. Empty for a signal that has no name."""
    return f"SIG{_SIGNALS[number - 1]}" if 0 < number <= len(_SIGNALS) else ""


def ending(code: int | None, signal: int | None) -> str:
    if not signal:
        return f"exit code {code or 0}"
    return f"signal {signal} ({name})" if (name := signal_name(signal)) else f"signal {signal}"


def cause_of(job: JobRecord) -> str:
    """In a few words: how the job ended, or why it is held or was removed. May be empty."""
    if job.fate == "completed" and not (job.nodes and job.reason):
        return ending(job.exit_code, job.signal)
    return (job.reason or "") + exit_before_hold(job)


def exit_before_hold(job: JobRecord) -> str:
    """What HTCondor's reason leaves out when `on_exit_hold` has held the job."""
    stats, is_by_policy = job.stats, job.hold_code and job.hold_code[0] == Code.JobPolicy
    is_at_exit = stats.status_since_ms == stats.last_ended_ms != stats.last_vacate_ms
    if job.fate == "held" and job.last_exit and is_by_policy and is_at_exit:
        return f", after {ending(*job.last_exit)}"
    return ""


def _why_frozen(job: JobRecord, rule: str) -> str:
    reason = job.attempt and job.attempt.pause_reason
    if reason in ("policy", None):
        return rule or "the machine's SUSPEND held when it froze the job"
    return PAUSES.get(reason or "", "the owner is at the machine")


def summary(cluster: ClusterRecord, job: JobRecord, in_full: bool = True, rule: str = "") -> str:
    """The rest of a sentence that begins with the job.

    Only the scheduler can tell why a job is idle, and the `rule` of a policy that keeps it frozen.
    """
    if job.is_over:
        return _ended(cluster, job) + _still_queued(job)
    if job.fate == "held":
        return f"is held: {cause_of(job)}"
    if not (attempt := job.attempt):
        return "is a workflow." if job.nodes else "is waiting."
    if attempt.stop_reason is not None:
        return f"is being stopped on {attempt.machine}" + (
            f": {attempt.stop_reason}" if in_full else "."
        )
    if attempt.paused:
        in_full = in_full and attempt.pause_reason != coarse.WITHHELD
        return f"is frozen on {attempt.machine}{f': {_why_frozen(job, rule)}' * in_full}."
    return f"is {'running' if attempt.started else 'starting'} on {attempt.machine}."


def _ended(cluster: ClusterRecord, job: JobRecord) -> str:
    if job.fate == "removed":
        return f"was removed: {(job.reason or '').removesuffix('.')}."
    if job.nodes:
        why = f": {job.reason}" if job.reason else ""
        return f"is a workflow that has ended with exit code {job.exit_code}{why}."
    where = f"on {job.last_place[0]}" if job.last_place else "without running"
    return f"has {state_of(cluster, job)} {where}, with {ending(job.exit_code, job.signal)}."


def _still_queued(job: JobRecord) -> str:
    if job.undelivered:
        trouble = job.undelivered.trouble
        why = f", since they could not be written: {trouble}" if trouble else "."
        return f" Its files are on the server{why} 'lull fetch {job.id}' gets them."
    return " Its leave_in_queue keeps it listed until it is removed." * job.lingers


def machine_of(job: JobRecord) -> str | None:
    """The machine that the job is on, or last was on."""
    return job.attempt.machine if job.attempt else job.last_place[0] if job.last_place else None


def run_time_ms(cluster: ClusterRecord, job: JobRecord, now_ms: int) -> int:
    """Time on a machine, frozen or not, over all its attempts. A workflow's is its age."""
    if job.nodes:
        return max((job.changed_ms if job.is_over else now_ms) - cluster.submitted_ms, 0)
    return job.occupied_ms + (max(now_ms - job.attempt.matched_ms, 0) if job.attempt else 0)
