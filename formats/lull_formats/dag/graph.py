"""A workflow's shape, with its nodes as numbers. The log holds it, so this is a stored format."""

from collections.abc import Iterator
from typing import Annotated, Self

from msgspec import Meta, Struct

MAX_NODES = 200_000
MAX_LINKS = 2_000_000  # nodes named in all the joins together
MAX_NAME_CHARACTERS = 500

Index = Annotated[int, Meta(ge=0, le=2**31)]
Number = Annotated[int, Meta(ge=-(2**31), le=2**31)]
# Each of the children waits for each of the parents. It costs their sum, not their product.
Join = tuple[list[Index], list[Index]]


class Rules(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the scheduler has to know of a node."""

    pre: bool = False  # it has such a script
    post: bool = False
    noop: bool = False
    pre_skip: Number | None = None
    retries: Index = 0
    unless_exit: Number | None = None
    abort_on: Number | None = None
    abort_with: Annotated[int, Meta(ge=0, le=255)] | None = None
    priority: Number = 0
    category: str = ""
    service: bool = False  # it runs beside the others until they are over, and has no say


class Limits(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Limits on how many nodes run at once. 0 is no limit."""

    jobs: Index = 0
    idle: Index = 1000
    pre: Index = 20
    post: Index = 20


class Graph(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    names: Annotated[list[str], Meta(max_length=MAX_NODES)]
    rules: list[Rules]  # the distinct ones
    rules_of: list[Index]
    joins: list[Join] = []
    done: list[Index] = []
    final: Index | None = None
    categories: dict[str, Index] = {}  # MAXJOBS
    limits: Limits = Limits()
    always_run_post: bool = False

    def rules_for(self, node: int) -> Rules:
        return self.rules[self.rules_of[node]]


def services_of(graph: Graph) -> frozenset[int]:
    kinds = {number for number, rules in enumerate(graph.rules) if rules.service}
    return frozenset(
        node for node, kind in enumerate(graph.rules_of if kinds else ()) if kind in kinds
    )


class Links:
    """The joins, looked up by node."""

    def __init__(self, count: int, joins: list[Join]) -> None:
        self.joins = joins
        self.below: list[list[int]] = [[] for _ in range(count)]
        self.above: list[list[int]] = [[] for _ in range(count)]
        for join, (parents, children) in enumerate(joins):
            for parent in parents:
                self.below[parent].append(join)
            for child in children:
                self.above[child].append(join)

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(len(graph.names), graph.joins)

    def parents(self, node: int) -> Iterator[int]:
        """A node's parents. A parent may appear twice."""
        for join in self.above[node]:
            yield from self.joins[join][0]

    def depths(self) -> dict[int, int]:
        """The length of the longest path to each node. Nodes in or below a cycle are left out."""
        unmet = [len(parents) for parents, _ in self.joins]
        blocked = [len(joins) for joins in self.above]
        order = [node for node, count in enumerate(blocked) if not count]
        depths = dict.fromkeys(order, 0)
        for node in order:  # which grows, level by level
            for join in self.below[node]:
                unmet[join] -= 1
                for child in () if unmet[join] else self.joins[join][1]:
                    blocked[child] -= 1
                    if not blocked[child]:
                        depths[child] = depths[node] + 1
                        order.append(child)
        return depths

    def cycle(self) -> list[tuple[int, int]]:
        """Each node of one cycle, with the join that leads to it. Empty if there is none."""
        free = self.depths()
        stuck = [next((p for p in parents if p not in free), None) for parents, _ in self.joins]
        node = next((node for node in range(len(self.above)) if node not in free), None)
        way: dict[int, int] = {}
        while node is not None and node not in way:
            way[node] = next(join for join in self.above[node] if stuck[join] is not None)
            node = stuck[way[node]]
        steps = list(way.items())
        return steps[list(way).index(node) :][::-1] if node is not None else []
