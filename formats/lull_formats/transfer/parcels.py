"""A job's output as one tar stream. Both ends run with the rights of the job's user.

Whoever unpacks believes nothing: a parcel may come from a machine whose owner has root.
"""

import errno
import hashlib
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import PurePath
from typing import IO, BinaryIO, NamedTuple, cast

from lull_formats.errors import LullError, excerpt
from lull_formats.paths import NOWHERE
from lull_formats.transfer.plans import (
    STDERR,
    STDOUT,
    Destination,
    Sandbox,
    arriving_name,
    is_inside,
)

CHUNK = 2**18  # small enough to stay in the CPU's cache from one copy to the next
INPUT_TIME = 1_000_000_000  # given to inputs, so that a change to one shows
MOST_FILES = 100_000


class BadParcel(LullError):
    """Trying again would not help."""


class Entry(NamedTuple):
    name: str  # in the parcel
    path: str


def streams_in(folder: str) -> list[Entry]:
    found = (Entry(name, os.path.join(folder, name)) for name in (STDOUT, STDERR))
    return [entry for entry in found if _is_ours(entry.path, folder) and os.path.isfile(entry.path)]


def outputs_in(folder: str, sandbox: Sandbox) -> tuple[list[Entry], list[str]]:
    """With those that the job was to make, and has not."""
    if sandbox.outputs is None:
        changed = (e for e in _listed(folder, "", folder) if e.name not in (STDOUT, STDERR))
        return [e for e in changed if os.path.isfile(e.path) and _is_changed(e.path)], []
    entries: list[Entry] = []
    missing = []
    for name in sandbox.outputs:
        path = os.path.join(folder, name)
        if _is_ours(path, folder):
            entries += _tree(path, arriving_name(name, sandbox.keeps_paths), folder)
        else:
            missing.append(name)
    return entries, missing


def everything_in(folder: str) -> list[Entry]:
    return [e for e in _tree(folder, "", folder) if os.path.isdir(e.path) or _is_changed(e.path)]


def _is_changed(path: str) -> bool:
    return os.stat(path).st_mtime != INPUT_TIME


def _is_ours(path: str, folder: str) -> bool:
    """A file or a folder that does not lie, or lead, outside the job's."""
    real, top = os.path.realpath(path), os.path.realpath(folder)
    return PurePath(real).is_relative_to(top) and (os.path.isfile(real) or os.path.isdir(real))


def _listed(path: str, name: str, folder: str) -> Iterator[Entry]:
    for child in sorted(os.listdir(path)):
        if _is_ours(os.path.join(path, child), folder):
            yield Entry(posixpath.join(name, child), os.path.join(path, child))


def _tree(path: str, name: str, folder: str) -> Iterator[Entry]:
    pending = [Entry(name, path)]
    while pending:
        if (entry := pending.pop()).name:
            yield entry
        if os.path.isdir(entry.path) and (entry.path == path or not os.path.islink(entry.path)):
            pending += _listed(entry.path, entry.name, folder)


def packed(entries: list[Entry]) -> Iterator[bytes]:
    if len(entries) > MOST_FILES:
        raise BadParcel(f"the job has over {MOST_FILES:,} files to return. Have it pack them.")
    for name, path in entries:
        header, found = tarfile.TarInfo(name), os.stat(path)
        header.mode, header.mtime = found.st_mode & 0o777, max(int(found.st_mtime), 0)
        if stat.S_ISDIR(found.st_mode):
            header.type = tarfile.DIRTYPE
            yield header.tobuf()
            continue
        header.size = left = found.st_size
        with open(path, "rb") as file:
            yield header.tobuf()
            while left and (chunk := file.read(min(left, CHUNK))):
                left -= len(chunk)
                yield chunk
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


class _Summing:
    def __init__(self, source: BinaryIO) -> None:
        self._source = source
        self.digest = hashlib.sha256()

    def read(self, size: int) -> bytes:
        self.digest.update(data := self._source.read(size))
        return data


def unpack(
    source: BinaryIO, digest: str, to: Destination, only_streams: bool, durably: bool = True
) -> None:
    """No file gets its name before the whole parcel has proved sound."""
    summing, drafts = _Summing(source), []
    with ExitStack() as cleaning:
        try:
            with tarfile.open(fileobj=cast(BinaryIO, summing), mode="r|", bufsize=CHUNK) as tar:
                for count, member in enumerate(tar):
                    if (
                        count > MOST_FILES
                        or member.issparse()
                        or not (member.isfile() or member.isdir())
                    ):
                        raise BadParcel(f"the returned {excerpt(member.name)} is not a plain file.")
                    if only_streams and member.name not in (STDOUT, STDERR):
                        continue
                    if not (path := _place(member, to)):
                        continue
                    draft = f"{os.path.dirname(path)}/.lull-{digest[:12]}-{os.getpid()}-{count}"
                    cleaning.callback(_discard, draft)
                    try:
                        _write(
                            cast(IO[bytes], tar.extractfile(member)), draft, member.mode, durably
                        )
                    except OSError as error:
                        error.filename = error.filename and path
                        raise
                    drafts.append((draft, path))
        except tarfile.TarError as error:
            raise OSError(errno.EBADMSG, f"the returned files are cut off ({error})") from None
        while summing.read(CHUNK):
            pass
        if summing.digest.hexdigest() != digest:
            raise BadParcel("the returned files do not have their checksum.")
        for draft, path in drafts:
            try:
                os.replace(draft, path)
            except OSError as error:  # on Windows, whenever the file is open elsewhere
                raise OSError(error.errno, error.strerror, path) from None


def _place(member: tarfile.TarInfo, to: Destination) -> str | None:
    """Makes the folders on the way. None if there is no file to write."""
    name = member.name
    top, slash, rest = name.partition("/")
    named = {STDOUT: to.stdout, STDERR: to.stderr}.get(name) or to.remaps.get(name)
    is_expected = named or to.expected is None or top in to.expected
    if not (is_inside(name) and is_expected):
        raise BadParcel(f"the returned name {excerpt(name)} is not one that the job may return.")
    if named == NOWHERE and member.isfile():
        return None
    if named:  # by the user, who may mean a link
        path = os.path.realpath(os.path.join(to.folder, named))
        path = (
            os.path.join(path, os.path.basename(name))
            if member.isfile() and os.path.isdir(path)
            else path
        )
    else:
        root = os.path.realpath(os.path.join(to.folder, to.remaps.get(top, "") if slash else ""))
        path = os.path.join(root, rest if slash and top in to.remaps else name)
        folder = os.path.realpath(path if member.isdir() else os.path.dirname(path))
        if not PurePath(folder).is_relative_to(root):
            raise BadParcel(f"the returned {excerpt(name)} would lead out of {root} by a link.")
    os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
    is_special = named and os.path.exists(path) and not os.path.isfile(path)  # such as /dev/null
    return None if member.isdir() or is_special else path


def _write(source: IO[bytes], path: str, mode: int, durably: bool) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_NOFOLLOW", 0)
    with open(os.open(path, flags, mode & 0o777 | 0o600), "wb") as file:
        shutil.copyfileobj(source, file, CHUNK)
        if durably:  # the server's copy goes once this is reported
            file.flush()
            os.fsync(file.fileno())


def _discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
