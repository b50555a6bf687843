"""The timeline on a job's page: a title and an icon for each fact, and who may see which."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lull_events.model import fact_wording, facts, outcomes
from lull_events.model.facts import Fact, Logged
from lull_events.model.records import ClusterRecord
from lull_formats.submit import MEMORY_IS_DEFAULT

# The state whose icon each type of fact gets, and its title. `_heading` has the exceptions.
_HEADINGS: dict[type[Fact], tuple[str, str]] = {
    facts.JobsEdited: ("idle", "Edited"),
    facts.JobsDeferred: ("idle", "Waits for other jobs"),
    facts.JobsUnblocked: ("idle", "Ready to start"),
    facts.JobsHeld: ("held", "Held"),
    facts.JobsReleased: ("idle", "Released"),
    facts.JobsRemoved: ("removed", "Removed from the queue"),
    facts.JobsCleared: ("removed", "Removed from the queue"),
    facts.JobsSkipped: ("completed", "Completed without running"),
    facts.WorkflowEnded: ("completed", "Completed"),
    facts.JobStarted: ("running", "Started"),
    facts.JobPaused: ("suspended", "Frozen"),
    facts.JobResumed: ("running", "Resumed"),
    facts.JobPinned: ("running", "Pinned"),
    facts.JobMemoryRaised: ("running", "Given more memory"),
    facts.JobNoted: ("running", "Wrote to its log"),
    facts.JobVacating: ("suspended", "Asked to stop"),
    facts.JobOutputStored: ("running", "Returned its files"),
    facts.JobOutputDelivered: ("completed", "Its files were written"),
    facts.JobCheckpointed: ("running", "Checkpointed"),
    facts.JobCheckpointFailed: ("held", "No checkpoint could be taken"),
    facts.JobRestored: ("running", "Restored"),
    facts.JobRestoreFailed: ("failed", "Could not be restored"),
    facts.JobCheckpointDropped: ("removed", "Gave up a checkpoint"),
    facts.JobNotStarted: ("removed", "Did not start"),
    facts.JobStartFailed: ("failed", "Failed to start"),
    facts.JobPreempted: ("removed", "Evicted"),
    facts.JobExited: ("idle", "Ended, and stays in the queue"),
    facts.JobCompleted: ("completed", "Completed"),
}
# These facts would show other members when a desktop's owner came or left. A pinning report
# does too, since a job's CPUs are cut back for the owner. A note is for the job's user.
_HIDDEN = facts.JobPaused | facts.JobResumed | facts.JobPinned | facts.JobNoted
_TITLE_ONLY = (
    facts.JobVacating
    | facts.JobNotStarted
    | facts.JobPreempted
    | facts.JobCheckpointed
    | facts.JobCheckpointFailed
)


class Entry(NamedTuple):
    at_ms: int | None  # None if the reader may not know
    state: str  # chooses the icon
    title: str
    detail: str = ""


def entries(cluster: ClusterRecord, history: Sequence[Logged], in_full: bool) -> Iterator[Entry]:
    """The job's timeline. `in_full` is for the job's user and for administrators."""
    yield Entry(cluster.submitted_ms, "idle", "Submitted", f"by {cluster.owner}")
    for logged in history:
        fact, heading = logged.fact, _heading(cluster, logged.fact)
        if isinstance(fact, facts.JobsEdited):  # Lull's own mark goes with an edit of the memory
            shown = {n: text for n, text in fact.attributes.items() if n != MEMORY_IS_DEFAULT}
            fact = replace(fact, attributes=shown)
        if in_full:
            yield Entry(logged.at_ms, *heading, fact_wording.details(fact))
        elif isinstance(fact, _TITLE_ONLY):
            yield Entry(None, *heading)
        elif not isinstance(fact, _HIDDEN):
            yield Entry(logged.at_ms, *heading, fact_wording.details(_for_members(fact)))


def _for_members(fact: Fact) -> Fact:
    """The fact without the names of the user's files that a restore or failed delivery lists."""
    if isinstance(fact, facts.JobRestored):
        return replace(fact, put_back="")
    if isinstance(fact, facts.JobOutputDelivered) and fact.trouble:
        return replace(fact, notes=[])
    return fact


def _heading(cluster: ClusterRecord, fact: Fact) -> tuple[str, str]:
    match fact:
        case facts.JobMatched():
            return "free", f"Matched with {fact.machine}"
        case facts.JobRestored() if fact.origin != fact.machine:
            return "running", f"Moved from {fact.origin}"
        case facts.JobOutputDelivered() if fact.trouble:
            return "held", "Its files could not be written"
        case facts.JobPreempted(billed=True):
            return "removed", "Stopped"
        case facts.WorkflowEnded() if fact.exit_code:
            return "failed", "Ended unfinished"
        case facts.JobCompleted(job=job, exit_code=code, signal=signal):
            if not outcomes.is_success(cluster, job, code, signal):
                return "failed", "Failed"
    return _HEADINGS[type(fact)]
