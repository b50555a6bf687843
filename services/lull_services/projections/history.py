"""Jobs that have left the queue, stored in SQLite because years of them would not fit in memory.

Alike jobs that left together have one row. It has the first one's record, and the last one's proc
and serial number.
"""

import sqlite3
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from lull_events.model import facts, ids, keys
from lull_events.model.records import ClusterRecord, HistoryPage, JobRecord
from lull_events.model.reruns import REPEATS
from lull_services.projections import history_index
from lull_services.projections.history_index import Left
from lull_services.state.apply import Step
from lull_services.storage.base import Base
from lull_services.storage.sqlite import SqliteProjection, reading

_ROWS_AT_ONCE = 1000


class History(SqliteProjection):
    name = keys.HISTORY_VIEW
    schema = f"""
        CREATE TABLE clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, record BLOB NOT NULL);
        CREATE TABLE jobs (
            serial INTEGER PRIMARY KEY,  -- in the order of leaving
            cluster INTEGER NOT NULL, proc INTEGER NOT NULL, record BLOB NOT NULL
        );
        CREATE INDEX jobs_by_cluster ON jobs (cluster);
        CREATE INDEX jobs_by_id ON jobs (cluster, proc);
        CREATE TABLE descriptions (cluster INTEGER PRIMARY KEY, packed TEXT NOT NULL);
        CREATE TABLE reruns (repeats, cluster, PRIMARY KEY (repeats, cluster)) WITHOUT ROWID;
        {history_index.SCHEMA}
    """

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        latest = {
            step.cluster.id: step.cluster
            for step in steps
            if step.cluster and isinstance(step.logged.fact, facts.JobsSubmitted | facts.JobsEdited)
        }
        clusters = [(one.id, one.owner, msgspec.json.encode(one)) for one in latest.values()]
        jobs, left = [], []
        (serial,) = database.execute("SELECT coalesce(max(serial), 0) FROM jobs").fetchone()
        for step in steps:
            for (_, job), count in step.counted():
                if job.has_left and step.cluster:
                    (cluster, proc), serial = ids.split_id(job.id), serial + count
                    jobs.append((serial, cluster, proc + count - 1, msgspec.json.encode(job)))
                    left.append(Left(serial, step.logged.position, step.cluster, job, count))
        descriptions = [
            (fact.cluster, fact.description)
            for step in steps
            if isinstance(fact := step.logged.fact, facts.JobsSubmitted) and fact.description
        ]
        reruns = [(old, one.id) for one in latest.values() if (old := one.number(REPEATS, 0))]
        database.executemany("REPLACE INTO reruns VALUES (?, ?)", reruns)
        database.executemany("REPLACE INTO descriptions VALUES (?, ?)", descriptions)
        database.executemany("REPLACE INTO clusters VALUES (?, ?, ?)", clusters)
        database.executemany("INSERT INTO jobs VALUES (?, ?, ?, ?)", jobs)
        history_index.add(database, left)

    def fill(self, database: sqlite3.Connection, base: Base, scratch: Path) -> None:
        """A base may be older than the index, which is then made from its records."""
        super().fill(database, base, scratch)
        cluster_of = lru_cache(_ROWS_AT_ONCE)(partial(read_cluster, database))
        (indexed,) = database.execute("SELECT coalesce(max(serial), 0) FROM listing").fetchone()
        stored = database.execute("SELECT * FROM jobs WHERE serial > ? ORDER BY serial", (indexed,))
        while rows := stored.fetchmany(_ROWS_AT_ONCE):
            left = []
            for serial, number, last, record in rows:
                job, cluster = msgspec.json.decode(record, type=JobRecord), cluster_of(number)
                assert cluster, "a cluster is stored when it is submitted"
                left.append(Left(serial, job.position, cluster, job, last + 1 - job.proc))
            history_index.add(database, left)


