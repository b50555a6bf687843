"""Reading the queue and the history."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from lull.client import outputs
from lull.client.constraints import named_by
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Session
from lull.htcondor2.engine.pool import projected, session_of
from lull_events.model import queue_counts
from lull_formats import classad

_COUNTED = ("idle", "running", "held", "removed", "completed", "suspended")


def selection_for(constraint: str) -> Selection | None:
    """The jobs that match, as the condor_* commands see them. None if there can be none."""
    targets, is_exact = named_by(constraint)
    if not is_exact:
        classad.parse_checked(constraint)
    if targets == frozenset():
        return None
    rest = None if is_exact else constraint
    return Selection(targets or frozenset(), constraint=rest, frozen_as_running=True)


def matching(session: Session, constraint: str, is_own: bool = False) -> Iterator[Job]:
    """The queued jobs, also those that `max_idle` holds back."""
    return _in_queue(session, constraint, is_own, as_listed=False)


def _in_queue(session: Session, constraint: str, is_own: bool, as_listed: bool) -> Iterator[Job]:
    if selection := selection_for(constraint):
        state = session.state_for(selection)
        for job in selection.in_queue(queue_counts.materialized(state) if as_listed else state):
            if not is_own or job.owner == session.token.principal.name:
                yield job


def queued(
    pool: str, constraint: str, is_own: bool, projection: Sequence[str], limit: int
) -> list[dict[str, str]]:
    jobs = _in_queue(session_of(pool), constraint, is_own, as_listed=True)
    wanted = islice(jobs, None if limit < 0 else limit)  # for 0, nothing is read
    return [projected(job.ad, projection, ["ServerTime"]) for job in wanted]


def summary(pool: str, constraint: str, is_own: bool) -> dict[str, str]:
    session = session_of(pool)
    counts = {"": Counter(job.status for job in _in_queue(session, constraint, is_own, True))}
    counts["Allusers"], counts["My"] = Counter(), Counter()
    for user, of_user in queue_counts.by_user(session.view().state, with_workflows=True).items():
        tally = Counter[str]({**of_user})
        tally["running"] += tally.pop("suspended", 0)
        counts["Allusers"] += tally
        counts["My"] += tally if user == session.token.principal.name else Counter()
    ad = {"MyType": '"Summary"', "ServerTime": str(int(time.time()))}
    for prefix, tally in counts.items():
        ad[f"{prefix}Jobs"] = str(tally.total())
        ad |= {f"{prefix}{status.title()}": str(tally[status]) for status in _COUNTED}
    return ad


def history(
    pool: str, constraint: str, projection: Sequence[str], limit: int, since: str | None
) -> list[dict[str, str]]:
    session, selection = session_of(pool), selection_for(constraint)
    stop = selection_for(since) if since else None
    if not selection:
        return []
    jobs = _finished_since(session, selection, stop) if stop else session.history(selection)
    return [projected(job.ad, projection) for job in islice(jobs, None if limit < 0 else limit)]


def _finished_since(session: Session, selection: Selection, stop: Selection) -> Iterator[Job]:
    wanted, stops = selection.filter(), stop.filter()
    scanned, most = Selection(), None
    if selection.targets and stop.targets:
        scanned = Selection(selection.targets | stop.targets)
    elif selection.targets:  # any job may be the last, but the scan can end once all are found
        most = sum(1 for _ in session.history(selection))
    recent = takewhile(lambda job: not stops(job._cluster, job), session.history(scanned))
    return islice((job for job in recent if wanted(job._cluster, job)), most)


def retrieve(pool: str, constraint: str) -> None:
    session = session_of(pool)
    if selection := selection_for(constraint):
        outputs.collect(session, outputs.finished_jobs(session, selection))
