"""What becomes of a node after each of its three parts, as in DAGMan.

The last part that runs decides: PRE script, jobs, POST script.
"""

from typing import NamedTuple

from msgspec.structs import replace

from lull_events.model import job_status
from lull_events.model.workflows import (
    NOT_SUBMITTED,
    PRE_FAILED,
    REMOVED,
    STATUS_ABORTED,
    Node,
    Stop,
)
from lull_formats.dag.graph import Graph, Rules


class Move(NamedTuple):
    to: Node
    abort: Stop | None = None


def in_words(result: int) -> str:
    if result == REMOVED:
        return "was removed"
    if result < 0:
        return f"was killed by {job_status.ending(None, -result)}"
    return f"exited with {result}"


def after_pre(graph: Graph, index: int, node: Node, result: int, trouble: str) -> Move:
    rules, node = graph.rules_for(index), replace(node, pre_result=result)
    if result == 0:
        return Move(replace(node, phase="ready"))
    if result == rules.pre_skip:
        return Move(Node("done"))
    reason = trouble or f"its PRE script {in_words(result)}"
    if graph.always_run_post and rules.post and result != rules.abort_on:
        return Move(replace(node, phase="ran", result=PRE_FAILED, reason=reason))
    return _decided(graph, index, node, result, reason)


def after_jobs(graph: Graph, index: int, node: Node) -> Move:
    if graph.rules_for(index).post:
        return Move(replace(node, phase="ran"))
    return _decided(graph, index, node, node.result, node.reason)


def not_submitted(graph: Graph, index: int, node: Node, trouble: str) -> Move:
    return after_jobs(graph, index, replace(node, cluster=0, result=NOT_SUBMITTED, reason=trouble))


def after_post(graph: Graph, index: int, node: Node, result: int, trouble: str) -> Move:
    reason = trouble or f"its POST script {in_words(result)}"
    reason += f", after: {node.reason}" * bool(node.reason)
    return _decided(graph, index, node, result, reason)


def stopped(node: Node) -> Node:
    reason = node.reason or "the workflow was stopped"
    return replace(node, phase="failed", result=node.result or REMOVED, reason=reason)


def _decided(graph: Graph, index: int, node: Node, result: int, reason: str) -> Move:
    rules = graph.rules_for(index)
    end = replace(node, phase="failed", result=result, reason=reason) if result else Node("done")
    if result == rules.abort_on and index != graph.final and not rules.service:
        why = f"node {graph.names[index]} gave {result}, which ABORT-DAG-ON names"
        return Move(end, Stop(STATUS_ABORTED, _exit_code(rules, result), why))
    if result and node.retry < rules.retries and result != rules.unless_exit:
        return Move(Node(retry=node.retry + 1, reason=reason))
    return Move(end)


def _exit_code(rules: Rules, result: int) -> int:
    return result % 256 if rules.abort_with is None else rules.abort_with
