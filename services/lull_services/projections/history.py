"""Jobs that have left the queue, stored in SQLite because years of them would not fit in memory."""

import sqlite3
from pathlib import Path

import msgspec

from lull_events.model import facts, ids, keys
from lull_events.model.records import ClusterRecord, HistoryPage, JobRecord
from lull_services.state.apply import Step
from lull_services.storage.sqlite import SqliteProjection, reading


class History(SqliteProjection):
    name = keys.HISTORY_VIEW
    schema = """
        CREATE TABLE clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, record BLOB NOT NULL);
        CREATE TABLE jobs (
            serial INTEGER PRIMARY KEY,  -- in the order of leaving
            cluster INTEGER NOT NULL, proc INTEGER NOT NULL, record BLOB NOT NULL
        );
        CREATE INDEX jobs_by_cluster ON jobs (cluster);
        CREATE TABLE descriptions (cluster INTEGER PRIMARY KEY, packed TEXT NOT NULL);
    """

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        latest = {
            step.cluster.id: step.cluster
            for step in steps
            if step.cluster and isinstance(step.logged.fact, facts.JobsSubmitted | facts.JobsEdited)
        }
        clusters = [(one.id, one.owner, msgspec.json.encode(one)) for one in latest.values()]
        jobs = [
            (*ids.split_id(job.id), msgspec.json.encode(job))
            for step in steps
            for _, job in step.changes
            if job.has_left
        ]
        descriptions = [
            (fact.cluster, fact.description)
            for step in steps
            if isinstance(fact := step.logged.fact, facts.JobsSubmitted) and fact.description
        ]
        database.executemany("REPLACE INTO descriptions VALUES (?, ?)", descriptions)
        database.executemany("REPLACE INTO clusters VALUES (?, ?, ?)", clusters)
        database.executemany("INSERT INTO jobs (cluster, proc, record) VALUES (?, ?, ?)", jobs)


def read_history(
    path: Path, cluster: int | None, owner: str | None, before: int | None, limit: int
) -> HistoryPage:
    tests = {"jobs.cluster = ?": cluster, "clusters.owner = ?": owner, "jobs.serial < ?": before}
    given = {test: value for test, value in tests.items() if value is not None}
    query = f"""
        SELECT jobs.serial, jobs.cluster, jobs.record
        FROM jobs JOIN clusters ON clusters.id = jobs.cluster
        WHERE {" AND ".join(given) or "true"} ORDER BY jobs.serial DESC LIMIT ?"""
    with reading(path) as database:
        rows = database.execute(query, (*given.values(), limit)).fetchall()
        clusters = {
            number: database.execute("SELECT record FROM clusters WHERE id = ?", (number,))
            for number in {row[1] for row in rows}
        }
        return HistoryPage(
            jobs=[msgspec.json.decode(row[2], type=JobRecord) for row in rows],
            clusters={
                number: msgspec.json.decode(found.fetchone()[0], type=ClusterRecord)
                for number, found in clusters.items()
            },
            before=rows[-1][0] if len(rows) == limit else None,
        )


def read_description(path: Path, cluster: int) -> tuple[str, str] | None:
    """The cluster's owner, and its description. None if it has none."""
    query = "SELECT owner, packed FROM descriptions JOIN clusters ON id = cluster WHERE id = ?"
    with reading(path) as database:
        row = database.execute(query, (cluster,)).fetchone()
    return (row[0], row[1]) if row else None


def read_job(path: Path, cluster: int, proc: int) -> tuple[ClusterRecord, JobRecord] | None:
    query = """
        SELECT clusters.record, jobs.record FROM jobs JOIN clusters ON clusters.id = jobs.cluster
        WHERE jobs.cluster = ? AND jobs.proc = ?"""
    with reading(path) as database:
        row = database.execute(query, (cluster, proc)).fetchone()
    decode = msgspec.json.decode
    return (decode(row[0], type=ClusterRecord), decode(row[1], type=JobRecord)) if row else None
