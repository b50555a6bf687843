"""A helper's calls to the web service, which has the jobs' files."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lull_events.store.connection import Connection, PoolDown
from lull_events.store.web import Web, WebRefused
from lull_formats.transfer.output_archive import CHUNK

_Result = TypeVar("_Result")

_PATIENCE_S = 600.0  # with a server that is away
_SILENCE_S = 60.0


def with_retries(work: Callable[[Web], _Result], connection: Connection) -> _Result:
    """Tries again while the server is away. Time spent frozen does not count."""
    waited_s = 0.0
    while True:
        began = time.monotonic()
        try:
            return work(Web(connection, _SILENCE_S))
        except PoolDown:
            waited_s += min(time.monotonic() - began, _SILENCE_S) + 1
            if waited_s > _PATIENCE_S:
                raise
            time.sleep(1)


def download(connection: Connection, job: str, digest: str, to: Path, shown_as: str) -> None:
    """Downloads a file that was stored with the job's submission."""

    def fetch(web: Web) -> None:
        found = hashlib.sha256()
        with web.call("GET", f"/files/{job}/inputs/{digest}") as response, to.open("wb") as file:
            while chunk := response.read(CHUNK):
                found.update(chunk)
                file.write(chunk)
            if response.length:
                raise PoolDown("an input was cut off.")
        if found.hexdigest() != digest:
            raise WebRefused(f"the server's copy of {shown_as} is damaged. Submit the job again.")

    with_retries(fetch, connection)
