"""This machine's standing, and what it needs to reach the others, in the server's folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from lull_events.host.files import write_private
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby.rules import Standing


class Links(Struct, frozen=True):
    """The same on all three machines."""

    sentinel_port: int
    peer_port: int
    sentinel_secret: str
    replica_secret: str = ""  # which the witness does not get


class _Stored(Struct):
    standing: Standing
    links: Links


def _read(folder: ServerFolder) -> _Stored:
    try:
        return msgspec.json.decode(folder.standing.read_bytes(), type=_Stored)
    except msgspec.DecodeError as error:
        advice = "Replace this machine as docs/failover.md describes."
        raise LullError(f"{folder.standing} is damaged ({error}). {advice}") from None


def read(folder: ServerFolder) -> Standing:
    return _read(folder).standing


def links(folder: ServerFolder) -> Links:
    return _read(folder).links


def write(folder: ServerFolder, standing: Standing, new_links: Links | None = None) -> Standing:
    stored = _Stored(standing, new_links or links(folder))
    write_private(folder.standing, msgspec.json.encode(stored))
    return standing


def is_witness(folder: ServerFolder) -> bool:
    return folder.standing.exists() and not links(folder).replica_secret


@contextmanager
def locked(folder: ServerFolder) -> Iterator[Standing]:
    """The standing, which no other thread or process changes inside the block."""
    with exclusively(folder.lock_file("standing")):
        yield read(folder)


@contextmanager
def exclusively(lock_file: Path) -> Iterator[None]:
    with lock_file.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
