"""Downloads a file that was stored with a job's submission."""

import hashlib
from pathlib import Path

from lull_events.store.connection import Connection, PoolDown
from lull_events.store.web import Web, WebRefused
from lull_formats.transfer.output_archive import CHUNK
from lull_workers.transfer.helper import with_retries


def download(connection: Connection, job: str, digest: str, to: Path, shown_as: str) -> None:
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
