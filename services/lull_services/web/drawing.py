"""Lays out a workflow's graph as rows of boxes. Many nodes with the same parents share a box."""

from typing import NamedTuple

from lull_formats.dag.graph import Graph, Links
from lull_services.web.labels import columns, labels_of

FAN = 4  # more nodes than this between the same boxes are folded
MOST_IN_A_ROW = 7
MOST_ROWS = 60  # beyond these, neighbouring rows share a box
LEAST_WIDTH, HEIGHT, GAP, DROP = 132, 46, 14, 28
_COLUMN, _PADDING = 7.5, 10  # the pixels of a label's letter, and those on each side of it
_NOTE_WIDTH = 104  # of a box for many nodes, without the digits of its two counts


class Box(NamedTuple):
    x: int
    y: int
    label: str
    title: str  # the label, with nothing left out
    nodes: list[int]

    @property
    def label_width(self) -> float:
        return columns(self.label) * _COLUMN


class Edge(NamedTuple):
    path: str
    skips_rows: bool  # and so passes behind boxes that it does not touch


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    box_width: int
    box_height: int = HEIGHT


def drawing_of(graph: Graph, links: Links) -> Drawing:
    """Lays out the graph, in linear time and with a bounded number of boxes."""
    rows = _rows(graph, links)
    box_of: dict[int, int] = {}
    groups: list[list[list[int]]] = []
    for row in rows:
        first = sum(map(len, groups))
        groups.append(_folded(row, links, box_of))
        for number, group in enumerate(groups[-1], first):
            box_of |= dict.fromkeys(group, number)
    widest, every = max(map(len, groups)), [group for row in groups for group in row]
    ends = [(graph.names[group[0]], graph.names[group[-1]]) for group in every]
    labels = labels_of(ends)
    width = max(
        LEAST_WIDTH,
        round(max(map(columns, labels)) * _COLUMN) + 2 * _PADDING,
        _NOTE_WIDTH + round(2 * len(f"{max(map(len, every)):,}") * _COLUMN) + _PADDING,
    )
    places = [
        ((widest - len(row) + 2 * column) * (width + GAP) // 2, level * (HEIGHT + DROP))
        for level, row in enumerate(groups)
        for column in range(len(row))
    ]
    boxes = [
        Box(*place, label, " to ".join(dict.fromkeys(names)), group)
        for place, label, names, group in zip(places, labels, ends, every, strict=True)
    ]
    sides = {
        (frozenset(box_of[n] for n in above), frozenset(box_of[n] for n in below))
        for above, below in graph.joins
    }
    pairs = {(a, b) for above, below in sides for a in above for b in below}
    downwards = [(boxes[a], boxes[b]) for a, b in sorted(pairs) if boxes[a].y < boxes[b].y]
    edges = [_edge(above, below, width) for above, below in downwards]
    height = len(rows) * (HEIGHT + DROP) - DROP
    return Drawing(widest * (width + GAP) - GAP, height, boxes, edges, width)


def _rows(graph: Graph, links: Links) -> list[list[int]]:
    depths = links.depths()
    step = max(depths.values(), default=0) // MOST_ROWS + 1
    rows: dict[int, list[int]] = {}
    for node in range(len(graph.names)):
        row = MOST_ROWS if node == graph.final else depths.get(node, 0) // step
        rows.setdefault(row, []).append(node)
    return [sorted(rows[row], key=lambda node: depths.get(node, 0)) for row in sorted(rows)]


def _folded(row: list[int], links: Links, box_of: dict[int, int]) -> list[list[int]]:
    """Groups a row's nodes by their parents' boxes in `box_of`, so that few lines cross."""
    sources: dict[int, frozenset[int]] = {}
    alike: dict[frozenset[int], list[int]] = {}
    for node in row:
        for join in links.above[node]:
            if join not in sources:
                sources[join] = frozenset(box_of.get(n, -1) for n in links.joins[join][0])
        above = frozenset[int]().union(*(sources[join] for join in links.above[node]))
        if -1 in above:  # the row is several levels in one
            return [row]
        alike.setdefault(above, []).append(node)
    groups: list[list[int]] = []
    for _, nodes in sorted(alike.items(), key=lambda item: sum(item[0]) / (len(item[0]) or 1)):
        groups += [nodes] if len(nodes) > FAN else [[node] for node in nodes]
    return groups if len(groups) <= MOST_IN_A_ROW else [row]


def _edge(above: Box, below: Box, width: int) -> Edge:
    x1, x2, y1, y2 = above.x + width // 2, below.x + width // 2, above.y + HEIGHT, below.y
    skips_rows = y2 - y1 > DROP
    aside, down = width * (skips_rows and x1 == x2), DROP // 2
    path = f"M{x1} {y1}C{x1 + aside} {y1 + down} {x2 + aside} {y2 - down} {x2} {y2}"
    return Edge(path, skips_rows)
