"""Every workflow's graph, its nodes and their tries, which stay after it has ended."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lull_events.model import facts, keys, node_status
from lull_events.model.node_status import NodeTry
from lull_events.model.workflows import (
    MARKS,
    Node,
    Stop,
    WorkflowRecord,
    initial_marks,
    is_stopped,
)
from lull_formats.dag.graph import Graph
from lull_services.state.apply import Step
from lull_services.storage.base import Base
from lull_services.storage.sqlite import SqliteProjection

MOST_TRIES = 100  # that are read of one node

_OPEN_TRY = """
    workflow = :workflow AND node = :node AND ended_ms IS NULL
    AND retry = (SELECT max(retry) FROM tries WHERE workflow = :workflow AND node = :node)
"""


@dataclass
class Run:
    began_ms: int
    marks: bytearray
    stop: Stop | None = None
    is_over: bool = False


class Workflows(SqliteProjection):
    name = keys.WORKFLOWS_VIEW
    # `nodes` has those that have begun and are not done, as the scheduler's state does.
    schema = """
        CREATE TABLE graphs (workflow INTEGER PRIMARY KEY, graph BLOB);
        CREATE TABLE runs (workflow INTEGER PRIMARY KEY, began_ms, marks BLOB, stop BLOB, is_over);
        CREATE TABLE nodes (
            workflow, node, has_failed, is_stopped, record BLOB, PRIMARY KEY (workflow, node)
        ) WITHOUT ROWID;
        CREATE INDEX nodes_not_failed ON nodes (workflow, has_failed) WHERE has_failed = 0;
        CREATE TABLE tries (
            workflow, node, retry, phase, state, cause, began_ms, ended_ms, cluster, jobs, job,
            PRIMARY KEY (workflow, node, retry)
        ) WITHOUT ROWID;
    """

    def fill(self, database: sqlite3.Connection, base: Base, scratch: Path) -> None:
        super().fill(database, base, scratch)
        self.record(database, [*map(Step, base.workflow_facts())])

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        runs: dict[int, Run] = {}
        for step in steps:
            fact, at_ms = step.logged.fact, step.logged.at_ms
            if not isinstance(fact, facts.AboutWorkflow):
                continue
            if isinstance(fact, facts.WorkflowBegan):
                runs[fact.cluster] = Run(at_ms, initial_marks(fact.graph))
                graph = msgspec.json.encode(fact.graph)
                database.execute("REPLACE INTO graphs VALUES (?, ?)", (fact.cluster, graph))
            if not (run := runs.get(fact.cluster) or read_run(database, fact.cluster)):
                continue
            runs[fact.cluster] = run
            match fact:
                case facts.NodeAdvanced():
                    run.marks[fact.node] = MARKS[fact.now.phase]
                    _store_node(database, fact, is_stopped(fact.now, run.stop))
                    _store_try(database, fact, at_ms, is_stopped(fact.now, run.stop))
                case facts.WorkflowStopping():
                    run.stop = fact.stop
                case facts.WorkflowEnded():
                    run.is_over = True
                    database.execute(
                        "UPDATE tries SET state = 'stopped', ended_ms = ? "
                        "WHERE workflow = ? AND ended_ms IS NULL",
                        (at_ms, fact.cluster),
                    )
        database.executemany(
            "REPLACE INTO runs VALUES (?, ?, ?, ?, ?)",
            (
                (number, run.began_ms, run.marks, msgspec.json.encode(run.stop), run.is_over)
                for number, run in runs.items()
            ),
        )


def _store_node(database: sqlite3.Connection, fact: facts.NodeAdvanced, stopped: bool) -> None:
    key = fact.cluster, fact.node
    if fact.now.phase == "done":
        database.execute("DELETE FROM nodes WHERE workflow = ? AND node = ?", key)
        return
    row = fact.now.phase == "failed" and not stopped, stopped, msgspec.json.encode(fact.now)
    database.execute("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?)", (*key, *row))


def _store_try(
    database: sqlite3.Connection, fact: facts.NodeAdvanced, at_ms: int, stopped: bool
) -> None:
    now, job = fact.now, node_status.failed_job(fact.now)
    given = {"workflow": fact.cluster, "node": fact.node, "at_ms": at_ms, "cause": now.reason}
    ending = "UPDATE tries SET ended_ms = :at_ms, state = '{}', cause = {} WHERE " + _OPEN_TRY
    if now.phase == "done":
        cause = """CASE
            WHEN phase = 'pre' THEN 'its PRE script ended it early'
            WHEN cause != '' THEN 'its POST script succeeded, after: ' || cause
            ELSE '' END"""
        database.execute(ending.format("done", cause), given)
    elif stopped:
        database.execute(ending.format("stopped", "''"), given)
    elif now.phase in ("failed", "waiting"):  # only a retry makes a node wait again
        database.execute(ending.format("failed", ":cause"), given)
    else:
        jobs = {"job": job, "cluster": job and now.cluster, "jobs": now.jobs}
        database.execute(
            """INSERT INTO tries VALUES (
                :workflow, :node, :retry, :phase, 'running', :cause, :at_ms, NULL,
                :cluster, :jobs, :job
            ) ON CONFLICT DO UPDATE SET phase = :phase, cause = :cause, jobs = :jobs,
                cluster = coalesce(:cluster, cluster), job = coalesce(:job, job)""",
            {**given, **jobs, "retry": now.retry, "phase": now.phase},
        )


def read_run(database: sqlite3.Connection, workflow: int) -> Run | None:
    query = "SELECT began_ms, marks, stop, is_over FROM runs WHERE workflow = ?"
    if not (row := database.execute(query, (workflow,)).fetchone()):
        return None
    stop: Stop | None = msgspec.json.decode(row[2], type=Stop | None)
    return Run(row[0], bytearray(row[1]), stop, bool(row[3]))


def read_graph(database: sqlite3.Connection, workflow: int) -> Graph:
    query = "SELECT graph FROM graphs WHERE workflow = ?"
    return msgspec.json.decode(database.execute(query, (workflow,)).fetchone()[0], type=Graph)


def read_record(
    database: sqlite3.Connection, workflow: int, graph: Graph, run: Run
) -> WorkflowRecord:
    """The workflow without its failed nodes, which may be many: `read_nodes` has those."""
    query = """SELECT node, is_stopped, record FROM nodes INDEXED BY nodes_not_failed
        WHERE workflow = ? AND has_failed = 0"""
    rows = database.execute(query, (workflow,)).fetchall()
    nodes = {index: msgspec.json.decode(record, type=Node) for index, _, record in rows}
    stopped = [index for index, was_stopped, _ in rows if was_stopped]
    return WorkflowRecord(graph, run.marks, False, nodes, stop=run.stop, stopped=stopped)


def read_nodes(
    database: sqlite3.Connection, workflow: int, nodes: Sequence[int]
) -> dict[int, Node]:
    query = f"SELECT node, record FROM nodes WHERE workflow = ? AND node IN ({_listed(nodes)})"
    rows = database.execute(query, (workflow,))
    return {index: msgspec.json.decode(record, type=Node) for index, record in rows}


def read_tries(
    database: sqlite3.Connection, workflow: int, nodes: Sequence[int]
) -> dict[int, list[NodeTry]]:
    """The latest tries of each node, the oldest first."""
    query = f"""
        SELECT node, retry + 1, state, cause, began_ms, ended_ms, cluster, jobs, job FROM tries t
        WHERE workflow = ? AND node IN ({_listed(nodes)}) AND retry > (
            SELECT max(retry) FROM tries WHERE workflow = t.workflow AND node = t.node
        ) - {MOST_TRIES} ORDER BY node, retry"""
    tries: dict[int, list[NodeTry]] = {index: [] for index in nodes}
    for index, *row in database.execute(query, (workflow,)):
        tries[index].append(NodeTry(*row))
    return tries


def _listed(nodes: Sequence[int]) -> str:
    return ",".join(f"{index:d}" for index in nodes)
