"""A workflow's nodes, read from their view for the pages and for the commands."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from lull_events.model import keys
from lull_events.model.node_status import STATES, NodePage, Nodes, NodeState, NodeStatus
from lull_events.model.records import PoolState
from lull_events.store import views
from lull_formats.dag.graph import Graph, Links
from lull_services.projections import workflows
from lull_services.storage.sqlite import reading
from lull_services.web import pool_snapshot
from lull_services.web.calls import Call, as_json
from lull_services.web.drawing import Drawing, drawing_of

_MOST_AT_ONCE = 10_000


class Shape:
    """What never changes about a workflow, and takes long to work out for a large one."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.links = graph, Links.of(graph)

    @cached_property
    def drawing(self) -> Drawing:
        return drawing_of(self.graph, self.links)


@lru_cache(maxsize=4)
def _shape(view: Path, number: int, began_ms: int) -> Shape:
    """`began_ms` is in the key since a restored pool may give a number out again."""
    with reading(view) as database:
        return Shape(workflows.read_graph(database, number))


class Workflow:
    def __init__(self, view: Path, number: int, run: workflows.Run, pool: PoolState) -> None:
        self.number, self.run, self._view = number, run, view
        self.shape = _shape(view, number, run.began_ms)
        with reading(view) as database:
            record = workflows.read_record(database, number, self.shape.graph, run)
        self.nodes = Nodes(number, record, self.shape.links, pool, run.is_over)

    def index_of(self, name: str) -> int:
        if name not in self.nodes.names:
            raise HTTPException(404, f"{self.nodes.no_such(name)}\n")
        return self.nodes.names.index(name)

    def statuses(self, indexes: Sequence[int]) -> list[NodeStatus]:
        with reading(self._view) as database:
            self.nodes.workflow.nodes |= workflows.read_nodes(database, self.number, indexes)
            tries = workflows.read_tries(database, self.number, indexes)
        return [self.nodes.status(index, tries[index]) for index in indexes]


def find(call: Call, number: int, pool: PoolState) -> Workflow | None:
    views.catch_up(call.connection, keys.WORKFLOWS_VIEW)
    with reading(view := call.site.folder.workflows) as database:
        run = workflows.read_run(database, number)
    return Workflow(view, number, run, pool) if run else None


def require(call: Call, number: int, pool: PoolState) -> Workflow:
    if not (workflow := find(call, number, pool)):
        cause = "It is not a workflow, or it ended before the oldest part of the log that is kept"
        raise HTTPException(404, f"No nodes are known of job {number}. {cause}.\n")
    return workflow


def chosen_states(call: Call) -> tuple[NodeState, ...]:
    chosen = call.choice("state", STATES)
    return tuple(state for state in STATES if chosen in ("", state))


def listed(call: Call) -> Response:
    """One node by its name, those in one state, or all in the order of the DAG file."""
    workflow = require(call, call.number("workflow") or 0, pool_snapshot.take(call).state)
    found: Sequence[int] = range(len(workflow.nodes.names))
    if (name := call.request.query_params.get("name")) is not None:
        found = [workflow.index_of(name)]
    elif call.choice("state", STATES):
        found = list(workflow.nodes.in_state(*chosen_states(call)))
    start, limit = call.number("start") or 0, call.number("limit") or _MOST_AT_ONCE
    statuses = workflow.statuses(found[start : start + min(limit, _MOST_AT_ONCE)])
    return as_json(NodePage(statuses, len(found)))


ROUTES = {"/api/nodes": listed}
