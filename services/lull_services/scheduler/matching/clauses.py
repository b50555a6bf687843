"""Splits a job's Requirements into clauses that can be evaluated one by one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from lull_events.model import ads
from lull_formats import classad
from lull_formats.classad import Ad, Expr
from lull_formats.clauses import MOST_CLAUSES, split

# The pool demands these whether or not the job does.
_CAPACITY = {"requestcpus": "Cpus", "requestmemory": "Memory", "requestgpus": "GPUs"}
_TRANSIENT = frozenset({"*", "loadavg", "totalloadavg", "slotid", "name", *ads.CLOCK_ATTRIBUTES})


class Clause(NamedTuple):
    expr: Expr
    is_permanent: bool  # a machine that fails this clause now will always fail it

    def holds(self, job: Ad, machine: Ad, now_s: int) -> bool:
        return classad.is_true(classad.evaluate(self.expr, job, machine, now_s))


@lru_cache(maxsize=256)
def text_of(expr: Expr) -> str:
    return classad.unparse(expr.tree)


@lru_cache(maxsize=256)
def _split_clauses(requirements: Expr) -> list[Expr]:
    nodes = list(split(requirements.tree))
    if len(nodes) > MOST_CLAUSES or nodes[0] is requirements.tree:
        return [requirements]
    return _distinct(map(classad.compile_tree, nodes))


def _distinct(exprs: Iterable[Expr]) -> list[Expr]:
    return list({text_of(expr).lower(): expr for expr in exprs}.values())


def demands_of(job: Ad) -> list[Clause]:
    """The clauses of Requirements alone, for matching. `is_permanent` is not computed."""
    return [Clause(expr, is_permanent=False) for expr in _split_clauses(job["requirements"])]


def clauses_of(job: Ad) -> list[Clause]:
    """The clauses of Requirements and of the job's resource requests, for explanations."""
    asked = (
        name for key, name in _CAPACITY.items() if key in job and classad.lookup(key, job) != 0
    )
    capacities = (classad.parse(f"TARGET.{name} >= Request{name}") for name in asked)
    return [
        Clause(expr, _TRANSIENT.isdisjoint(classad.attributes_read(classad.names_in(expr), job)))
        for expr in _distinct([*_split_clauses(job["requirements"]), *capacities])
    ]
