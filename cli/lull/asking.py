"""Questions to the scheduler: why a job waits, and who has what share."""

from collections.abc import Iterator

from msgspec.structs import replace

from lull.records import Job, parsed_ad
from lull.selection import Selection
from lull.session import Refused, Session
from lull_events import requests
from lull_events.records import PoolState
from lull_events.reports import Explanation, ShareReport
from lull_formats import classad, policy
from lull_formats.errors import printable

MOST_EXPLAINED = 20  # clusters and named jobs
_MOST_ASKED, _MOST_SHOWN = 12, 5  # of one cluster
_DECIDING = (*policy.JOB_ROOTS, "requestdisk", "concurrencylimits", "acctgroup", "pinflags")


def why(session: Session, job: str, node: str | None = None) -> Explanation:
    report = session.demand(requests.Why(job, node))[0].report
    assert isinstance(report, Explanation)
    return report


def explanations(session: Session, selection: Selection) -> list[Explanation]:
    """Each job that is named by itself, and of each other cluster a few that are unlike."""
    state = session.view().state
    clusters: dict[object, list[Job]] = {}
    for job in selection.in_queue(state):
        key = job.id if (job.cluster, job.proc) in selection.targets else job.cluster
        if key not in clusters and len(clusters) == MOST_EXPLAINED:
            session.notify("there are more jobs than are explained here. Name them to see them.")
            break
        clusters.setdefault(key, []).append(job)
    found = [one for jobs in clusters.values() for one in _unlike(session, state, jobs)]
    return found or list(_from_history(session, selection))


def _unlike(session: Session, state: PoolState, jobs: list[Job]) -> list[Explanation]:
    """Of jobs of one cluster. Those that differ, but get the same answer, are shown as one."""
    cluster = state.clusters[jobs[0].cluster]
    read = classad.attributes_read(_DECIDING, parsed_ad(jobs[0]))
    telling = [name for name in cluster.ads.varying() if name.lower() in read]
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        likeness: object = job.reason
        if job.status == "idle":
            own = (cluster.ads.cell(name, job.proc) for name in telling)
            likeness = job.proc if "procid" in read else tuple(own)
        groups.setdefault((job.status, likeness), []).append(job)
    asked = list(groups.values())
    asked[_MOST_ASKED - 1 : -1] = []  # the last one stays: a sweep often ends in its largest job
    answers: dict[object, Explanation] = {}
    for group in asked:
        try:
            answer = why(session, group[0].id)
        except Refused as refusal:
            if refusal.problem != "not_found":
                raise
            continue  # it has ended meanwhile
        gist = (answer.summary, *(c.text for c in answer.causes if c.code != "own_jobs"))
        first = answers.get(gist) or replace(answer, stands_for=0)
        answers[gist] = replace(first, stands_for=first.stands_for + len(group))
    shown = list(answers.values())
    shown[_MOST_SHOWN - 1 : -1] = []
    if shown:
        shown[-1] = replace(shown[-1], not_shown=len(jobs) - sum(one.stands_for for one in shown))
    return shown


def _from_history(session: Session, selection: Selection) -> Iterator[Explanation]:
    job = next(session.history(selection), None) if selection.targets else None
    if job and job.status == "removed":
        yield Explanation(job.id, "removed", f"was removed: {job.reason}")
    elif job and job._record.nodes:
        why = f": {job.reason}" if job.reason else ""
        summary = f"is a workflow that has ended with exit code {job.exit_code}{why}."
        yield Explanation(job.id, "completed", summary)
    elif job:
        outcome = f"signal {job.signal}" if job.signal else f"exit code {job.exit_code}"
        yield Explanation(job.id, "completed", f"has completed on {job.machine}, with {outcome}.")


def in_lines(explanation: Explanation) -> str:
    lines = [f"Job {explanation.job} {explanation.summary}"]
    lines += (f"  - {cause.text}" for cause in explanation.causes)
    if explanation.status == "held":
        job = explanation.job
        lines.append(f"  Mend the cause ('lull edit {job} ...'), then run 'lull release {job}'.")
    if others := explanation.stands_for - 1:
        lines.append(f"  It stands for {others:,} more job{'s' * (others > 1)} like it.")
    if explanation.not_shown:
        lines.append(f"  {explanation.not_shown:,} more in its cluster may have other reasons.")
    return "\n".join(map(printable, lines))


def shares(session: Session) -> ShareReport:
    report = session.demand(requests.ShowShares())[0].report
    assert isinstance(report, ShareReport)
    return report
