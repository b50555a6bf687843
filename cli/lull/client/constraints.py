"""Finds the jobs that a constraint can match, so that the rest of the queue need not be read."""

from functools import reduce
from typing import NamedTuple

from lull_formats import classad
from lull_formats.classad import tree
from lull_formats.classad.tree import Node

_MOST_PAIRS = 100_000


class _Bound(NamedTuple):
    places: frozenset[tuple[int | None, int | None]]  # a cluster and a proc; None stands for any
    is_exact: bool = True  # every job at those places matches


_ANY = frozenset({(None, None)})
_UNKNOWN = _Bound(_ANY, is_exact=False)


class Named(NamedTuple):
    targets: frozenset[tuple[int, int | None]] | None  # None if any cluster may match
    is_exact: bool  # all of those jobs match, so the constraint need not be evaluated


def named_by(constraint: str) -> Named:
    places, is_exact = _bound(classad.parse(constraint, True).tree)
    targets = frozenset((cluster, proc) for cluster, proc in places if cluster is not None)
    if len(targets) < len(places):
        return Named(None, is_exact and places == _ANY)
    return Named(targets, is_exact)


def _bound(node: Node) -> _Bound:
    match node:
        case tree.Parentheses(inner):
            return _bound(inner)
        case tree.Constant(bool() as holds):
            return _Bound(_ANY if holds else frozenset())
        case tree.Chain(_, (("||", _), *_)):
            parts = list(map(_bound, tree.children(node)))
            places = frozenset(place for part in parts for place in part.places)
            return _Bound(places, all(part.is_exact for part in parts))
        case tree.Chain(_, (("&&", _), *_)):
            return reduce(_both, map(_bound, tree.children(node)))
        case tree.Chain(left, (("==" | "=?=", right),)):
            return _one_of(left, (right,)) or _one_of(right, (left,)) or _UNKNOWN
        case tree.Call(function, (name, tree.Items(items))) if function.lower() == "member":
            return _one_of(name, items) or _UNKNOWN
    return _UNKNOWN


def _one_of(attribute: Node, values: tuple[Node, ...]) -> _Bound | None:
    name = classad.unparse(attribute).lower().removeprefix("my.")
    constants = (one.value for one in values if isinstance(one, tree.Constant))
    numbers = [number for number in constants if type(number) is int]
    if name not in ("clusterid", "procid") or len(numbers) < len(values):
        return None
    return _Bound(frozenset((n, None) if name == "clusterid" else (None, n) for n in numbers))


def _both(one: _Bound, other: _Bound) -> _Bound:
    if len(one.places) * len(other.places) > _MOST_PAIRS:
        return one._replace(is_exact=False)
    places = frozenset(
        (c if c is not None else other_c, p if p is not None else other_p)
        for c, p in one.places
        for other_c, other_p in other.places
        if (c == other_c or None in (c, other_c)) and (p == other_p or None in (p, other_p))
    )
    return _Bound(places, one.is_exact and other.is_exact)
