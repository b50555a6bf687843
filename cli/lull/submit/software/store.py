"""The user's packed images and environments, kept so that each is made only once."""

import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from lull_formats.software import Format

KEPT_BYTES = 10 * 2**30
_ABANDONED_S = 86_400  # a draft of this age was left by a command that was killed


class Packed(Struct, frozen=True):
    path: str
    digest: str
    size: int
    format: Format
    libc: int = 0  # the oldest glibc that it runs on


# Writes a file at the given path, in a folder that is deleted afterwards. Returns its `libc`.
Maker = Callable[[Path], int]


def folder() -> Path:
    (path := user_cache_path("lull") / "software").mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def described(path: Path, packing: Format, libc: int = 0) -> Packed:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return Packed(str(path), digest, file.tell(), packing, libc)


def version_of(path: str) -> tuple[str, int, int]:
    """What changes whenever the file does."""
    found = os.stat(path)
    return path, found.st_size, found.st_ctime_ns


def made_once(inputs: Iterable[object], packing: Format, make: Maker) -> Packed:
    """The file that was made from these inputs. It is made now if there is none."""
    key = hashlib.sha256(ascii(list(inputs)).encode()).hexdigest()
    with _locked(index := folder() / f"{key}.json"):
        with suppress(OSError, msgspec.DecodeError):
            packed = msgspec.json.decode(index.read_bytes(), type=Packed)
            if os.path.getsize(packed.path) == packed.size:
                os.utime(packed.path)
                return packed
        index.write_bytes(msgspec.json.encode(packed := made(packing, make)))
        return packed


def made(packing: Format, make: Maker) -> Packed:
    with tempfile.TemporaryDirectory(
        prefix="draft-", dir=folder(), ignore_cleanup_errors=True
    ) as work:
        libc = make(draft := Path(work, f"packed.{packing}"))
        packed = described(draft, packing, libc)
        _make_room(packed.size)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        path = draft.replace(folder() / f"{packed.digest}.packed")
    return msgspec.structs.replace(packed, path=str(path))


@contextmanager
def _locked(index: Path) -> Iterator[None]:
    """Two submissions at once then wait for one build."""
    with index.open("ab") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _make_room(size: int) -> None:
    with suppress(FileNotFoundError):  # another submission is making room too
        for draft in folder().glob("draft-*"):
            if draft.stat().st_mtime < time.time() - _ABANDONED_S:
                shutil.rmtree(draft, ignore_errors=True)
        for path in sorted(folder().glob("*.packed"), key=os.path.getmtime, reverse=True):
            if (size := size + path.stat().st_size) > KEPT_BYTES:
                path.unlink()
