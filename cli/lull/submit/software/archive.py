"""Packs a tree of files, such as an environment, into a compressed tar archive."""

import io
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from lull.submit.software import store
from lull_formats.elf import libc_needed_by
from lull_formats.errors import InputError

MOST_FILES = 1_000_000


class Link(NamedTuple):
    target: str


# By their name in the archive: a file's or a folder's path, a link, or a file's contents.
Members = Mapping[str, str | Link | bytes]


def tree(path: str, name: str, within: str | None) -> Iterator[tuple[str, str | Link]]:
    """What is at a path, under a new name.

    A link that leads out of the folder `within` is replaced by its target. With None, none is.
    """
    pending = [(path, name, frozenset[str]())]
    for count, (path, name, above) in enumerate(pending):
        if count > MOST_FILES:
            cause = f"{pending[0][0]} holds over {MOST_FILES:,} files"
            raise InputError(cause, "Name a smaller image or environment.")
        if count and os.path.islink(path):
            real, folder = os.path.realpath(path), os.path.realpath(os.path.dirname(path))
            if within is None:
                yield name, Link(os.readlink(path))
                continue
            if all(Path(one).is_relative_to(within) for one in (real, folder)):
                yield name, Link(os.path.relpath(real, folder))
                continue
        if os.path.isfile(path):
            yield name, path
        elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
            yield name, path
            children = sorted(os.listdir(path))
            pending += ((f"{path}/{one}", f"{name}/{one}", above | {real}) for one in children)


def versions(members: Members) -> Iterator[object]:
    """What changes whenever the members do. Bytecode comes and goes by itself."""
    for name, source in members.items():
        if "__pycache__" not in name:
            is_a_file = isinstance(source, str) and os.path.isfile(source)
            yield (
                name,
                store.version_of(source) if isinstance(source, str) and is_a_file else source,
            )


def write(members: Members, to: Path) -> int:
    """Returns the newest version of glibc that a program or a library among them asks for."""
    newest = 0
    with tarfile.open(to, "w:gz", compresslevel=1) as archive:
        for name, source in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(source, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, source.target
                archive.addfile(entry)
            elif isinstance(source, bytes):
                entry.size = len(source)
                archive.addfile(entry, io.BytesIO(source))
            else:
                newest = max(newest, _add(archive, entry, source))
    return newest


def _add(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> int:
    found = os.stat(path)
    entry.mode, entry.mtime = found.st_mode & 0o755 | 0o600, int(found.st_mtime)
    if stat.S_ISDIR(found.st_mode):
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(entry)
        return 0
    with open(path, "rb") as file:
        needed = libc_needed_by(file)
        entry.size = found.st_size
        file.seek(0)
        archive.addfile(entry, file)
    return needed
