"""Questions to the scheduler: why a job waits, and who has what share."""

from collections.abc import Iterator

from lull.console import printable
from lull.selection import Selection
from lull.session import Refused, Session
from lull_events import requests
from lull_events.reports import Explanation, ShareReport

MOST_EXPLAINED = 20


def why(session: Session, job: str) -> Explanation:
    report = session.demand(requests.Why(job))[0].report
    assert isinstance(report, Explanation)
    return report


def explanations(session: Session, selection: Selection) -> list[Explanation]:
    """Each job that is named by itself, and of each other cluster one job in each state."""
    chosen: dict[object, str] = {}
    for job in selection.in_queue(session.view().state):
        is_named = (job.cluster, job.proc) in selection.targets
        chosen.setdefault(job.id if is_named else (job.cluster, job.status), job.id)
        if len(chosen) == MOST_EXPLAINED:
            break
    found = []
    for job_id in chosen.values():
        try:
            found.append(why(session, job_id))
        except Refused as refusal:
            if refusal.problem != "not_found":  # otherwise it has ended meanwhile
                raise
    return found or list(_from_history(session, selection))


def _from_history(session: Session, selection: Selection) -> Iterator[Explanation]:
    job = next(session.history(selection), None) if selection.targets else None
    if job and job.status == "removed":
        yield Explanation(job.id, "removed", f"was removed: {job.reason}")
    elif job:
        outcome = f"signal {job.signal}" if job.signal else f"exit code {job.exit_code}"
        yield Explanation(job.id, "completed", f"has completed on {job.machine}, with {outcome}.")


def in_lines(explanation: Explanation) -> str:
    lines = [f"Job {explanation.job} {explanation.summary}"]
    lines += (f"  - {cause.text}" for cause in explanation.causes)
    if explanation.status == "held":
        job = explanation.job
        lines.append(f"  Mend the cause ('lull edit {job} ...'), then run 'lull release {job}'.")
    return "\n".join(map(printable, lines))


def shares(session: Session) -> ShareReport:
    report = session.demand(requests.ShowShares())[0].report
    assert isinstance(report, ShareReport)
    return report
