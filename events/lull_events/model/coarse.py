"""What the members of a shared pool may know of a desktop's owner.

Idle time counts only whole steps of the clock, so it is never more than the true one, and the
moment at which it changes says nothing about when the owner left.
"""

from msgspec.structs import replace

from lull_events.model.measures import Sample, Usage
from lull_events.model.records import JobRecord, PoolState

STEP_S = 300
WITHHELD = "withheld"  # in place of the reason for a freeze


def moment_s(at_s: int) -> int:
    """Rounds a moment down to the start of its step."""
    return at_s // STEP_S * STEP_S


def idle_s(true_s: int, now_s: int) -> int:
    """The idle time, counting only the whole steps after the one with the last input."""
    return max(moment_s(now_s) - moment_s(now_s - true_s) - STEP_S, 0)


def job(record: JobRecord, state: PoolState) -> JobRecord:
    """Rounds a job's times of freezing and thawing, which show when the owner came and left.

    It also leaves out why the job is frozen. The scheduler tells those who may know.
    """
    attempt = record.attempt
    if not (attempt and attempt.pauses and state.machines[attempt.machine].is_shared):
        return record

    def rounded(at_ms: int) -> int:
        return max(moment_s(at_ms // 1000) * 1000, attempt.matched_ms)

    paused_ms, status_ms = attempt.paused_since_ms, record.stats.status_since_ms
    paused_ms, reason = paused_ms and rounded(paused_ms), WITHHELD if attempt.paused else None
    return replace(
        record,
        changed_ms=rounded(record.changed_ms),
        attempt=replace(attempt, paused_since_ms=paused_ms, pause_reason=reason),
        stats=replace(record.stats, status_since_ms=status_ms and rounded(status_ms)),
    )


def load(sample: Sample) -> Sample:
    """Rounds the owner's load to whole CPUs, which shows a computation but not typing."""
    owner_load = round(max(sample.load - sample.jobs_load, 0))
    return replace(sample, load=round(sample.jobs_load + owner_load, 2))


def usage(sample: Sample, state: PoolState) -> Sample:
    """Hides how long an attempt ran before it was frozen, which its times and its energy tell."""

    def shown(job_id: str, used: Usage) -> Usage:
        record, used = state.jobs.get(job_id), replace(used, energy=None)
        if not (record and record.attempt and record.attempt.pauses):
            return used
        times = ("wall_ms", "user_cpu_ms", "system_cpu_ms", "gpu_busy_ms")
        return replace(used, **{t: moment_s(getattr(used, t) // 1000) * 1000 for t in times})

    return replace(sample, attempts=tuple((j, n, shown(j, used)) for j, n, used in sample.attempts))
