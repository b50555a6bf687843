"""Reading what is new in a growing file, which its job may also begin again."""

import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_CHUNK_BYTES = 2**16
_REMEMBERED_BYTES = 256
_CAREFULLY = sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


class Position(NamedTuple):
    """How far a reader has come. It holds for a copy of the file on another machine too."""

    offset: int = 0
    before: bytes = b""  # what ends there, by which a rewritten file is noticed
    last_bytes: int | None = None  # until the first reading: how much of the end is wanted

    def after(self, offset: int, data: bytes) -> "Position":
        before = self.before if offset == self.offset else b""
        return Position(offset + len(data), (before + data)[-_REMEMBERED_BYTES:])


def open_plain(path: str) -> BinaryIO:
    """Opens a file that a job has named, and never waits for a FIFO."""
    if not stat.S_ISREG(os.stat(path).st_mode):  # merely opening a device can have effects
        raise OSError(errno.EINVAL, "It is not a plain file")
    return os.fdopen(os.open(path, os.O_RDONLY | _CAREFULLY), "rb", buffering=0)


def unread(file: BinaryIO, position: Position) -> Iterator[tuple[int, bytes]]:
    """Yields offsets with their data. Empty data says that the position has jumped.

    It stops at the file's present size, since a job may write faster than this reads.
    """
    size = os.fstat(file.fileno()).st_size
    offset, before, last_bytes = position
    file.seek(max(offset - len(before), 0))
    if last_bytes is not None:
        yield (offset := file.seek(max(size - last_bytes, 0))), b""
    elif size < offset or file.read(len(before)) != before:
        yield (offset := file.seek(0)), b""
    while offset < size and (data := file.read(_CHUNK_BYTES)):
        yield offset, data
        offset += len(data)
