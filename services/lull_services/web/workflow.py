"""The pages of a workflow: its graph, the lists of its nodes, and one node."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import Response

from lull_events.model import ids
from lull_events.model.answers import Explanation
from lull_events.model.node_status import HELD_BACK, STATES, NodeState, NodeStatus
from lull_services.web import nodes, pages, pool_snapshot, targets
from lull_services.web.calls import Call
from lull_services.web.drawing import Box, Drawing
from lull_services.web.jobs import Listed
from lull_services.web.nodes import Workflow

_ID = re.compile(r"([0-9]{1,12})\.0")
_TROUBLES: tuple[NodeState, ...] = ("failed", "held", "stopped")
WORDS: dict[NodeState, str] = {
    "failed": "failed",
    "held": "held",
    "stopped": "stopped",
    "running": "under way",
    "waiting": "waiting",
    "never_run": "never run",
    "done": "done",
}


class Shown(NamedTuple):
    box: Box
    state: NodeState
    note: str
    done: int
    address: str


class Picture(NamedTuple):
    number: int
    drawing: Drawing
    boxes: list[Shown]
    first: Shown | None  # the box that the graph opens at
    counts: dict[NodeState, int]
    troubled: list[NodeStatus]
    troubles: int
    words: dict[NodeState, str] = WORDS


def picture_of(call: Call, number: int) -> Picture | None:
    """None for a workflow whose facts retention deleted before it kept nodes."""
    if not (workflow := nodes.find(call, number, pool_snapshot.take(call).state)):
        return None
    drawing, counts = workflow.shape.drawing, _counts(workflow)
    boxes = [_shown(workflow, place, box) for place, box in enumerate(drawing.boxes)]
    begun = (shown for shown in boxes if shown.state in (*_TROUBLES, "running"))
    first = min(begun, key=lambda shown: STATES.index(shown.state), default=None)
    troubled = workflow.statuses([*islice(workflow.nodes.in_state(*_TROUBLES), pages.PER_PAGE)])
    troubles = sum(counts.get(state, 0) for state in _TROUBLES)
    return Picture(number, drawing, boxes, first, counts, troubled, troubles)


def beyond_the_picture(why: Explanation) -> Explanation:
    """Leaves out what the picture tells of single nodes, but not the limit that holds one back."""
    told = ("node ", "and ")
    causes = [c for c in why.causes if HELD_BACK in c.text or not c.text.startswith(told)]
    return replace(why, causes=causes)


def _counts(workflow: Workflow) -> dict[NodeState, int]:
    return {state: count for state in STATES if (count := workflow.nodes.count(state))}


def _shown(workflow: Workflow, place: int, box: Box) -> Shown:
    tally, path = workflow.nodes.tally(box.nodes), f"/jobs/{workflow.number}.0"
    state, done = next(iter(tally)), tally.get("done", 0)
    if len(box.nodes) == 1:
        query = urlencode({"name": workflow.nodes.names[box.nodes[0]]})
        return Shown(box, state, WORDS[state], done, f"{path}/node?{query}")
    counted = "done" if state in ("running", "waiting") else state
    note = f"{tally.get(counted, 0):,} of {len(box.nodes):,} {WORDS[counted]}"
    return Shown(box, state, note, done, f"{path}/nodes?box={place}")


def _named(call: Call) -> Workflow:
    if not (named := _ID.fullmatch(call.request.path_params["id"])):
        raise HTTPException(404, "A workflow's number looks like 12.0.\n")
    return nodes.require(call, int(named[1]), pool_snapshot.take(call).state)


def nodes_page(call: Call) -> Response:
    workflow, states, box = _named(call), nodes.chosen_states(call), None
    if (place := call.number("box")) is not None:
        if place >= len(boxes := workflow.shape.drawing.boxes):
            raise HTTPException(404, f"The graph of workflow {workflow.number} has no such box.\n")
        box = boxes[place]
    counts = workflow.nodes.tally(box.nodes) if box else _counts(workflow)
    found: Iterable[int] = workflow.nodes.in_state(*states)
    found = filter({*box.nodes}.__contains__, found) if box else found
    paging = pages.Paging.of(call, sum(counts.get(state, 0) for state in states))
    return pages.page(
        call,
        "nodes.html",
        number=workflow.number,
        box=box,
        counts=counts,
        chosen=call.choice("state", STATES),
        rows=workflow.statuses([*islice(found, paging.start, paging.stop)]),
        paging=paging,
        words=WORDS,
    )


class Neighbours(NamedTuple):
    shown: list[tuple[str, NodeState]]
    more: int


def node_page(call: Call) -> Response:
    workflow = _named(call)
    index = workflow.index_of(call.request.query_params.get("name", ""))
    links = workflow.shape.links
    children = (child for join in links.below[index] for child in links.joins[join][1])
    (node,) = workflow.statuses([index])
    # What a node printed before it had a job is in its workflow's output.
    printer = ids.split_id(node.tries[-1].job or f"{workflow.number}.0") if node.tries else None
    return pages.page(
        call,
        "node.html",
        number=workflow.number,
        node=node,
        job=Listed(*targets.find(call, *printer)) if printer else None,
        rules=workflow.shape.graph.rules_for(index),
        parents=_neighbours(workflow, links.parents(index)),
        children=_neighbours(workflow, children),
        words=WORDS,
    )


def _neighbours(workflow: Workflow, indexes: Iterable[int]) -> Neighbours:
    names, state = workflow.nodes.names, workflow.nodes.state
    ordered = sorted({*indexes}, key=lambda index: (STATES.index(state(index)), index))
    shown = [(names[index], state(index)) for index in ordered[: pages.PER_PAGE]]
    return Neighbours(shown, len(ordered) - len(shown))


ROUTES = {"/jobs/{id}/nodes": nodes_page, "/jobs/{id}/node": node_page, **nodes.ROUTES}
