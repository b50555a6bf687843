"""Asks the scheduler why jobs wait, and explains those that have ended."""

import shlex
from contextlib import suppress

from msgspec.structs import replace

from lull.client import nodes
from lull.client.records import Job, parsed_ad
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull_events.model import job_status, node_status, requests
from lull_events.model.answers import Cause, Explanation
from lull_events.model.job_advice import Advice, advice_for
from lull_events.model.node_status import NodeTry
from lull_events.model.records import PoolState
from lull_formats import classad, policy, start_times
from lull_formats.errors import printable

MOST_EXPLAINED = 20  # clusters and named jobs
_ANY = Selection()
_MOST_ASKED, _MOST_SHOWN = 12, 5  # of one cluster
_MATCH_ATTRIBUTES = (*policy.JOB_ROOTS, "requestdisk", "concurrencylimits", "acctgroup", "pinflags")


def about_node(session: Session, workflow: int, name: str) -> Explanation:
    """The node, with each of its tries. Only the scheduler knows of a limit that holds it back."""
    found = _about_workflow(session, workflow, name)
    node = nodes.named(session, workflow, name)
    causes = found.causes or [Cause("node", str(node))]
    if len(node.tries) > 1 or any(one.job for one in node.tries):
        causes = [*causes, *(Cause("node", _try_in_words(one)) for one in node.tries)]
    option = shlex.quote(f"--node={name}")
    printed = Advice("See what it printed", f"lull logs --both {workflow} {option}")
    advice = [printed] if node.state == "failed" else found.advice
    return replace(found, causes=causes, advice=advice)


def about_all_nodes(session: Session, workflow: int) -> Explanation:
    found = _about_workflow(session, workflow, None)
    every = sorted(nodes.every(session, workflow), key=lambda n: node_status.STATES.index(n.state))
    return replace(found, causes=[Cause("node", str(node)) for node in every])


def _about_workflow(session: Session, workflow: int, node: str | None) -> Explanation:
    try:
        return session.report(requests.Why(f"{workflow}.0", node), Explanation)
    except Refused as refusal:
        job = _last_finished(session, (workflow, 0)) if refusal.problem == "not_found" else None
        if not job:
            raise
    if not job._record.nodes:
        raise Refused(f"job {job.id} is not a workflow, so it has no nodes.", "invalid")
    return replace(_ended(session, job), causes=[])


def _try_in_words(one: NodeTry) -> str:
    jobs = f", as cluster {one.cluster}" * bool(one.cluster)
    outcome = {"running": "is under way", "stopped": "was stopped", "done": "succeeded"}
    cause = f": {one.cause}" * bool(one.cause)
    return f"try {one.number}{jobs}{',' * bool(jobs)} {outcome.get(one.state, 'failed')}{cause}"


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
    ended = {job.id: _ended(session, job) for job in jobs.values() if job}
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


def _ended(session: Session, job: Job) -> Explanation:
    cluster, record = job._cluster, job._record
    summary, advice = job_status.summary(cluster, record), advice_for(cluster, record)
    found = Explanation(job.id, record.status, summary, advice=advice)
    if record.nodes and record.nodes.done < record.nodes.total:
        with suppress(Refused):  # retention may have deleted its nodes
            return _with_failed_nodes(session, job, found)
    return found


def _with_failed_nodes(session: Session, job: Job, found: Explanation) -> Explanation:
    failed = nodes.page(session, job.cluster, state="failed", limit=node_status.MOST_FAILURES_TOLD)
    if not failed.total:
        return found
    texts = [str(node) for node in failed.nodes]
    if more := failed.total - len(texts):
        texts.append(node_status.the_rest(job.cluster, more))
    printed = Advice("See what the failed nodes printed", f"lull logs {job.cluster}")
    causes = [Cause("node", text) for text in texts]
    summary = job_status.summary(job._cluster, node_status.in_brief(job._record), in_full=True)
    return replace(found, summary=summary, causes=causes, advice=[*found.advice, printed])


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
