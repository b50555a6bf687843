"""Keeps a program's own checkpoints at its checkpoint_destination, in HTCondor's layout.

The server gets only the manifest, and only after all the files have arrived. So it never lists a
checkpoint that was cut off, and the manifest's digests show one that was damaged later.
"""

import errno
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from lull_events.model.requests import Outcome, Unrestorable, Unstartable
from lull_formats.transfer import urls
from lull_formats.transfer.plans import Sandbox, is_inside
from lull_workers.base.protocol import CANNOT_FETCH_INPUT
from lull_workers.runtimes.checkpoints.files import Kept, Manifest, Upload
from lull_workers.runtimes.checkpoints.messages import CheckpointRequest
from lull_workers.transfer.urls.client import Client
from lull_workers.transfer.urls.store import Failure, TooLarge

_LIST = "_condor_checkpoint_MANIFEST"


class Destination:
    """Make it with the worker's rights, and use it with the job's, in the folder of the copies."""

    def __init__(self, request: CheckpointRequest) -> None:
        remote = msgspec.json.decode(request.given, type=Sandbox).remote
        assert remote and request.sandbox
        self._request, self._url = request, remote.checkpoints
        self._jobs_folder = remote.checkpoint_folder
        self._client = Client(remote, [urls.scheme_of(self._url)], request.sandbox)
        # What lies at the destination, oldest first, from one run of the helper to the next.
        self._record = Path(request.checkpointing.folder, "uploads").open("a+b", buffering=0)  # noqa: SIM115
        self._record.seek(0)
        self._uploads: list[Upload] = []
        with suppress(ValueError):
            self._uploads = msgspec.json.decode(self._record.read(), type=list[Upload])

    def send(self, kept: list[Kept], is_recorded: Callable[[Upload], bool]) -> Manifest:
        """Uploads the copies, and deletes them here. Raises Failure."""
        digests = {index: _digest(index) for index, one in enumerate(kept) if one.kind == "file"}
        with self._client:
            self._remove_unneeded(is_recorded)
            serial = self._uploads[-1].serial + 1 if self._uploads else 0
            names = [kept[index].path for index in digests]
            upload = Upload(self._jobs_folder, serial, names, self._request.attempt)
            self._note([*self._uploads, upload])
            for index in digests:
                self._client.upload(f"kept-{index}", self._url_of(upload, kept[index].path))
                os.unlink(f"kept-{index}")
            Path(_LIST).write_bytes(_listing(upload, [*digests.values()]))
            self._client.upload(_LIST, self._url_of(upload, _list_name(upload)))
            os.unlink(_LIST)
        self._note([*self._uploads[:-1], replace(upload, number=self._request.number)])
        described = [replace(one, digest=digests.get(index, "")) for index, one in enumerate(kept)]
        return Manifest(described, uploads=self._uploads)

    def fetch(self, manifest: Manifest) -> Outcome | None:
        """Downloads the copies. None if they are all whole."""
        if not (manifest.uploads and all(map(self._is_the_jobs, manifest.uploads))):
            return Unrestorable("its manifest is damaged", is_lost=True)
        upload = manifest.uploads[-1]
        with self._client:
            for index, one in enumerate(manifest.kept):
                if one.kind == "file" and (failure := self._fetch(upload, index, one)):
                    return failure
        self._note(manifest.uploads)
        return None

    def remove_all(self) -> None:
        # An earlier attempt may have been cut off in the middle of one more.
        unknown = [replace(last, serial=last.serial + 1) for last in self._uploads[-1:]]
        with self._client, suppress(Failure):
            for upload in (*self._uploads, *unknown):
                self._remove(upload)
            for folder in {upload.folder for upload in self._uploads}:
                self._client.remove_folder(urls.joined(self._url, folder))

    def _fetch(self, upload: Upload, index: int, wanted: Kept) -> Outcome | None:
        url = self._url_of(upload, wanted.path)
        try:
            with suppress(TooLarge):
                self._client.download(url, f"kept-{index}", wanted.size)
                if _digest(index) == wanted.digest:
                    return None
            return Unrestorable(f"{urls.shown(url)[:1000]} is damaged", is_lost=True)
        except Failure as failure:
            reason = f"Failed to fetch the job's checkpoint: {failure}"
            if failure.number not in (errno.ENOENT, 404, 410):  # it may well be there
                return Unstartable(reason, CANNOT_FETCH_INPUT, failure.number)
            folder = urls.joined(self._url, upload.folder)
            if urls.scheme_of(url) == "file" and not os.path.isdir(urls.path_of(folder)):
                advice = f"Mount {urls.path_of(folder)[:1000]}, or create it empty to start afresh"
                return Unstartable(f"{reason}. {advice}", CANNOT_FETCH_INPUT, failure.number)
            return Unrestorable(f"a file is gone ({failure})", is_lost=True)

    def _remove_unneeded(self, is_recorded: Callable[[Upload], bool]) -> None:
        """Removes one that was cut off, and those that the server has dropped for newer ones."""
        whole = [upload for upload in self._uploads if upload.number]
        oldest = next((index for index, one in enumerate(whole) if is_recorded(one)), 0)
        left = []
        for upload in self._uploads:
            if upload in whole[oldest:]:
                left.append(upload)
                continue
            try:
                self._remove(upload)
            except Failure as failure:  # the next upload takes the place of one that was cut off
                left += [upload] * bool(failure.is_passing and upload.number)
        self._note(left)

    def _remove(self, upload: Upload) -> None:
        for name in (_list_name(upload), *upload.names):
            self._client.remove(self._url_of(upload, name))
        self._client.remove_folder(self._url_of(upload, b""))

    def _note(self, uploads: list[Upload]) -> None:
        self._uploads = uploads
        self._record.truncate(0)
        self._record.write(msgspec.json.encode(uploads))

    def _url_of(self, upload: Upload, name: bytes) -> str:
        return urls.joined(self._url, f"{upload.folder}/{upload.serial:04}/{os.fsdecode(name)}")

    def _is_the_jobs(self, upload: Upload) -> bool:
        """A manifest may come from a guest, and says what is deleted with the user's rights."""
        is_its_folder = re.fullmatch(rf"lull_{re.escape(self._request.job)}_\d+", upload.folder)
        return bool(is_its_folder) and all(is_inside(os.fsdecode(name)) for name in upload.names)


def _digest(index: int) -> str:
    with open(f"kept-{index}", "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_name(upload: Upload) -> bytes:
    return f"{_LIST}.{upload.serial:04}".encode()


def _listing(upload: Upload, digests: list[str]) -> bytes:
    """HTCondor's manifest: the lines of `sha256sum -b`, and then such a line for those lines."""

    def line(digest: str, name: bytes) -> bytes:
        escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
        return b"%s%s *%s\n" % (b"\\" * (escaped != name), digest.encode(), escaped)

    lines = b"".join(map(line, digests, upload.names))
    return lines + line(hashlib.sha256(lines).hexdigest(), _list_name(upload))
