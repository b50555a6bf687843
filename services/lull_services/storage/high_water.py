"""Records the log's last position and the pool's members in the server's folder, outside Redis.

The position, or high-water mark, reveals a log that has lost its end. A restore needs both files.
"""

import logging
import os
import sqlite3
import time
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from lull_events.host.files import write_private
from lull_events.model.members import Members
from lull_events.model.records import PoolState
from lull_events.store import log
from lull_events.store.connection import Connection, how_to_start
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots
from lull_services.storage.sqlite import open_read_only

_SYNC_S = 1.0

logger = logging.getLogger(__name__)


class Mark(NamedTuple):
    position: int
    last_cluster: int
    last_attempt: int

    @classmethod
    def of(cls, state: PoolState) -> "Mark":
        return cls(state.position, state.last_cluster, state.last_attempt)

    def encode(self) -> bytes:
        """Encode to a fixed length, so that each mark overwrites the previous one in place."""
        numbers = b"%020d %020d %020d" % self
        return b"%s %010d\n" % (numbers, zlib.crc32(numbers))


def read_mark(folder: ServerFolder) -> Mark | None:
    with suppress(OSError, ValueError, TypeError):
        text = folder.high_water.read_bytes()
        mark = Mark(*map(int, text.split()[:3]))
        if text.startswith(mark.encode()):
            return mark
    return None


def read_members(folder: ServerFolder) -> Members | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(folder.members.read_bytes(), type=Members)
    return None


class Recorder:
    """Writes the mark and the members. A failed write does not stop the scheduler."""

    def __init__(self, folder: ServerFolder) -> None:
        self._folder = folder
        self._file = os.open(folder.high_water, os.O_WRONLY | os.O_CREAT, 0o600)
        self._written = self._synced = -1
        self._sync_at = 0.0

    def close(self) -> None:
        os.close(self._file)

    def note_committed(self, state: PoolState) -> None:
        """Save the mark. Call this after the commit, so the mark is never ahead of the log."""
        with suppress(OSError):
            if state.position != self._written:
                os.pwrite(self._file, Mark.of(state).encode(), 0)
                self._written = state.position
            if self._synced != self._written and time.monotonic() >= self._sync_at:
                self._synced, self._sync_at = self._written, time.monotonic() + _SYNC_S
                os.fsync(self._file)

    def note_members(self, members: Members) -> None:
        """Save the members. Call this before the commit, so no revocation can be missing."""
        try:
            write_private(self._folder.members, msgspec.json.encode(members))
        except OSError as error:
            logger.warning("cannot save the members, so a restore will ask about them: %s", error)
            self._folder.members.unlink(missing_ok=True)


def reached(folder: ServerFolder) -> tuple[int, Path]:
    """Return the highest position recorded in the server's folder, and the file that has it."""
    snapshots = Snapshots.of(folder)
    seen = [
        (snapshots.archive.end(), folder.archive),
        (max(snapshots.positions(), default=0), folder.snapshots),
    ]
    if mark := read_mark(folder):
        return max((mark.position, folder.high_water), *seen)
    return max(*seen, *((_position_in(view), view) for view in folder.path.glob("*.sqlite")))


def _position_in(view: Path) -> int:
    with suppress(sqlite3.Error), closing(open_read_only(view)) as database:
        (position,) = database.execute("SELECT max(position) FROM progress").fetchone()
        return position if isinstance(position, int) else 0
    return 0


def checked_head(folder: ServerFolder, connection: Connection) -> int:
    """Returns the log's last position, or raises if acknowledged facts are missing from it."""
    position, file = reached(folder)  # first, since the log may grow meanwhile
    head, last = log.head_and_end(connection)
    if last < position:
        salvage = (
            " Without a backup, 'lull backup --salvage FILE' makes one of what is left."
            if last and last >= Snapshots.of(folder).archive.end()
            else " Without a backup, delete the pool's folder to begin anew."
        )
        raise log.LogDamaged(
            f"Redis's log ends at fact {last}, but {file} has seen fact {position}: what was "
            f"acknowledged in between is lost. Stop the pool, and run 'lull restore FILE' with "
            f"the latest backup.{salvage}"
        )
    if head != last:
        token = connection.token
        how = (
            "'systemctl start lull-server' or 'lull server run'"
            if token.authority
            else how_to_start(token.pool)
        )
        raise log.LogDamaged(
            f"Redis's log has {last} facts, but its counter says {head}: something else has "
            f"written to that Redis. {how} repairs the counter."
        )
    return head
