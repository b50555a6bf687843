"""The transfer helper's work for a job that has URLs. Only such a job imports this, and fsspec."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import msgspec

from lull_events.model.measures import Moved, Route
from lull_formats.errors import InputError, excerpt
from lull_formats.transfer import urls
from lull_formats.transfer.output_archive import INPUT_TIME, Entry
from lull_formats.transfer.plans import STDERR, STDOUT, Input, is_inside
from lull_formats.transfer.remote import Remote
from lull_workers.system import rights
from lull_workers.transfer import DOWNLOADS_SUFFIX
from lull_workers.transfer.urls.client import Client
from lull_workers.transfer.urls.store import Failure as Failure
from lull_workers.transfer.urls.store import TooLarge as TooLarge


class Downloaded(NamedTuple):
    route: Route
    file: Input


def _route(url: str) -> Route:
    return cast(Route, urls.scheme_of(url).upper())


def _list_of(folder: str) -> Path:
    return Path(folder + DOWNLOADS_SUFFIX, "list")


class Downloader:
    """Make it with the worker's rights, and run it with the job's."""

    def __init__(self, remote: Remote, folder: str) -> None:
        self._downloads, self._folder = remote.downloads, folder
        self._client = Client(remote, {urls.scheme_of(one.url) for one in remote.downloads}, folder)
        rights.make_private_folder(_list_of(folder).parent)
        self._list: BinaryIO = _list_of(folder).open("xb")

    def run(self, room: int | None) -> None:
        """Fetches at most that many bytes. The job starts only if this returns."""
        done = []
        with self._client as client, self._list:
            for name, url, executable in self._downloads:
                if not is_inside(name):
                    raise InputError(f"no input can be called {excerpt(name)} here", "Rename it.")
                client.download(url, path := os.path.join(self._folder, name), room)
                with open(path, "rb") as file:
                    digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
                os.chmod(path, 0o755 if executable else 0o644)
                os.utime(path, (INPUT_TIME, INPUT_TIME))
                room = None if room is None else room - size
                done.append(Downloaded(_route(url), Input(name.encode(), digest, size, executable)))
            self._list.write(msgspec.json.encode(done))


def downloaded(folder: str) -> list[Downloaded]:
    """What was fetched for the job. Call it with the worker's rights."""
    with suppress(FileNotFoundError):
        return msgspec.json.decode(_list_of(folder).read_bytes(), type=list[Downloaded])
    return []


class Uploader:
    """Make it with the worker's rights, and run it with the job's."""

    def __init__(self, remote: Remote, folder: str) -> None:
        self._remote = remote
        self._client = Client(remote, remote.upload_schemes(), folder)
        self.moved: list[Moved] = []
        self.failure: Failure | None = None

    def run(self, entries: list[Entry]) -> list[Entry]:
        """Sends the files that have a URL, and returns the others. A failure leaves the rest."""
        others = []
        with self._client as client:
            for entry in entries:
                url = entry.name not in (STDOUT, STDERR) and self._remote.url_for(entry.name)
                if url and os.path.isdir(entry.path):
                    continue
                if url and not self.failure:
                    try:
                        client.upload(entry.path, url)
                        self.moved.append(Moved(_route(url), 1, os.path.getsize(entry.path)))
                        continue
                    except Failure as failure:
                        self.failure = failure
                others.append(entry)
        return others
