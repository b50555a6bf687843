"""What a workflow, one of its nodes, or a job that runs after others is waiting for."""

from collections.abc import Iterator
from itertools import islice

from lull_events.model import agents
from lull_events.model.answers import Cause, Explanation
from lull_events.model.node_status import HELD_BACK, MOST_FAILURES_TOLD, Nodes, NodeState, the_rest
from lull_events.model.records import JobRecord, PoolState
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.workflows import dependencies
from lull_services.scheduler.workflows.admission import filesystem_of
from lull_services.scheduler.workflows.engine import WorkflowEngine
from lull_services.scheduler.workflows.ready_nodes import ReadyNodes

_SHOWN = 5
_GROUPS: dict[tuple[NodeState, ...], int] = {
    ("failed",): MOST_FAILURES_TOLD,
    ("stopped",): _SHOWN,
    ("held", "running"): _SHOWN,
    ("waiting", "never_run"): _SHOWN,
}


def explain(
    state: PoolState, engine: WorkflowEngine, cluster: int, job: JobRecord, node: str | None
) -> Explanation | None:
    """Explains a workflow, a node or a dependent job. None for any other job."""
    if ready_nodes := engine.ready_nodes.get(cluster):
        nodes = Nodes(cluster, ready_nodes.workflow, ready_nodes.links, state)
        if not node:
            causes = list(_about_nodes(cluster, ready_nodes, nodes))
        elif node in nodes.names:
            causes = [_cause(ready_nodes, nodes, nodes.names.index(node))]
        else:
            raise Refusal("not_found", nodes.no_such(node))
        if engine.homes.chores_of(cluster) and not ready_nodes.workflow.home:
            files = filesystem_of(state.clusters[cluster].ads)
            waits = f"it waits for a worker with the files of {files}"
            if agents.serves(files):
                waits = f"it waits for its user's agent on {files}, which starts when they log on"
            elif state.members.machines:
                waits += ", on its user's own machine or on one that its owner is not using"
            causes.insert(0, Cause("files", waits))
        if cluster in state.awaited:
            causes = _awaited(state, cluster)
        elif job.fate == "queued" and (limit := engine.universe.reason_for(cluster)):
            causes = [Cause("concurrency_limit", limit)]
        summary = _summary(job, engine.homes.can_write_rescue(cluster))
        return Explanation(job.id, job.status, summary, causes)
    if node:
        raise Refusal("invalid", f"job {job.id} is not a workflow, so it has no nodes.")
    if cluster in state.awaited and job.status == "idle":
        return Explanation(job.id, "idle", "is waiting for other jobs.", _awaited(state, cluster))
    return None


def _awaited(state: PoolState, cluster: int) -> list[Cause]:
    pending = dependencies.pending(state, state.awaited[cluster])
    return [Cause("parent", f"it runs after {_some(pending)}")]


def _summary(job: JobRecord, has_home: bool) -> str:
    assert job.nodes
    progress = f"{job.nodes.done:,} of {job.nodes.total:,} nodes are done"
    if job.nodes.total == 1:
        progress = f"Its only node is {'done' if job.nodes.done else 'not done'}"
    if job.fate == "removed":
        again = "ends it at once, with no rescue file"
        if has_home:
            again = "stops any FINAL node, and still writes the rescue file"
        return f"is a workflow that is being removed. {progress}. Another removal {again}."
    held = f" that is held: {job.reason}" * (job.fate == "held")
    return f"is a workflow{held}. {progress}."


def _about_nodes(number: int, ready_nodes: ReadyNodes, nodes: Nodes) -> Iterator[Cause]:
    for states, most in _GROUPS.items():
        yield from (_cause(ready_nodes, nodes, n) for n in islice(nodes.in_state(*states), most))
        if (more := sum(map(nodes.count, states)) - most) > 0:
            yield Cause("node", the_rest(number, more))


def _cause(ready_nodes: ReadyNodes, nodes: Nodes, index: int) -> Cause:
    text = f"node {nodes.names[index]} {nodes.summary(index)}"
    if nodes.waits_for_others(index):
        return Cause("parent", text)
    if nodes.state(index) != "waiting":
        return Cause("node", text)
    limit = ready_nodes.limit_on(ready_nodes.queue_of(index, nodes.workflow.phase(index)))
    return Cause("node", text + f"{HELD_BACK}{limit}" * bool(limit))


def _some(names: list[str]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + f" and {more:,} more" * (more > 0)
