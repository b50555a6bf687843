"""A workflow's result, once nothing of it runs or can start."""

from lull_events.model.workflows import MARKS, STATUS_REMOVED, WorkflowRecord
from lull_formats.dag.graph import services_of

_NAMED = 3


def outcome(workflow: WorkflowRecord, notes: str) -> tuple[int, str]:
    """The workflow's exit code and its reason. As in DAGMan, a FINAL node decides.

    `notes` is the file in which the workflow's home lists the failures.
    """
    final, stop = workflow.graph.final, workflow.stop
    failed = [index for index, node in workflow.nodes.items() if node.phase == "failed"]
    if stop and (final is None or stop.status == STATUS_REMOVED):
        return stop.exit_code, stop.reason
    if final is not None and final not in failed:
        return 0, stop.reason if stop else _failures(workflow, failed, notes)
    if _is_complete(workflow):
        return 0, _failures(workflow, failed, notes)  # of services
    return 1, _failures(workflow, failed, notes) or "its remaining nodes wait for each other"


def needs_rescue(workflow: WorkflowRecord) -> bool:
    """Whether a rescue file is due, as it is even when a FINAL node turns failure into success."""
    if workflow.stop and workflow.stop.exit_code == 0 and workflow.graph.final is None:
        return False
    return bool(workflow.stop) or not _is_complete(workflow)


def _is_complete(workflow: WorkflowRecord) -> bool:
    """Whether every node is done, but for services, whose results do not count."""
    excused = sum(workflow.phase(index) != "done" for index in services_of(workflow.graph))
    return workflow.marks.count(MARKS["done"]) + excused == len(workflow.marks)


def loss(workflow: WorkflowRecord) -> str:
    """What is lost if the workflow ends without a rescue file."""
    final = workflow.graph.final
    done = workflow.marks.count(MARKS["done"]) - len(set(workflow.graph.done))
    done -= final is not None and workflow.phase(final) == "done"
    done -= sum(workflow.phase(index) == "done" for index in services_of(workflow.graph))
    lost = f"the {done:,} node(s) done in this run will run again"
    return f"no home wrote its rescue file, so {lost}" * (done > 0)


def _failures(workflow: WorkflowRecord, failed: list[int], notes: str) -> str:
    named = [
        f"node {workflow.graph.names[index]} failed: {workflow.nodes[index].reason.rstrip('.')}"
        for index in failed[:_NAMED]
    ]
    more = len(failed) - _NAMED
    return "; ".join(named + [f"{more:,} more failed (see {notes})"] * (more > 0))
