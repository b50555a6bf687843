"""Reading the queue and the history."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from lull.client import batches, outputs
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Session
from lull.htcondor2.engine.constraints import selection_for
from lull.htcondor2.engine.pool import projected, session_of

_COUNTED = ("idle", "running", "held", "removed", "completed", "suspended")


def matching(session: Session, constraint: str, is_own: bool = False) -> Iterator[Job]:
    """The queued jobs, also those that `max_idle` holds back."""
    return _in_queue(session, constraint, is_own, as_listed=False)


def _in_queue(session: Session, constraint: str, is_own: bool, as_listed: bool) -> Iterator[Job]:
    if selection := selection_for(constraint):
        state = session.state_for(selection)
        for job in selection.in_queue(batches.materialized(state) if as_listed else state):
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
    for user, tally in batches.tallies_by_user(session.view().state).items():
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
    if stop and stop.targets and not next(_finished(session, stop), None):
        stop = None  # Snakemake names a cluster that never existed
    jobs = _finished_since(session, selection, stop) if stop else _finished(session, selection)
    return [projected(job.ad, projection) for job in islice(jobs, None if limit < 0 else limit)]


def _finished(session: Session, selection: Selection) -> Iterator[Job]:
    """The latest first. Each cluster that is named is fetched by itself, which is cheap."""
    by_cluster: dict[int, set[tuple[int, int | None]]] = {}
    for target in selection.targets:
        by_cluster.setdefault(target[0], set()).add(target)
    parts = [selection._replace(targets=frozenset(one)) for one in by_cluster.values()]
    each = map(session.history, parts or [selection])
    return heapq.merge(*each, key=lambda job: -job._record.changed_ms)


def _finished_since(session: Session, selection: Selection, stop: Selection) -> Iterator[Job]:
    wanted, stops = selection.filter(), stop.filter()
    recent = takewhile(lambda job: not stops(job._cluster, job), session.history(Selection()))
    most = sum(1 for _ in _finished(session, selection)) if selection.targets else None
    return islice((job for job in recent if wanted(job._cluster, job)), most)


def retrieve(pool: str, constraint: str) -> None:
    session = session_of(pool)
    if selection := selection_for(constraint):
        outputs.collect(session, outputs.finished_jobs(session, selection))
