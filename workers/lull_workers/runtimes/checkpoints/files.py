"""A job's files as they were at a checkpoint. All of this runs with the rights of its user.

Copies lie in the current folder, beside CRIU's images.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import BinaryIO, Literal

import msgspec
from msgspec import Struct, field

from lull_formats.transfer.output_archive import INPUT_TIME
from lull_formats.transfer.plans import STDERR, STDOUT, Sandbox
from lull_workers.runtimes.checkpoints.messages import CheckpointError, CheckpointRequest
from lull_workers.system.linux import kernel

# Limits on copies of files outside a job's own folder. Past them, only a file's length is kept.
LARGEST_COPY, MOST_COPIED = 64 * 2**20, 2**30
# The most bytes of such files that are hashed, since the job waits meanwhile.
MOST_HASHED = 8 * 2**30
_LARGEST_HASHED = 256 * 2**20
_NO_FILES = (b"/proc/", b"/sys/")


class Kept(Struct, frozen=True):
    path: bytes  # a relative one lies in the job's own folder
    kind: Literal["file", "length", "folder", "link", "gone"]
    size: int = 0
    changed_ns: int = 0
    mode: int = 0o700
    target: bytes = b""
    digest: str = ""  # of one at a URL, or of one whose length is kept and that may only grow


class Upload(Struct, frozen=True):
    """A checkpoint at the job's checkpoint_destination."""

    folder: str  # the job's, there
    serial: int  # counts the job's checkpoints from 0, over all its attempts
    names: list[bytes]
    attempt: int
    number: int = 0  # as the server knows it, once all the files have arrived


class Manifest(Struct, frozen=True):
    kept: list[Kept]
    mapped: list[tuple[bytes, str]] = []  # each with its fingerprint
    clocks: dict[str, int] = {}
    leader: int = 0
    # These two replace the list of the job's changes, where the kernel does not report them all.
    why_untracked: str = field(default="", name="doubt")
    present: list[bytes] = []
    program: int = 0  # if that is not the leader
    uploads: list[Upload] = []  # if the copies lie at a URL: the earlier checkpoints, and this one


def inputs_of(request: CheckpointRequest) -> dict[bytes, int | None]:
    """The job's inputs, each with its size, or with None for a folder."""
    sandbox = msgspec.json.decode(request.given, type=Sandbox | None)
    return {i.path: i.size if i.digest else None for i in sandbox.inputs} if sandbox else {}


def in_use_by(pids: Iterable[int]) -> tuple[set[bytes], set[bytes]]:
    """The files that the processes are writing, and those that they have mapped."""
    writing, mapped = set[bytes](), set[bytes]()
    for pid in pids:
        with suppress(OSError):
            for entry in os.scandir(b"/proc/%d/fd" % pid):
                if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    writing.add(os.readlink(entry))
        for line in kernel.read(f"/proc/{pid}/maps").splitlines():
            _, rights, *_, path = line.split(maxsplit=5)
            (writing if rights.startswith(b"rw") and b"s" in rights else mapped).add(path)
    return _plain(writing), _plain(mapped)


def _plain(paths: Iterable[bytes]) -> set[bytes]:
    return {p for p in paths if p[:1] == b"/" and not p.startswith(_NO_FILES) and os.path.isfile(p)}


def fingerprint(path: bytes) -> str:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        is_huge = size > _LARGEST_HASHED
        return f"{size} {'' if is_huge else hashlib.file_digest(file, 'sha256').hexdigest()}"


def check_alike(mapped: Iterable[tuple[bytes, str]]) -> None:
    for path, expected in mapped:
        try:
            differs = "is another file" * (fingerprint(path) != expected)
        except OSError as error:
            differs = f"cannot be read ({error.strerror})"
        if differs:
            raise CheckpointError(f"{os.fsdecode(path)}, which it has mapped, {differs} there")


def changed_in(
    folder: bytes, names: list[str] | None, inputs: Mapping[bytes, int | None] | None = None
) -> Iterator[bytes]:
    """The changed paths, relative, each folder before its contents.

    `names` narrows the search, and must all exist.

    The sizes of the `inputs` tell them from files that took their time by `mv` or `cp -p`.
    """
    pending = os.listdir(folder)
    if names is not None:
        pending = [os.fsencode(os.path.normpath(name).replace(os.sep, "/")) for name in names]
        for name in (name for name in pending if not os.path.lexists(os.path.join(folder, name))):
            raise CheckpointError(f"it did not make {os.fsdecode(name)}")
        pending += {*os.listdir(folder)} & {STDOUT.encode(), STDERR.encode()}
    while pending:
        found = os.lstat(path := os.path.join(folder, name := pending.pop()))
        if stat.S_ISDIR(found.st_mode):
            pending += (b"%s/%s" % (name, child) for child in os.listdir(path))
        is_an_input = inputs is None or inputs.get(name) == found.st_size
        if found.st_mtime != INPUT_TIME or not is_an_input:
            yield name


def gone_from(folder: bytes, inputs: Iterable[bytes]) -> Iterator[Kept]:
    """The inputs that the job has deleted, which the next attempt must delete again."""
    for name in sorted(inputs, reverse=True):
        if not os.path.lexists(os.path.join(folder, name)):
            yield Kept(name, "gone")