def read_history(
    path: Path, cluster: int | None, owner: str | None, before: int | None, limit: int
) -> HistoryPage:
    with reading(path) as database:
        jobs = _latest_first(database, cluster, owner, before, limit + 1)
        found = list(islice(jobs, limit))
        has_more = next(jobs, None) is not None
        numbers = {ids.split_id(job.id)[0] for _, job in found}
        return HistoryPage(
            jobs=[job for _, job in found],
            clusters={n: record for n in numbers if (record := read_cluster(database, n))},
            before=found[-1][0] if found and has_more else None,
        )


def _latest_first(
    database: sqlite3.Connection,
    cluster: int | None,
    owner: str | None,
    before: int | None,
    limit: int,
) -> Iterator[tuple[int, JobRecord]]:
    """Yields at least `limit` jobs, if there are so many, each with its serial number."""
    top = None
    if before is not None:  # the previous page may have ended inside a row
        query = "SELECT coalesce(min(serial), ?) FROM jobs WHERE serial >= ?"
        (top,) = database.execute(query, (before, before)).fetchone()
    tests = {"jobs.cluster = ?": cluster, "clusters.owner = ?": owner, "jobs.serial <= ?": top}
    given = {test: value for test, value in tests.items() if value is not None}
    query = f"""
        SELECT jobs.serial, jobs.proc, jobs.record
        FROM jobs JOIN clusters ON clusters.id = jobs.cluster
        WHERE {" AND ".join(given) or "true"} ORDER BY jobs.serial DESC LIMIT ?"""
    for serial, last, record in database.execute(query, (*given.values(), limit + 1)).fetchall():
        job = msgspec.json.decode(record, type=JobRecord)
        number, first = ids.split_id(job.id)
        seen = 0 if before is None else max(serial - before + 1, 0)
        for proc in range(last - seen, first - 1, -1):
            yield serial - (last - proc), replace(job, id=ids.job_id(number, proc))


def read_cluster(database: sqlite3.Connection, number: int) -> ClusterRecord | None:
    row = database.execute("SELECT record FROM clusters WHERE id = ?", (number,)).fetchone()
    return msgspec.json.decode(row[0], type=ClusterRecord) if row else None


def reruns_of(database: sqlite3.Connection, cluster: ClusterRecord) -> list[int]:
    """Only its own user's count, since anyone may write the attribute."""
    query = "SELECT id FROM reruns JOIN clusters ON id = cluster WHERE repeats = ? AND owner = ?"
    return sorted(number for (number,) in database.execute(query, (cluster.id, cluster.owner)))


def has_cluster(database: sqlite3.Connection, number: int) -> bool:
    return bool(database.execute("SELECT 1 FROM clusters WHERE id = ?", (number,)).fetchone())


def read_serial(database: sqlite3.Connection, serial: int) -> JobRecord:
    query = "SELECT serial, cluster, proc, record FROM jobs WHERE serial >= ? ORDER BY 1 LIMIT 1"
    last_serial, cluster, last, record = database.execute(query, (serial,)).fetchone()
    job = msgspec.json.decode(record, type=JobRecord)
    return replace(job, id=ids.job_id(cluster, last - (last_serial - serial)))


def read_description(path: Path, cluster: int) -> tuple[str, str] | None:
    """The cluster's owner, and its description. None if it has none."""
    query = "SELECT owner, packed FROM descriptions JOIN clusters ON id = cluster WHERE id = ?"
    with reading(path) as database:
        row = database.execute(query, (cluster,)).fetchone()
    return (row[0], row[1]) if row else None


def read_job(path: Path, cluster: int, proc: int) -> tuple[ClusterRecord, JobRecord] | None:
    query = """
        SELECT clusters.record, jobs.record FROM jobs JOIN clusters ON clusters.id = jobs.cluster
        WHERE jobs.cluster = ? AND jobs.proc >= ? ORDER BY jobs.proc LIMIT 1"""
    with reading(path) as database:
        row = database.execute(query, (cluster, proc)).fetchone()
    job = msgspec.json.decode(row[1], type=JobRecord) if row else None
    if job is None or job.proc > proc:
        return None
    record = msgspec.json.decode(row[0], type=ClusterRecord)
    return record, replace(job, id=ids.job_id(cluster, proc))
