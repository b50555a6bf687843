"""Jobs that have left the queue, in SQLite: years of them do not belong in memory."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from lull_events import facts, ids, keys, views
from lull_events.connection import Connection
from lull_events.records import ClusterRecord, HistoryPage, JobRecord, PoolState
from lull_services.state import Step

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS progress (position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS clusters (
    id INTEGER PRIMARY KEY, owner TEXT NOT NULL, record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS jobs (
    serial INTEGER PRIMARY KEY,  -- in the order of leaving
    cluster INTEGER NOT NULL, proc INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS jobs_by_cluster ON jobs (cluster);
"""


class History:
    name = keys.HISTORY_VIEW
    gather_s = 0.05
    _progress = keys.progress(name)  # a copy of the position, for readers to wait on

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self._path)
            # A power cut may lose the last writes, but then it loses their position too.
            self._database.executescript(f"{_SCHEMA} PRAGMA synchronous = NORMAL;")
        return self._database

    def stored_position(self, connection: Connection) -> int | None:
        if not self._path.exists():
            return None
        try:
            row = self._open().execute("SELECT position FROM progress").fetchone()
        except sqlite3.OperationalError:
            raise  # a full disk or a lock, which a rebuild would not mend
        except sqlite3.DatabaseError:
            return None
        if row and views.stored_progress(connection, self._progress) != row[0]:
            mark = views.mark_progress(self._progress, row[0])
            connection.transaction([("DEL", self._progress), mark])
        return int(row[0]) if row else None

    def clear(self, connection: Connection) -> None:
        connection.call("DEL", self._progress)
        if self._database:
            self._database.close()
            self._database = None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        with self._open() as database:
            database.execute("INSERT INTO progress VALUES (0)")

    def write(self, connection: Connection, state: PoolState, steps: list[Step]) -> None:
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
        with self._open() as database:
            database.executemany("REPLACE INTO clusters VALUES (?, ?, ?)", clusters)
            database.executemany("INSERT INTO jobs (cluster, proc, record) VALUES (?, ?, ?)", jobs)
            database.execute("UPDATE progress SET position = ?", (state.position,))
        connection.call(*views.mark_progress(self._progress, state.position))


def read_history(
    path: Path, cluster: int | None, owner: str | None, before: int | None, limit: int
) -> HistoryPage:
    tests = {"jobs.cluster = ?": cluster, "clusters.owner = ?": owner, "jobs.serial < ?": before}
    given = {test: value for test, value in tests.items() if value is not None}
    query = f"""
        SELECT jobs.serial, jobs.cluster, jobs.record
        FROM jobs JOIN clusters ON clusters.id = jobs.cluster
        WHERE {" AND ".join(given) or "true"} ORDER BY jobs.serial DESC LIMIT ?"""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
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
