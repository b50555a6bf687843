"""Finds and counts the history's jobs. Use one transaction, so that the answers agree."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lull_events.model import ids


class Word(NamedTuple):
    """A word of a search. A job fits if it has it in its name, or such a user, place or cause."""

    text: str
    users: frozenset[str] = frozenset()
    machines: frozenset[str] = frozenset()
    slot: int | None = None
    causes: frozenset[int] = frozenset()


class Search(NamedTuple):
    """A job must fit every word, and each of the others that is given."""

    words: tuple[Word, ...] = ()
    clusters: frozenset[int] | None = None
    user: str = ""
    cause: int | None = None
    jobs: tuple[str, ...] = ()  # wanted beside `clusters`. The caller looks them up

    @property
    def names_a_machine(self) -> bool:
        return any(word.machines for word in self.words)


class Cause(NamedTuple):
    state: str
    key: int
    jobs: int
    serial: int  # of one of them
    only_machine: str


def known(database: sqlite3.Connection, kind: str) -> set[str]:
    """The names of each "user" or "machine" that a job of the history has had."""
    return {name for (name,) in database.execute("SELECT name FROM known WHERE kind = ?", (kind,))}


def left_after(database: sqlite3.Connection, position: int) -> dict[int, ids.Ranges]:
    """The jobs that were still in the queue at that position of the log, by cluster."""
    newest = "SELECT serial FROM listing WHERE position <= ? ORDER BY serial DESC LIMIT 1"
    query = f"SELECT cluster, proc, jobs FROM listing WHERE serial > coalesce(({newest}), 0)"
    found: dict[int, ids.Ranges] = {}
    for cluster, last, jobs in sorted(database.execute(query, (position,))):
        ids.append(found.setdefault(cluster, []), last + 1 - jobs, last + 1)
    return found


def counts(database: sqlite3.Connection, search: Search) -> Counter[str]:
    """The jobs in each state."""
    states = ("completed", "failed", "removed")
    table, (test, values) = "kinds", _condition(search)
    if search.names_a_machine:
        table, test = "listing", f"serial BETWEEN ? AND ? AND {test}"
        values = [*_serials(database, search, ()), *values]
    sums = ", ".join(f"total(jobs) FILTER (WHERE state = '{state}')" for state in states)
    (row,) = database.execute(f"SELECT {sums} FROM {table} WHERE {test}", values)
    return Counter(dict(zip(states, map(int, row), strict=True)))


def latest_first(
    database: sqlite3.Connection, search: Search, states: tuple[str, ...], skip: int, limit: int
) -> Iterator[int]:
    """Yields the serial numbers of `limit` jobs or more, after skipping so many."""
    (first, top), (test, values) = _serials(database, search, states), _condition(search, states)
    rows = f"FROM listing WHERE serial BETWEEN ? AND ? AND {test} ORDER BY serial DESC LIMIT ?"
    # A row may stand for many jobs, so a step that passes too many is tried again at half its size.
    step = skip
    while step := min(step, skip):
        query = f"SELECT min(serial), sum(jobs) FROM (SELECT serial, jobs {rows})"
        ((lowest, passed),) = database.execute(query, (first, top, *values, step))
        if lowest is None:
            return
        if passed <= skip:
            top, skip = lowest - 1, skip - passed
        else:
            step //= 2
    query = f"SELECT serial, jobs {rows}"
    for serial, jobs in database.execute(query, (first, top, *values, limit)).fetchall():
        yield from range(serial - skip, serial - jobs, -1)
        skip = 0


def causes(database: sqlite3.Connection, cluster: int) -> list[Cause]:
    """Why the cluster's jobs failed or were removed."""
    query = """
        SELECT state, cause, sum(jobs), min(first_serial),
            CASE min(only_machine) WHEN max(only_machine) THEN min(only_machine) ELSE '' END
        FROM kinds WHERE cluster = ? AND state IN ('failed', 'removed') GROUP BY state, cause"""
    return [Cause(*row) for row in database.execute(query, (cluster,))]


def cause_examples(database: sqlite3.Connection, limit: int) -> list[tuple[int, int]]:
    """The latest causes of failures and removals, each with the serial number of such a job."""
    query = """
        SELECT cause, max(last_serial) FROM kinds WHERE state != 'completed'
        GROUP BY cause ORDER BY 2 DESC LIMIT ?"""
    return database.execute(query, (limit,)).fetchall()


def _serials(
    database: sqlite3.Connection, search: Search, states: tuple[str, ...]
) -> tuple[int, int]:
    """The first and the last row of `listing` that may fit. It has no other index."""
    anywhere = search._replace(words=tuple(word for word in search.words if not word.machines))
    test, values = _condition(anywhere, states)
    query = f"SELECT min(first_serial), max(last_serial) FROM kinds WHERE {test}"
    ((first, last),) = database.execute(query, values)
    return first or 0, last or 0


def _condition(search: Search, states: tuple[str, ...] = ()) -> tuple[str, list[object]]:
    values: list[object] = []

    def mark(value: object) -> str:
        values.append(value)
        return "?"

    def among(column: str, names: frozenset[str] | frozenset[int]) -> str:
        if len(names) == 1:
            return f"{column} = {mark(*names)}"
        return f"{column} IN (SELECT value FROM json_each({mark(json.dumps(list(names)))}))"

    tests = []
    if search.clusters is not None:
        tests.append(among("cluster", search.clusters))
    if states:
        tests.append(among("state", frozenset(states)))
    if search.user:
        tests.append(f"owner = {mark(search.user)}")
    if search.cause is not None:
        tests.append(f"cause = {mark(search.cause)}")
    for word in search.words:
        ways = [among("owner", word.users)] if word.users else []
        if word.causes:
            ways.append(f"state != 'completed' AND {among('cause', word.causes)}")
        if word.machines:
            place = among("machine", word.machines)
            ways.append(place if word.slot is None else f"{place} AND slot = {mark(word.slot)}")
        tests.append(f"({' OR '.join([*ways, f'instr(name, {mark(word.text)})'])})")
    return " AND ".join(tests) or "true", values
