"""Copies files to the standby, since Redis replicates only what is in Redis.

Whoever stores a file that an acknowledgement rests on calls `secure` first. The rest, and every
deletion, reaches the standby with the next `mirror`.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from lull_services.storage.folder import ServerFolder
from lull_services.storage.sqlite import open_read_only
from lull_services.storage.standby import standing
from lull_services.storage.standby.peers import Peer, PeerFailed

Stamps = dict[str, tuple[int, int]]  # each file's size and time of change, by its name

# The base follows the segments, so that one is listed which covers any that were just deleted.
# Names count from the pool's folder. The views are left out, since the standby computes its own.
_PATTERNS = (
    *("server/archive/*.segment", "server/archive/base", "server/snapshots/*.snapshot"),
    *("server/files/*/*", "server/checkpoints/*/*", "server/signed-out/*"),
    *("server/settings.json", "server/epoch.json", "server/tickets.key", "server/high-water"),
    *("pool.conf", "groups/*.conf"),
)
_COPIED = re.compile(
    "|".join(re.escape(one).replace(r"\*", r"(?!\.|unfinished-)[^/\0]+") for one in _PATTERNS)
)
OUTBOX = "server/mail.sqlite"
TIMEOUT_S = 120.0  # the standby syncs a whole file before it answers
_PATIENCE_S = 20.0
_CHUNK = 2**20

logger = logging.getLogger(__name__)


def is_copied(name: str) -> bool:
    return bool(_COPIED.fullmatch(name))


def stamps_in(folder: ServerFolder, paths: Iterable[Path] | None = None) -> Stamps:
    """The stamps of those files, or of all that are copied."""
    root, found = folder.path.parent, {}
    for path in (
        (p for one in _PATTERNS for p in sorted(root.glob(one))) if paths is None else paths
    ):
        if is_copied(name := path.relative_to(root).as_posix()):
            with suppress(FileNotFoundError):
                status = path.stat()
                found[name] = (status.st_size, status.st_mtime_ns)
    return found


def failure_marker(folder: ServerFolder) -> Path:
    """Exists from a failed copy until the standby is recorded as behind, or a copy succeeds."""
    return folder.path / "standby.failed"


def secure(folder: ServerFolder, paths: Iterable[Path]) -> None:
    """Returns once the standby has these files, or is recorded as behind."""
    _insist(folder, partial(_send_lacking, folder, stamps_in(folder, paths)))


def secure_outbox(folder: ServerFolder) -> None:
    """Like `secure`, for the mail that waits."""
    _insist(folder, partial(send_outbox, folder))


def _insist(folder: ServerFolder, send: Callable[[Peer], None]) -> None:
    deadline = None
    while (own := standing.read(folder)).is_active:
        if not own.waits:
            return None
        try:
            with closing(Peer(folder, own.record.standby, TIMEOUT_S)) as peer:
                send(peer)
            if deadline:
                failure_marker(folder).unlink(missing_ok=True)
            return None
        except PeerFailed as failure:
            failure_marker(folder).touch()
            if deadline is None:
                logger.warning("a copy waits for the standby: %s", failure)
                deadline = time.monotonic() + _PATIENCE_S
            if time.monotonic() > deadline:
                break
            time.sleep(0.25)
    raise OSError(0, "its standby has taken over, or it reaches neither standby nor witness")


def mirror(folder: ServerFolder, peer: Peer) -> None:
    """Makes the standby's files equal to those that are here when it begins."""
    # Theirs first, so that a file that is stored meanwhile is not taken for a deleted one.
    theirs = peer.ask("/list", None, Stamps)
    ours = stamps_in(folder)
    _send_lacking(
        folder, {name: one for name, one in ours.items() if theirs.get(name) != one}, peer
    )
    if gone := {name: stamp for name, stamp in theirs.items() if name not in ours}:
        peer.ask("/delete", gone, bool)


def _send_lacking(folder: ServerFolder, stamps: Stamps, peer: Peer) -> None:
    for name in peer.ask("/lacking", stamps, list[str]) if stamps else ():
        with suppress(FileNotFoundError):
            _send(folder.path.parent / name, name, peer)


def _send(path: Path, name: str, peer: Peer) -> None:
    """Sends the file again if it was replaced meanwhile, since this copy may have come last."""
    sent = None
    while sent != path.stat().st_ino:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            chunks = _chunks(file.read, status.st_size)
            peer.send("PUT", f"/{status.st_mtime_ns}/{name}", chunks, status.st_size)
        sent = status.st_ino


def _chunks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := read(min(size, _CHUNK))):
            raise OSError("the file has shrunk")
        size -= len(chunk)
        yield chunk


def send_outbox(folder: ServerFolder, peer: Peer) -> None:
    """Sends the outbox as of one transaction. The lock keeps an older copy from coming last."""
    with standing.exclusively(folder.lock_file("outbox")):
        if folder.outbox.exists() and folder.outbox.stat().st_size:
            with closing(open_read_only(folder.outbox)) as database:
                content = database.serialize()
            peer.send("PUT", f"/{time.time_ns()}/{OUTBOX}", content, len(content))
