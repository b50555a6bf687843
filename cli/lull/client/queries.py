"""Asks the scheduler why jobs wait, and explains those that have ended."""

import msgspec
from msgspec.structs import replace

from lull.client.records import Job, parsed_ad
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull_events.model import job_status, keys, requests
from lull_events.model.answers import Cause, Explanation
from lull_events.model.job_advice import advice_for
from lull_events.model.records import PoolState
from lull_events.model.workflows import PHASES
from lull_formats import classad, policy, start_times
from lull_formats.dag.graph import Graph
from lull_formats.errors import did_you_mean, excerpt, printable

MOST_EXPLAINED = 20  # clusters and named jobs
_ANY = Selection()
_MOST_ASKED, _MOST_SHOWN = 12, 5  # of one cluster
_MATCH_ATTRIBUTES = (*policy.JOB_ROOTS, "requestdisk", "concurrencylimits", "acctgroup", "pinflags")


def about_node(session: Session, workflow: int, node: str) -> Explanation:
    try:
        return session.report(requests.Why(f"{workflow}.0", node), Explanation)
    except Refused as refusal:
        job = _last_finished(session, (workflow, 0)) if refusal.problem == "not_found" else None
        if not job:
            raise
    if not job._record.nodes:
        raise Refused(f"job {job.id} is not a workflow, so it has no nodes.", "invalid")
    return replace(_ended(job), causes=[Cause("node", _ended_node(session, workflow, node))])


def _ended_node(session: Session, workflow: int, node: str) -> str:
    kept = [("GET", keys.graph(workflow)), ("GET", keys.marks(workflow))]
    graph, marks = (session.connection.call(*command) for command in kept)
    logs = f"'lull logs {workflow}'"
    if not (graph and marks):
        return f"a workflow's nodes are kept for only a day. See {logs} for those that failed"
    names = msgspec.json.decode(graph, type=Graph).names
    if node not in names:
        advice = did_you_mean(node, names[:5000])
        raise Refused(f"the workflow has no node {excerpt(node)}. {advice}".strip(), "not_found")
    endings = {"done": "is done", "failed": f"has failed. See {logs}"}
    return f"node {node} {endings.get(PHASES[marks[names.index(node)]], 'did not get its turn')}"


def explanations(session: Session, selection: Selection) -> list[Explanation]:
    """Explains each job that is named singly, and a few differing jobs of each cluster."""
    state = session.state_for(selection)
    clusters: dict[object, list[Job]] = {}
    for job in selection.in_queue(state):
        key = job.id if (job.cluster, job.proc) in selection.targets else job.cluster
        if key not in clusters and len(clusters) == MOST_EXPLAINED:
            session.notify("there are more jobs than are explained here. Name them to see them.")
            break
        clusters.setdefault(key, []).append(job)
    found = [one for jobs in clusters.values() for one in _explain_cluster(session, state, jobs)]
    return found + _explain_finished(session, state, selection, found)


def _explain_finished(
    session: Session, state: PoolState, selection: Selection, found: list[Explanation]
) -> list[Explanation]:
    left = [
        (cluster, proc)
        for cluster, proc in sorted(selection.targets, key=lambda one: (one[0], one[1] or 0))
        if cluster not in state.clusters or (proc is not None and not state.job(cluster, proc))
    ]
    if len(left) > MOST_EXPLAINED:
        session.notify(f"of the jobs that have ended, only {MOST_EXPLAINED} are explained here.")
    jobs = {target: _last_finished(session, target, selection) for target in left[:MOST_EXPLAINED]}
    ended = {job.id: _ended(job) for job in jobs.values() if job}
    for cluster, proc in (target for target, job in jobs.items() if not job):
        if (found or ended) and not selection.constraint:  # otherwise the caller reports it
            name = cluster if proc is None else f"{cluster}.{proc}"
            session.notify(f"there is no job {name} in the queue or the history.")
    return list(ended.values())


def _last_finished(
    session: Session, target: tuple[int, int | None], within: Selection = _ANY
) -> Job | None:
    return next(session.history(Selection(frozenset({target}), constraint=within.constraint)), None)


def _explain_cluster(session: Session, state: PoolState, jobs: list[Job]) -> list[Explanation]:
    """Explains a cluster's differing jobs. Jobs with the same answer are shown as one."""
    cluster = state.clusters[jobs[0].cluster]
    read = classad.attributes_read(
        {*_MATCH_ATTRIBUTES, *map(str.lower, start_times.ATTRIBUTES), "niceuser"},
        parsed_ad(jobs[0]),
    )
    deciding = [name for name in cluster.ads.varying() if name.lower() in read]
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        key: object = job.reason
        if job.status == "idle":
            own = (cluster.ads.cell(name, job.proc) for name in deciding)
            key = job.proc if "procid" in read else tuple(own)
        groups.setdefault((job.status, key), []).append(job)
    asked = list(groups.values())
    asked[_MOST_ASKED - 1 : -1] = []  # the last one stays: a sweep often ends in its largest job
    answers: dict[object, Explanation] = {}
    for group in asked:
        try:
            answer = session.report(requests.Why(group[0].id), Explanation)
        except Refused as refusal:
            if refusal.problem != "not_found":
                raise
            continue  # it has ended meanwhile
        summary = (answer.summary, *(c.text for c in answer.causes if c.code != "own_jobs"))
        first = answers.get(summary) or replace(answer, stands_for=0)
        answers[summary] = replace(first, stands_for=first.stands_for + len(group))
    shown = list(answers.values())
    shown[_MOST_SHOWN - 1 : -1] = []
    if shown:
        shown[-1] = replace(shown[-1], not_shown=len(jobs) - sum(one.stands_for for one in shown))
    return shown


def _ended(job: Job) -> Explanation:
    cluster, record = job._cluster, job._record
    summary, advice = job_status.summary(cluster, record), advice_for(cluster, record)
    return Explanation(job.id, record.status, summary, advice=advice)


def as_text(explanation: Explanation) -> str:
    lines = [f"Job {explanation.job} {explanation.summary}"]
    lines += (f"  - {cause.text}" for cause in explanation.causes)
    if explanation.estimate:
        lines.append(f"  {explanation.estimate}")
    lines += (f"  {advice}" for advice in explanation.advice)
    if others := explanation.stands_for - 1:
        lines.append(f"  The same holds for {others:,} more job{'s' * (others > 1)} like it.")
    if explanation.not_shown:
        lines.append(f"  {explanation.not_shown:,} more in its cluster may have other reasons.")
    return "\n".join(map(printable, lines))
