"""A workflow's nodes, also after it has ended."""

from collections.abc import Iterator

import msgspec

from lull.client.session import Refused, Session
from lull_events.model.node_status import NodePage, NodeStatus


def page(session: Session, workflow: int, **query: object) -> NodePage:
    from lull_events.store.web import WebRefused  # which is slow to import

    try:
        found = session.get("/api/nodes", {"workflow": workflow, **query})
    except WebRefused as refusal:
        raise Refused(str(refusal), "not_found") from None
    return msgspec.json.decode(found, type=NodePage)


def named(session: Session, workflow: int, name: str) -> NodeStatus:
    return page(session, workflow, name=name).nodes[0]


def every(session: Session, workflow: int) -> Iterator[NodeStatus]:
    """In the order of the DAG file, which unlike that of states holds from page to page."""
    start, total = 0, 1
    while start < total:
        found = page(session, workflow, start=start)
        yield from found.nodes
        start, total = start + len(found.nodes), found.total
