"""Snapshots of the pool's state, which bound how much of the log a restart has to read.

Snapshots are only a cache. A snapshot that is damaged, or belongs to another log, is skipped.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from lull_events.host.files import replace_file
from lull_events.model import keys
from lull_events.model.records import PoolState
from lull_events.store.connection import Connection
from lull_services.storage.archive import Archive
from lull_services.storage.folder import ServerFolder

KEPT = 3
_FORMAT = b"lull-snapshot-v1"

logger = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, folder: Path, archive: Archive) -> None:
        self._folder = folder
        self.archive = archive  # holds the facts before the oldest snapshot

    @classmethod
    def of(cls, server: ServerFolder) -> "Snapshots":
        return cls(server.snapshots, Archive(server.archive))

    def save(self, state: PoolState, connection: Connection) -> None:
        self._write(
            msgspec.json.encode(state), state.position, _fact_at(state.position, connection)
        )

    def prepare(self, state: PoolState, connection: Connection) -> Callable[[], None]:
        """Like `save`, but returns the slow part, for another thread to call."""
        copy, last_fact = copy_of(state), _fact_at(state.position, connection)
        return lambda: self._write(_encoded_in_parts(copy), copy.position, last_fact)

    def _write(self, body: bytes, position: int, last_fact: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for draft in (*self._folder.glob(".*.snapshot.*"), self._folder / "unfinished"):
            draft.unlink(missing_ok=True)  # left by a scheduler that was killed while saving
        content = b"\n".join([_header(body, last_fact), body])
        replace_file(self._folder / f"{position:016}.snapshot", content)
        for old in self._newest_first()[KEPT:]:
            old.unlink()

    def load(self, connection: Connection, at_most: int | None = None) -> PoolState:
        """Return the latest valid snapshot at or before `at_most`, or else the log's base."""
        for path in self._newest_first():
            position = int(path.stem)
            if at_most is not None and position > at_most:
                continue
            try:
                header, _, body = path.read_bytes().partition(b"\n")
            except OSError:
                continue  # the scheduler has just deleted this snapshot
            if header == _header(body, _fact_at(position, connection)):
                with suppress(msgspec.DecodeError):  # written by another version
                    return msgspec.json.decode(body, type=PoolState)
            logger.warning("%s is damaged or belongs to another log, and is skipped", path)
        with self.archive.base() as base:
            return base.state()

    def positions(self) -> list[int]:
        return [int(path.stem) for path in self._newest_first()]

    def newest_s(self) -> float:
        """When the latest snapshot was written, or 0."""
        with suppress(IndexError, FileNotFoundError):
            return self._newest_first()[0].stat().st_mtime
        return 0

    def is_intact(self, position: int, connection: Connection) -> bool:
        path = self._folder / f"{position:016}.snapshot"
        header, _, body = path.read_bytes().partition(b"\n") if position else (b"", b"", b"")
        return header == _header(body, _fact_at(position, connection))

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 16 + ".snapshot"), reverse=True)


def _fact_at(position: int, connection: Connection) -> bytes:
    found = connection.call("XRANGE", keys.LOG, position, position)
    return b"".join(field for _, fields in found for field in fields)


def _header(body: bytes, last_fact: bytes) -> bytes:
    """Build the header. Its checksum includes the last fact, to tie the snapshot to its log."""
    digest = hashlib.sha256(body)
    digest.update(last_fact)
    return _FORMAT + b" " + digest.hexdigest().encode()


def _encoded_in_parts(state: PoolState) -> bytes:
    """Encodes record by record, since no other thread runs during one call of the encoder."""
    fields = asdict(state)
    for name in ("clusters", "jobs", "machines"):
        encoded = ((key, msgspec.json.encode(one)) for key, one in fields[name].items())
        fields[name] = {key: msgspec.Raw(text) for key, text in encoded}
    return msgspec.json.encode(fields)


def copy_of(state: PoolState) -> PoolState:
    """Copy everything that `apply` changes in place. The frozen records are shared."""
    rest = msgspec.json.encode(replace(state, clusters={}, jobs={}, machines={}, alike={}))
    return replace(
        msgspec.json.decode(rest, type=PoolState),
        clusters=state.clusters.copy(),
        jobs=state.jobs.copy(),
        machines=state.machines.copy(),
        alike=state.alike.copy(),
    )
