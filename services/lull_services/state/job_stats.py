"""How facts change a job's statistics. It is a part of `state.apply`."""

from msgspec.structs import replace

from lull_events.model import facts
from lull_events.model.reason_codes import Code
from lull_events.model.records import Attempt, Cause, Counts, JobRecord, JobStats


def after_attempt_fact(before: JobRecord, after: JobRecord, fact: facts.AttemptFact) -> JobStats:
    """The job's new statistics. `after` has the fact applied to everything else."""
    stats, at_ms = before.stats, after.changed_ms
    if isinstance(fact, facts.JobMatched):
        stats = replace(
            stats,
            matches=stats.matches + 1,
            first_matched_ms=stats.first_matched_ms or before.first_started_ms or at_ms,
            previous_matched_ms=before.last_matched_ms,
        )
    elif isinstance(fact, facts.JobStarted):
        stats = replace(stats, earlier_usage=before.usage, earlier_frozen_ms=before.frozen_ms)
    elif before.attempt and not after.attempt:
        stats = _after_end(stats, before, before.attempt, after, fact)
    if after.status == before.status:
        return stats
    return replace(stats, last_status=before.status, status_since_ms=at_ms)


def _after_end(
    stats: JobStats, before: JobRecord, attempt: Attempt, after: JobRecord, fact: facts.AttemptFact
) -> JobStats:
    at_ms = after.changed_ms
    if isinstance(fact, facts.JobNotStarted):
        if not fact.code:
            return stats  # the desktop only declined it
        stats = replace(stats, failed_starts=_one_more(stats.failed_starts, fact.code))
    if isinstance(fact, facts.JobNotStarted | facts.JobPreempted):
        stats = replace(
            stats,
            vacates=_one_more(stats.vacates, fact.code),
            last_vacate=Cause(fact.reason, fact.code, fact.subcode),
            last_vacate_ms=at_ms,
        )
    elif isinstance(fact, facts.JobExited | facts.JobCompleted):
        kept_ms = after.committed_ms - before.committed_ms
        stats = replace(
            stats,
            committed_slot_ms=stats.committed_slot_ms + kept_ms * attempt.cpus,
            committed_frozen_ms=stats.committed_frozen_ms
            + (after.frozen_ms - stats.earlier_frozen_ms),
        )
    if isinstance(fact, facts.JobExited):
        stats = replace(stats, requeue_reason=fact.reason)
    slot_ms = stats.slot_ms + (after.occupied_ms - before.occupied_ms) * attempt.cpus
    return replace(stats, last_attempt=attempt, last_ended_ms=at_ms, slot_ms=slot_ms)


def after_new_fate(before: JobRecord, fact: facts.JobsFact, at_ms: int) -> JobStats:
    """The statistics of a job that is being held, released, removed or skipped."""
    stats = replace(before.stats, last_status=before.status, status_since_ms=at_ms)
    if before.hold_code:
        stats = replace(stats, last_hold=Cause(before.reason or "", *before.hold_code))
    if isinstance(fact, facts.JobsReleased):
        return replace(stats, release_reason=fact.reason)
    if isinstance(fact, facts.JobsHeld):
        stats = replace(stats, holds=_one_more(stats.holds, fact.code))
        if fact.code == Code.SubmittedOnHold:
            stats = replace(stats, last_status=None)
        elif before.stats.status_since_ms == before.stats.last_ended_ms == at_ms:
            # The end of its attempt has caused the hold, so it never waited in between.
            reason = before.stats.requeue_reason
            requeued = None if reason == fact.reason else reason
            stats = replace(stats, last_status=before.stats.last_status, requeue_reason=requeued)
    return stats


def _one_more(counts: Counts, code: int) -> Counts:
    by_code = dict(counts)
    return tuple((by_code | {code: by_code.get(code, 0) + 1}).items())
