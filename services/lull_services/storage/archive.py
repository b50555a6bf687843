"""The older part of the log, in compressed and checksummed segments on the server's disk.

A segment is gzip: a line with its format and the SHA-256 of the rest, then one fact a line.
"""

import gzip
import hashlib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from lull_events.host.files import write_private
from lull_events.model import facts, keys
from lull_events.model.facts import Logged
from lull_events.store import log
from lull_events.store.connection import Connection, StreamEntry, position_of
from lull_events.store.log import LogDamaged
from lull_services.storage.base import Base

FACTS_PER_SEGMENT = 20_000
_BYTES_PER_SEGMENT = 32 * 2**20
_FORMAT = b"lull-segment-v1"
_ADVICE = "Copy it from a backup: see 'Recovery' in docs/backup.md."


class Segment(NamedTuple):
    first: int
    last: int
    path: Path

    def facts(self) -> list[bytes]:
        try:
            status = self.path.stat()
            found = _read(self.path, status.st_mtime_ns, status.st_size)
        except (OSError, EOFError, zlib.error, ValueError) as error:
            raise LogDamaged(f"the segment {self.path} is damaged ({error}). {_ADVICE}") from None
        if len(found) != self.last - self.first + 1:
            raise LogDamaged(f"the segment {self.path} has the wrong facts. {_ADVICE}")
        return found


@lru_cache(maxsize=2)
def _read(path: Path, *version: int) -> list[bytes]:
    header, _, body = gzip.decompress(path.read_bytes()).partition(b"\n")
    if header != _header(body):
        raise ValueError("its checksum does not match")
    return body.split(b"\n")


def _header(body: bytes) -> bytes:
    return _FORMAT + b" " + hashlib.sha256(body).hexdigest().encode()


class Archive(NamedTuple):
    folder: Path

    def segments(self) -> list[Segment]:
        paths = sorted(self.folder.glob(f"{'[0-9]' * 16}-{'[0-9]' * 16}.segment"))
        return [Segment(int(path.stem[:16]), int(path.stem[17:]), path) for path in paths]

    def base(self) -> AbstractContextManager[Base]:
        return Base.opened(self.folder)

    def start(self) -> int:
        """The position after which the log begins. It is 0 unless retention has deleted facts."""
        with self.base() as base:
            return base.position

    def has_facts_after(self, position: int) -> bool:
        """Reads the base only if it must, so a damaged one stops no view that is up to date."""
        return position >= self.end() or position >= self.start()

    def end(self) -> int:
        return max((segment.last for segment in self.segments()), default=0)

    def damage(self) -> Iterator[str]:
        """Read every segment, and describe each one that is missing or damaged."""
        try:
            with self.base() as base:
                base.check()
        except LogDamaged as error:
            yield str(error)
            return
        expected = base.position + 1
        for segment in (one for one in self.segments() if one.last > base.position):
            if segment.first != expected:
                yield str(self._missing(expected))
            expected = segment.last + 1
            try:
                segment.facts()
            except LogDamaged as error:
                yield str(error)

    def _missing(self, position: int) -> LogDamaged:
        return LogDamaged(f"the segment from fact {position} is not in {self.folder}. {_ADVICE}")

    def entries(self, after: int) -> list[StreamEntry]:
        """Read the page after that position, in the form of Redis's stream entries."""
        for segment in self.segments():
            if segment.first <= after + 1 <= segment.last:
                page = segment.facts()[after + 1 - segment.first :][: log.PAGE]
                return [
                    (b"%d-0" % n, [facts.VERSION, fact]) for n, fact in enumerate(page, after + 1)
                ]
        raise self._missing(after + 1)

    def completed(self, entries: list[StreamEntry], after: int) -> list[StreamEntry]:
        """Return Redis's entries, or the archive's if the facts after `after` are archived."""
        return self.entries(after) if log.has_moved(entries, after) else entries

    def pages(self, connection: Connection, after: int = 0) -> Iterator[list[Logged]]:
        """Yield the log after that position, first from the archive and then from Redis."""
        while entries := self.completed(connection.read_stream(keys.LOG, after, log.PAGE), after):
            yield log.decode_page(entries, after)
            after += len(entries)

    def copy_from(self, connection: Connection, up_to: int) -> None:
        after = self.end()
        gathered: list[bytes] = []
        while after + len(gathered) < up_to:
            position = after + len(gathered)
            entries = connection.read_stream(keys.LOG, position, min(log.PAGE, up_to - position))
            if not entries or position_of(entries[-1][0]) != position + len(entries):
                raise self._missing(position + 1)
            gathered += (fields[1] for _, fields in entries)
            is_full = (
                len(gathered) >= FACTS_PER_SEGMENT or sum(map(len, gathered)) > _BYTES_PER_SEGMENT
            )
            if is_full or after + len(gathered) == up_to:
                self._write(after + 1, gathered)
                after, gathered = after + len(gathered), []

    def _write(self, first: int, texts: Sequence[bytes]) -> None:
        body = b"\n".join(texts)
        path = self.folder / f"{first:016}-{first + len(texts) - 1:016}.segment"
        write_private(path, gzip.compress(_header(body) + b"\n" + body, compresslevel=3, mtime=0))
