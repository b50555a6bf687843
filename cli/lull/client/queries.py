"""Asks the scheduler why jobs wait, and explains those that have ended."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice

import msgspec
from msgspec.structs import replace

from lull.client import nodes
from lull.client.records import Job
from lull.client.selection import Selection, with_frozen_as_running
from lull.client.session import Refused, Session
from lull_events.model import ids, job_groups, job_status, node_status, requests
from lull_events.model.answers import Cause, Explanation
from lull_events.model.job_advice import Advice, advice_for, for_held
from lull_events.model.job_targets import Jobs
from lull_events.model.node_status import NodeTry
from lull_events.model.records import PoolState
from lull_events.store.connection import PoolDown
from lull_formats.errors import printable

MOST_EXPLAINED = 20  # clusters and named jobs
_ANY = Selection()
_MOST_ASKED = 12  # kinds of one cluster's waiting jobs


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
    """Explains each job that is named singly, and each cluster's jobs by their causes."""
    state = session.state_for(selection)
    parts = list(islice(_parts(state, selection), MOST_EXPLAINED + 1))
    if parts[MOST_EXPLAINED:]:
        session.notify("there are more jobs than are explained here. Name them to see them.")
    found = []
    for number, jobs in parts[:MOST_EXPLAINED]:
        found += _explain_cluster(session, state, number, jobs)
        have_left = ids.size(state.procs[number]) < state.clusters[number].ads.count
        if have_left and (number, None) in selection.targets:
            try:
                found += _what_went_wrong(session, number, selection)
            except PoolDown as error:
                session.notify(f"the ended jobs of cluster {number} are left out: {error}")
    return found + _explain_finished(session, state, selection, found)


def _parts(state: PoolState, selection: Selection) -> Iterator[tuple[int, Jobs]]:
    """Yields each job that is named singly, and the others by cluster."""
    whole = selection.whole_clusters(state)
    chosen = groupby(selection.in_queue(state, leave_out=whole), lambda job: job.cluster)
    partly = {number: [(job._record, 1) for job in jobs] for number, jobs in chosen}
    if selection.frozen_as_running:
        state = with_frozen_as_running(state)
    for number in sorted({*whole, *partly}):
        named = sorted(p for c, p in selection.targets if c == number and p is not None)
        if number in whole:
            singly = list(state.groups_of(number, [(proc, proc + 1) for proc in named]))
            rest = ids.without(state.procs[number], ids.ranges_of(named))
            others = list(state.groups_of(number, rest))
        else:
            singly = [one for one in partly[number] if (number, one[0].proc) in selection.targets]
            others = [
                one for one in partly[number] if (number, one[0].proc) not in selection.targets
            ]
        yield from ((number, jobs) for jobs in (*([one] for one in singly), others) if jobs)


def _what_went_wrong(session: Session, number: int, selection: Selection) -> list[Explanation]:
    if selection.constraint:
        return []
    answer = session.get("/api/ended", {"cluster": number})
    return msgspec.json.decode(answer, type=list[Explanation])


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
    ended, missing = dict[str, Explanation](), []
    for cluster, proc in left[:MOST_EXPLAINED]:
        causes = _what_went_wrong(session, cluster, selection) if proc is None else []
        if causes:
            ended |= {f"{one.job} and its like": one for one in causes}
        elif job := _last_finished(session, (cluster, proc), selection):
            ended[job.id] = _ended(session, job)
        else:
            missing.append((cluster, proc))
    for cluster, proc in missing:
        if (found or ended) and not selection.constraint:  # otherwise the caller reports it
            name = cluster if proc is None else f"{cluster}.{proc}"
            session.notify(f"there is no job {name} in the queue or the history.")
    return list(ended.values())


def _last_finished(
    session: Session, target: tuple[int, int | None], within: Selection = _ANY
) -> Job | None:
    return next(session.history(Selection(frozenset({target}), constraint=within.constraint)), None)


def _explain_cluster(
    session: Session, state: PoolState, number: int, jobs: Jobs
) -> list[Explanation]:
    """Jobs with the same answer are shown as one."""
    cluster = state.clusters[number]

    def ask(proc: int) -> Explanation | None:
        try:
            return session.report(requests.Why(ids.job_id(number, proc)), Explanation)
        except Refused as refusal:
            if refusal.problem != "not_found":
                raise
            return None  # it has ended meanwhile

    groups: dict[tuple[str, int], Jobs] = {}
    for job, count in jobs:
        kind = job_status.state_of(cluster, job), job_groups.cause_key(job)
        groups.setdefault(kind, []).append((job, count))
    waits = job_groups.why_they_wait(cluster, groups.pop(("idle", 0), []), ask, _MOST_ASKED)
    held = [one for one in state.groups_of(number) if one[0].fate == "held"]
    sized = [(sum(count for _, count in group), group) for group in groups.values()]
    sized.sort(key=lambda one: -one[0])
    found = []
    for size, group in sized[: job_groups.MOST_CAUSES]:
        if answer := ask((first := group[0][0]).proc):
            if size > 1 and answer.status == first.status == "held":
                answer = replace(answer, advice=for_held(cluster, group, held))
            found.append(replace(answer, stands_for=size))
    if found:
        rarer = sum(size for size, _ in sized[job_groups.MOST_CAUSES :])
        found[-1] = replace(found[-1], not_shown=rarer)
    return found + waits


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
    return replace(found, summary=summary, causes=causes, advice=[printed, *found.advice])


def as_text(explanation: Explanation) -> str:
    lines = [f"Job {explanation.job} {explanation.summary}"]
    lines += (f"  - {cause.text}" for cause in explanation.causes)
    if explanation.estimate:
        lines.append(f"  {explanation.estimate}")
    if others := explanation.stands_for - 1:
        lines.append(f"  The same holds for {others:,} more job{'s' * (others > 1)} like it.")
    lines += (f"  {advice}" for advice in explanation.advice)
    if explanation.not_shown:
        lines.append(f"  {explanation.not_shown:,} more in its cluster may have other reasons.")
    return "\n".join(map(printable, lines))
