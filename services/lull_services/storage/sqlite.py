"""The base class and helpers of the projections that are stored in SQLite."""

import logging
import re
import sqlite3
import tempfile
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, closing
from pathlib import Path

from lull_events.model import keys
from lull_events.model.records import PoolState
from lull_events.store import log, views
from lull_events.store.connection import Connection, PoolDown
from lull_services.state.apply import Step
from lull_services.storage.base import Base

CHECK_S = 3600  # between integrity checks; damage need not change a file's timestamps
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

logger = logging.getLogger(__name__)


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


_open_view: Callable[[Path], sqlite3.Connection] = open_read_only


def read_through(open_view: Callable[[Path], sqlite3.Connection]) -> None:
    """Replace how views are opened, in a process that may not open their files itself."""
    global _open_view
    _open_view = open_view


def reading(path: Path) -> AbstractContextManager[sqlite3.Connection]:
    return closing(_open_view(path))


def is_complete(database: sqlite3.Connection) -> bool:
    """Whether the view is complete. False while it is being rebuilt."""
    return bool(database.execute("SELECT 1 FROM progress WHERE position >= rebuilt_at").fetchone())


def is_intact(path: Path, tables: Collection[str] = ()) -> bool:
    """Check the whole file for damage and missing tables.

    A full disk or a lock does not count as damage, since a rebuild would not help.
    """
    try:
        with closing(sqlite3.connect(path)) as database:
            names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            verdict = database.execute("PRAGMA quick_check(1)").fetchone()
    except UnicodeDecodeError:  # SQLite's error message quotes the damaged schema
        return False
    except sqlite3.DatabaseError as error:
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE
    return verdict == ("ok",) and names.issuperset(tables)


def discard(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def fill_from(database: sqlite3.Connection, base: Base, view: str, scratch: Path) -> None:
    """Copies a view's rows out of the base, in a transaction that the caller commits.

    Columns are matched by name, since the base may be older than the schema.
    """
    with tempfile.TemporaryDirectory(dir=scratch, prefix="base-") as folder:
        if not base.extract(view, path := Path(folder, "view")):
            return
        with closing(open_read_only(path)) as old:
            tables = old.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            for (table,) in tables.fetchall():
                if shared := sorted(_columns(old, table) & _columns(database, table)):
                    names, marks = ", ".join(shared), ", ".join("?" * len(shared))
                    database.execute(f"DELETE FROM {table}")
                    database.executemany(
                        f"INSERT INTO {table} ({names}) VALUES ({marks})",
                        old.execute(f"SELECT {names} FROM {table}"),
                    )


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {
        f'"{n}"' for (n,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))
    }


class SqliteProjection(ABC):
    """A view in one SQLite file, which is rebuilt if it is damaged or has another schema."""

    name: str
    schema: str
    gather_s = 0.1

    def __init__(self, path: Path) -> None:
        self._path = path
        self._progress = keys.progress(self.name)  # a copy of the position, for readers to wait on
        self._version = zlib.crc32(self.schema.encode())
        self._database: sqlite3.Connection | None = None
        self._check_at = 0.0
        self._last_status: tuple[int, ...] = ()  # of the file, after this process last wrote it

    @abstractmethod
    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        """Write the steps' rows, inside the transaction that stores the position."""

    def fill(self, database: sqlite3.Connection, base: Base, scratch: Path) -> None:
        """Write the base's rows into an empty view, in a transaction that the caller commits."""
        fill_from(database, base, self.name, scratch)

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            database = sqlite3.connect(self._path)
            # A power cut may lose the last writes with their position, so they are redone.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            database.execute("PRAGMA cache_size = -500")  # KB; writes touch only the last pages
            database.execute("CREATE TABLE IF NOT EXISTS progress (position, version, rebuilt_at)")
            self._database = database
        return self._database

    def _status(self) -> tuple[int, ...]:
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns

    def _is_usable(self) -> bool:
        """Check the file on first use, hourly, and after an error or another program's write."""
        if not self._path.exists():
            return False
        if self._status() == self._last_status and time.monotonic() < self._check_at:
            return True
        self._close()  # the connection's cache would hide changes to the file
        if not is_intact(self._path, re.findall(r"CREATE TABLE (\w+)", self.schema)):
            logger.warning("%s is damaged or outdated, and is rebuilt from the log", self._path)
            return False
        self._last_status, self._check_at = self._status(), time.monotonic() + CHECK_S
        return True

    def _close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def stored_position(self, connection: Connection) -> int | None:
        if not self._is_usable():
            return None
        try:
            cursor = self._open().execute("SELECT * FROM progress")
            position, *version = (cursor.fetchone() or [0])[:2]
        except sqlite3.OperationalError:
            raise  # a full disk or a lock, which a rebuild would not fix
        except sqlite3.DatabaseError:
            return None
        if version != [self._version]:
            return None
        if views.stored_progress(connection, self._progress) != position:
            views.reset_progress(connection, self._progress, position)
        return int(position)

    def clear(self, connection: Connection) -> None:
        connection.call("DEL", self._progress)
        self._close()
        discard(self._path)
        with self._open() as database:
            database.executescript(self.schema)
            begun = (self._version, log.head(connection))
            database.execute("INSERT INTO progress VALUES (0, ?, ?)", begun)
        self._last_status, self._check_at = self._status(), time.monotonic() + CHECK_S

    def load_base(self, connection: Connection, base: Base) -> None:
        with self._open() as database:
            self.fill(database, base, self._path.parent)
            database.execute("UPDATE progress SET position = ?", (base.position,))
        self._last_status = self._status()
        connection.call(*views.mark_progress(self._progress, base.position))

    def select(self, state: PoolState, steps: list[Step]) -> None:
        return None  # the steps are enough

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: None
    ) -> None:
        if not self._is_usable():
            raise PoolDown("the view is damaged, and is being rebuilt")
        try:
            with self._open() as database:
                self.record(database, steps)
                database.execute("UPDATE progress SET position = ?", (position,))
        except sqlite3.DatabaseError as error:
            if not isinstance(error, sqlite3.OperationalError):
                self._check_at = 0.0
            raise
        self._last_status = self._status()
        connection.call(*views.mark_progress(self._progress, position))
