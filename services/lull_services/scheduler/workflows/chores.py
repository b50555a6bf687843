"""Builds the chores that a workflow's home carries out: scripts, submissions, rescue files."""

from itertools import islice
from typing import Literal, cast

import msgspec

from lull_events.model.records import ClusterRecord
from lull_events.model.workflows import STATUS_NODES_FAILED, STATUS_OK, Chore, Node
from lull_formats.dag.recipes import Recipe, rescue_text
from lull_formats.table import Table
from lull_services.scheduler.workflows import ending
from lull_services.scheduler.workflows.admission import DESCRIPTION, ENVIRONMENT, RECIPE
from lull_services.scheduler.workflows.ready_nodes import ReadyNodes

_PARENTS_NAMED = 100
_FAILURES_NOTED = 10_000


def id_of(workflow: int, index: int, node: Node) -> str:
    return f"{workflow}.{index}.{node.retry}.{node.phase}"


def notes_of(cluster: ClusterRecord) -> str:
    return cluster.string("Out", 0)


def rescue_id(workflow: int) -> str:
    """The id of the last chore: writing a rescue file, or retiring old ones after a success."""
    return f"{workflow}.rescue"


def place_of(chore: str) -> tuple[int, int | None]:
    """The workflow and the node that a chore is for."""
    workflow, node = chore.split(".")[:2]
    return int(workflow), int(node) if node.isdigit() else None


def parents_of(ready_nodes: ReadyNodes, index: int) -> str:
    parents = dict.fromkeys(islice(ready_nodes.links.parents(index), _PARENTS_NAMED))
    return ",".join(ready_nodes.graph.names[parent] for parent in parents)


def chore(name: str, cluster: ClusterRecord, ready_nodes: ReadyNodes, kept: Table) -> Chore:
    graph, index, ad = ready_nodes.graph, place_of(name)[1], cluster.ads.row(0)
    if index is None and not ending.needs_rescue(ready_nodes.workflow):
        return Chore(name, cluster.id, "retire", ad, cluster.owner, {})
    if index is None:
        stopped = {*ready_nodes.workflow.stopped}
        nodes = (pair for pair in ready_nodes.workflow.nodes.items() if pair[0] not in stopped)
        failed = ((graph.names[i], node.reason) for i, node in nodes if node.phase == "failed")
        text, noted = _rescue(ready_nodes), dict(islice(failed, _FAILURES_NOTED))
        return Chore(name, cluster.id, "rescue", ad, cluster.owner, {}, text=text, failures=noted)
    node, stop = ready_nodes.active[index], ready_nodes.workflow.stop
    macros = {
        "JOB": graph.names[index],
        "NODE": graph.names[index],
        "RETRY": node.retry,
        "MAX_RETRIES": graph.rules_for(index).retries,
        "DAGID": cluster.id,
        "DAG_STATUS": stop.status
        if stop
        else STATUS_NODES_FAILED
        if ready_nodes.failed
        else STATUS_OK,
        "FAILED_COUNT": ready_nodes.failed,
        "NODE_COUNT": len(graph.names),
    }
    if node.phase == "submit":
        macros["CLUSTERID"], macros["PRIORITY"] = node.cluster, graph.rules_for(index).priority
        macros["DAG_PARENT_NAMES"] = parents_of(ready_nodes, index)
    if node.phase == "post":
        macros["RETURN"], macros["PRE_SCRIPT_RETURN"] = node.result, node.pre_result
        macros["CLUSTERID"], macros["JOB_COUNT"] = node.cluster or -1, node.jobs
        macros["JOBID"] = f"{node.cluster or -1}.{node.jobs - 1}"
    recipe = kept.cell(RECIPE, index) or ""
    return Chore(
        name,
        cluster.id,
        cast(Literal["pre", "submit", "post"], node.phase),
        ad,
        cluster.owner,
        msgspec.json.decode(kept.common.get(ENVIRONMENT, "{}"), type=dict[str, str]),
        recipe,
        kept.common.get(DESCRIPTION + _file_in(recipe)),
        {macro: str(value) for macro, value in macros.items()},
    )


def _file_in(recipe: str) -> str:
    try:
        return msgspec.json.decode(recipe, type=Recipe).file
    except (msgspec.MsgspecError, RecursionError):
        return ""  # the home says what is wrong with it


def _rescue(ready_nodes: ReadyNodes) -> str:
    """The rescue file's text. The FINAL node and services are left out: they run every time."""
    names, phase = ready_nodes.graph.names, ready_nodes.workflow.phase
    always = {ready_nodes.graph.final, *ready_nodes.services}
    done = [n for i, n in enumerate(names) if phase(i) == "done" and i not in always]
    failed = [names[index] for index in ready_nodes.workflow.nodes if phase(index) == "failed"]
    return rescue_text(len(names), done, failed)
