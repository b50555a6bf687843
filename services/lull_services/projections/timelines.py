"""Stores the facts for jobs' timelines. A fact is one row, however many jobs it is about."""

import sqlite3

import msgspec
from msgspec.structs import replace

from lull_events.model import facts, ids
from lull_events.model.facts import Logged
from lull_services.state.apply import Step

SCHEMA = """
    CREATE TABLE happenings (
        cluster INTEGER, proc INTEGER, position INTEGER, logged BLOB,
        PRIMARY KEY (cluster, proc, position)
    ) WITHOUT ROWID;
"""
_SEVERAL = -1  # in place of a proc


def record(database: sqlite3.Connection, steps: list[Step]) -> None:
    rows = []
    for step in steps:
        fact = step.logged.fact
        if isinstance(fact, facts.AboutAttempt):
            cluster, proc = ids.split_id(fact.job)
        elif isinstance(fact, facts.AboutJobs | facts.JobsEdited):
            cluster = fact.cluster
            proc = fact.procs[0][0] if ids.size(fact.procs) == 1 else _SEVERAL
        elif isinstance(fact, facts.JobsDeferred | facts.JobsUnblocked | facts.WorkflowEnded):
            cluster, proc = fact.cluster, _SEVERAL
        else:
            continue
        if isinstance(fact, facts.JobsEdited):  # keep only the names, since values may be large
            fact = replace(fact, attributes=dict.fromkeys(fact.attributes, ""))
        kept = Logged(step.logged.position, step.logged.at_ms, fact)
        rows.append((cluster, proc, kept.position, msgspec.json.encode(kept)))
    database.executemany("INSERT INTO happenings VALUES (?, ?, ?, ?)", rows)


def forget(database: sqlite3.Connection, up_to: int) -> None:
    """Deletes old facts, since a job's pauses show when an owner was at their desk."""
    database.execute("PRAGMA secure_delete = ON")
    database.execute("DELETE FROM happenings WHERE position <= ?", (up_to,))


def read(database: sqlite3.Connection, cluster: int, proc: int) -> list[Logged]:
    """Read the facts about a job after its submission, in order."""
    rows = database.execute(
        "SELECT logged FROM happenings WHERE cluster = ? AND proc IN (?, ?) ORDER BY position",
        (cluster, proc, _SEVERAL),
    )
    found = (facts.decode(row[0]) for row in rows)
    return [logged for logged in found if facts.concerns(logged.fact, cluster, proc)]
