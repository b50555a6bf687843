"""Acting on jobs and editing them, with the counts that HTCondor reports."""

from collections import Counter
from collections.abc import Sequence

from lull.client.actions import JobsRequest
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull.htcondor2.engine.jobs import matching
from lull.htcondor2.engine.pool import session_of
from lull.submit import job_edits
from lull_events.model import requests
from lull_events.store import cluster_views
from lull_formats import classad

_WAITING_OR_RUNNING = ("idle", "running")
# Each action's request, the statuses to which it applies, and the one that it leads to.
_ACTIONS: dict[str, tuple[JobsRequest, Sequence[str], str | None]] = {
    "Hold": (requests.Hold, _WAITING_OR_RUNNING, "held"),
    "Release": (requests.Release, ("held",), None),
    "Remove": (requests.Remove, (*_WAITING_OR_RUNNING, "held", "completed"), "removed"),
    "RemoveX": (requests.Remove, ("removed",), None),
    "Vacate": (requests.Preempt, ("running",), None),
    "VacateFast": (requests.Preempt, ("running",), None),
}
_OUTCOMES = ("Error", "Success", "NotFound", "BadStatus", "AlreadyDone", "PermissionDenied")
_OVERTAKEN = ("not_found", "wrong_state")  # the jobs have changed since they were read


def act(
    pool: str, action: str, constraint: str, ids: Sequence[str] | None, reason: str
) -> dict[str, int]:
    """`ids` are given if each job is named singly. Only then does a wrong status count."""
    session = session_of(pool)
    request, applies_to, result = _ACTIONS[action]
    jobs, chosen, counts = list(matching(session, constraint)), [], Counter[str]()
    for job in jobs:
        if job.status == result:
            counts["AlreadyDone"] += 1
        elif job.status not in applies_to:
            counts["BadStatus"] += ids is not None
        elif _may_change(session, job):
            chosen.append(job.id)
        else:
            counts["PermissionDenied"] += 1
    counts["NotFound"] = len(set(ids)) - len(jobs) if ids else 0
    if chosen:
        try:
            counts["Success"] = session.demand(request(chosen, reason[:2000]))[0].jobs or 0
        except Refused as refusal:
            if refusal.problem not in _OVERTAKEN:
                raise
        if action == "RemoveX":  # a removed job goes by itself, once it has stopped
            counts["Success"] = len(chosen)
        counts["BadStatus"] += len(chosen) - counts["Success"]
    totals = session.read(cluster_views.totals)
    return {f"Total{outcome}": counts[outcome] for outcome in _OUTCOMES} | {
        "TotalJobAds": sum(totals.jobs.values()) if totals else 0,
        "TotalChangedAds": int(counts["Success"] > 0),
    }


def _may_change(session: Session, job: Job) -> bool:
    return session.token.principal.role == "admin" or job.owner == session.token.principal.name


def edit(pool: str, constraint: str, ids: Sequence[str] | None, name: str, text: str) -> int:
    session = session_of(pool)
    classad.parse_checked(text)
    changes = job_edits.Changes.of([(f"+{name.removeprefix('+')}", text)])
    chosen = ids or [job.id for job in matching(session, constraint) if _may_change(session, job)]
    if not chosen:
        raise Refused("no job in the queue matches.", "not_found")
    return job_edits.edit(session, Selection.of(chosen), changes)
