"""What the projections that live in SQLite have in common."""

import sqlite3
import zlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, closing
from pathlib import Path

from lull_events import keys, log, views
from lull_events.connection import Connection
from lull_events.records import PoolState
from lull_services.state import Step


def reading(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


def is_whole(database: sqlite3.Connection) -> bool:
    """False while it is being rebuilt."""
    return bool(database.execute("SELECT 1 FROM progress WHERE position >= rebuilt_at").fetchone())


class SqliteProjection(ABC):
    """A file that is damaged, or was made with another schema, is rebuilt from the log."""

    name: str
    schema: str
    gather_s = 0.1

    def __init__(self, path: Path) -> None:
        self._path = path
        self._progress = keys.progress(self.name)  # a copy of the position, for readers to wait on
        self._version = zlib.crc32(self.schema.encode())
        self._database: sqlite3.Connection | None = None

    @abstractmethod
    def record(self, database: sqlite3.Connection, state: PoolState, steps: list[Step]) -> None:
        """Inside the transaction that stores the position. `state` is as after the last step."""

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            database = sqlite3.connect(self._path)
            # A power cut may lose the last writes, but then it loses their position too.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            database.execute("CREATE TABLE IF NOT EXISTS progress (position, version, rebuilt_at)")
            self._database = database
        return self._database

    def stored_position(self, connection: Connection) -> int | None:
        if not self._path.exists():
            return None
        try:
            cursor = self._open().execute("SELECT * FROM progress")
            position, *version = (cursor.fetchone() or [0])[:2]
        except sqlite3.OperationalError:
            raise  # a full disk or a lock, which a rebuild would not mend
        except sqlite3.DatabaseError:
            return None
        if version != [self._version]:
            return None
        if views.stored_progress(connection, self._progress) != position:
            mark = views.mark_progress(self._progress, position)
            connection.transaction([("DEL", self._progress), mark])
        return int(position)

    def clear(self, connection: Connection) -> None:
        connection.call("DEL", self._progress)
        if self._database:
            self._database.close()
            self._database = None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        with self._open() as database:
            database.executescript(self.schema)
            begun = (self._version, log.head(connection))
            database.execute("INSERT INTO progress VALUES (0, ?, ?)", begun)

    def write(self, connection: Connection, state: PoolState, steps: list[Step]) -> None:
        with self._open() as database:
            self.record(database, state, steps)
            database.execute("UPDATE progress SET position = ?", (state.position,))
        connection.call(*views.mark_progress(self._progress, state.position))
