"""What a workflow, one of its nodes, or a job that runs after others is waiting for."""

from collections.abc import Iterator
from itertools import islice

from lull_events.records import JobRecord, PoolState
from lull_events.reports import Cause, Explanation
from lull_events.workflows import MARKS, Node, Phase
from lull_formats.errors import did_you_mean, excerpt
from lull_services.scheduler.checks import Refusal
from lull_services.scheduler.workflows import after
from lull_services.scheduler.workflows.admission import filesystem_of
from lull_services.scheduler.workflows.conductor import Conductor
from lull_services.scheduler.workflows.lanes import Lanes

_KINDS: list[list[Phase]] = [
    ["failed"],
    ["pre", "submit", "queued", "post"],
    ["ready", "ran", "waiting"],
]
_SHOWN = 5  # of each kind


def explain(
    state: PoolState, conductor: Conductor, cluster: int, job: JobRecord, node: str | None
) -> Explanation | None:
    """None for any other job."""
    if lanes := conductor.lanes.get(cluster):
        causes = list(_about_node(lanes, node) if node else _about_nodes(lanes))
        if conductor.homes.chores_of(cluster) and not lanes.workflow.home:
            files = filesystem_of(state.clusters[cluster].ads)
            causes.insert(0, Cause("files", f"it waits for a worker with the files of {files}"))
        if cluster in state.awaited:
            causes = _awaited(state, cluster)
        return Explanation(job.id, job.status, _summary(job), causes)
    if node:
        raise Refusal("invalid", f"job {job.id} is no workflow, and has no nodes.")
    if cluster in state.awaited and job.status == "idle":
        return Explanation(job.id, "idle", "is waiting for other jobs.", _awaited(state, cluster))
    return None


def _awaited(state: PoolState, cluster: int) -> list[Cause]:
    return [Cause("parent", f"it runs after {_some(after.pending(state, state.awaited[cluster]))}")]


def _summary(job: JobRecord) -> str:
    assert job.nodes
    progress = f"{job.nodes.done:,} of {job.nodes.total:,} nodes are done"
    if job.fate == "removed":
        return f"is a workflow that is being removed. {progress}. A second removal ends it at once."
    held = f" that is held: {job.reason}" * (job.fate == "held")
    return f"is a workflow{held}. {progress}."


def _about_node(lanes: Lanes, name: str) -> Iterator[Cause]:
    if name not in lanes.graph.names:
        advice = did_you_mean(name, lanes.graph.names[:5000])
        raise Refusal("not_found", f"the workflow has no node {excerpt(name)}. {advice}".strip())
    yield _cause(lanes, lanes.graph.names.index(name))


def _about_nodes(lanes: Lanes) -> Iterator[Cause]:
    marks = lanes.workflow.marks
    for phases in _KINDS:
        wanted = {MARKS[phase] for phase in phases}
        nodes = (index for index, mark in enumerate(marks) if mark in wanted)
        yield from (_cause(lanes, index) for index in islice(nodes, _SHOWN))
        if (more := sum(map(marks.count, wanted)) - _SHOWN) > 0:
            yield Cause("node", f"and {more:,} more like these")


def _cause(lanes: Lanes, index: int) -> Cause:
    graph, workflow = lanes.graph, lanes.workflow
    name, node = graph.names[index], workflow.nodes.get(index, Node())
    doing = {
        "done": "is done",
        "failed": f"has failed: {node.reason}",
        "pre": "runs its PRE script",
        "submit": "has its submit file read",
        "queued": f"is queued as cluster {node.cluster}",
        "post": "runs its POST script",
    }
    if text := doing.get(phase := workflow.phase(index)):
        return Cause("node", f"node {name} {text}{f' (retry {node.retry})' * bool(node.retry)}")
    parents = [p for p in dict.fromkeys(lanes.links.parents(index)) if workflow.phase(p) != "done"]
    if failed := [graph.names[p] for p in parents if workflow.phase(p) == "failed"]:
        return Cause("parent", f"node {name} will not run, since {_some(failed)} failed")
    if parents:
        return Cause("parent", f"node {name} waits for {_some([graph.names[p] for p in parents])}")
    if index == graph.final:
        return Cause("parent", f"node {name} is FINAL, and waits for all the others")
    limit = lanes.limit_on(lanes.lane_of(index, phase))
    return Cause("node", f"node {name} is ready{f', and held back by {limit}' * bool(limit)}")


def _some(names: list[str]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + f" and {more:,} more" * (more > 0)
