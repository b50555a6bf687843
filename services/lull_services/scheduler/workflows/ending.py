"""A workflow's result, once nothing of it runs or can start."""

from lull_events.workflows import MARKS, WITHDRAWN, WorkflowRecord

_NAMED = 3


def outcome(workflow: WorkflowRecord) -> tuple[int, str]:
    """The exit code, and why. As in DAGMan, a FINAL node has the last word."""
    final, stop = workflow.graph.final, workflow.stop
    failed = [index for index, node in workflow.nodes.items() if node.phase == "failed"]
    if stop and (final is None or stop.status == WITHDRAWN):
        return stop.exit_code, stop.reason
    if final is not None and final not in failed:
        return 0, stop.reason if stop else _failures(workflow, failed)
    if workflow.marks.count(MARKS["done"]) == len(workflow.marks):
        return 0, ""
    return 1, _failures(workflow, failed) or "its remaining nodes wait for each other"


def needs_rescue(workflow: WorkflowRecord) -> bool:
    """Also where a FINAL node makes a success of it."""
    if workflow.stop and workflow.stop.exit_code == 0 and workflow.graph.final is None:
        return False
    return bool(workflow.stop) or workflow.marks.count(MARKS["done"]) < len(workflow.marks)


def _failures(workflow: WorkflowRecord, failed: list[int]) -> str:
    told = [
        f"node {workflow.graph.names[index]} failed: {workflow.nodes[index].reason.rstrip('.')}"
        for index in failed[:_NAMED]
    ]
    return "; ".join(told + [f"{len(failed) - _NAMED:,} more failed"] * (len(failed) > _NAMED))
