"""Sends files to the server, which stores them by their digests."""

import os
from functools import partial
from itertools import islice

import msgspec

from lull.client.session import Session
from lull_events.store.connection import Connection
from lull_formats.errors import InputError

_CHUNK = 2**20
_BATCH_SIZE = 10_000
_TIMEOUT_S = 60.0


def check_quota(session: Session, path: str, size: int) -> None:
    quota = msgspec.json.decode(session.get("/files/quota", {}, _TIMEOUT_S), type=int)
    if size > quota:
        cause = f"the input {path} alone would exceed {quota // 2**20:,} MB on the server"
        raise InputError(cause, "Ask for a larger TRANSFER_QUOTA_MB.")


def send(session: Session, paths: dict[str, str]) -> None:
    """Sends those of the files that the server lacks. `paths` has them by their digests."""
    pending = iter(paths.items())
    while batch := dict(islice(pending, _BATCH_SIZE)):
        session.read(partial(_send_batch, paths=batch))


def _send_batch(connection: Connection, paths: dict[str, str]) -> None:
    from lull_events.store.web import Web  # which is slow to import

    web = Web(connection, _TIMEOUT_S)
    sizes = msgspec.json.encode({digest: os.path.getsize(path) for digest, path in paths.items()})
    with web.call("POST", "/files/lacking", body=sizes) as response:
        lacking = msgspec.json.decode(response.read(), type=list[str])
    for digest in lacking:
        with open(paths[digest], "rb") as file:
            if web.put("/files/inputs", iter(partial(file.read, _CHUNK), b""))[0] != digest:
                raise InputError(f"{paths[digest]} changed while it was sent", "Submit again.")