def listed(folders: Iterable[str], most: int) -> list[bytes]:
    """Everything in the folders but Lull's own files. Stops after more than `most` entries."""
    found: dict[bytes, None] = {}
    for folder in folders:
        for parent, below, names in os.walk(os.fsencode(os.path.realpath(folder))):
            below[:] = (name for name in below if not name.startswith(b".lull-"))
            others = (name for name in names if not name.startswith((b".lull-", b".nfs")))
            found |= {os.path.join(parent, name): None for name in (*below, *others)}
            if len(found) > most:
                return list(found)[: most + 1]
    return list(found)


def keep(
    inside: Iterable[bytes], folder: bytes, outside: Iterable[bytes], links: bool
) -> list[Kept]:
    kept: list[Kept] = []
    room, unhashed = MOST_COPIED, MOST_HASHED
    for name in (*inside, *sorted(_plain(outside))):
        path, is_outside = os.path.join(folder, name), os.path.isabs(name)
        if links and not is_outside and os.path.islink(path):
            kept.append(Kept(name, "link", target=os.readlink(path)))
        elif os.path.isdir(path):
            kept.append(Kept(name, "folder"))
        elif os.path.isfile(path):
            found = os.stat(path)
            is_copied = not is_outside or found.st_size <= min(LARGEST_COPY, room)
            digest = ""
            if is_copied:
                room -= found.st_size * is_outside
                shutil.copyfile(path, f"kept-{len(kept)}")
            else:
                _sync(path)  # or a power cut could leave it shorter than the checkpoint says
                if found.st_size <= unhashed:
                    unhashed -= found.st_size
                    digest = _digest_of(path, found.st_size)
            known = (found.st_size, found.st_mtime_ns, found.st_mode & 0o777)
            kept.append(Kept(name, "file" if is_copied else "length", *known, digest=digest))
    return kept


def _digest_of(path: bytes, length: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while length and (part := file.read(min(length, 2**20))):
            digest.update(part)
            length -= len(part)
    return digest.hexdigest()


def obstacle(kept: Iterable[Kept]) -> str:
    """Names a file that has no copy and that truncating would not restore, if there is one."""
    for one in (one for one in kept if one.kind == "length"):
        if not os.path.isfile(one.path):
            return f"{os.fsdecode(one.path)} is gone, and was too large to be copied"
        now = os.stat(one.path)
        is_same = (now.st_size, now.st_mtime_ns) == (one.size, one.changed_ns)
        if not (is_same or (one.digest and one.digest == _digest_of(one.path, one.size))):
            return f"{os.fsdecode(one.path)} has changed since, and was too large to be copied"
    return ""


def _sync(path: bytes) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def restore(
    kept: list[Kept], folder: bytes, ran_on: bool, streams: Collection[bytes], label: str
) -> Iterator[bytes]:
    """Restores the files, and yields those whose newer content was set aside.

    If the job has not `ran_on`, whatever is newer is somebody else's doing, and stays.
    """
    for index, one in enumerate(kept):
        path, is_outside = os.path.join(folder, one.path), os.path.isabs(one.path)
        if one.kind == "gone":
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
            continue
        os.makedirs(path if one.kind == "folder" else os.path.dirname(path), exist_ok=True)
        if one.kind == "link":
            with suppress(FileNotFoundError):
                os.unlink(path)
            os.symlink(one.target, path)
        if one.kind in ("folder", "link"):
            continue
        now = os.stat(path) if os.path.exists(path) else None
        if now and is_outside:
            is_same = (now.st_size, now.st_mtime_ns) == (one.size, one.changed_ns)
            if is_same or (now.st_mtime_ns >= one.changed_ns and not ran_on):
                continue
            if path not in streams and _set_aside(path, one, f"kept-{index}", label):
                yield path
        if one.kind == "file":
            shutil.copyfile(f"kept-{index}", path)
        elif now and now.st_size >= one.size:
            os.truncate(path, one.size)
        else:
            raise CheckpointError(f"{os.fsdecode(path)} is shorter than it was at the checkpoint")
        with suppress(PermissionError):  # it belongs to a colleague
            os.chmod(path, one.mode & 0o777)
            os.utime(path, ns=(one.changed_ns, one.changed_ns))


def _set_aside(path: bytes, old: Kept, copy: str, label: str) -> bool:
    """Saves what a restore would remove, such as other jobs' lines. False if there is nothing."""
    folder, name = os.path.split(path)
    with open(path, "rb") as newer:
        found = os.fstat(newer.fileno())
        start = old.size if old.kind == "length" or _begins_with(newer, copy) else 0
        if found.st_size <= start:
            return False
        with open(os.path.join(folder, b".%s.cut-%s" % (name[:200], label.encode())), "ab") as cut:
            os.chmod(cut.name, found.st_mode & 0o666 | 0o600)
            newer.seek(start)
            shutil.copyfileobj(newer, cut)
    return True


def _begins_with(file: BinaryIO, other: str) -> bool:
    with open(other, "rb") as beginning:
        return all(
            file.read(len(part)) == part for part in iter(partial(beginning.read, 2**20), b"")
        )
