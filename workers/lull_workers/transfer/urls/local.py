"""`file:` URLs, which name paths on the desktop."""

import errno
import os
import shutil
import stat
import sys
from contextlib import suppress

from fsspec.implementations.local import LocalFileSystem

from lull_formats.durability import sync_folder
from lull_formats.transfer import urls
from lull_workers.transfer.urls.store import CHUNK, Draft, Failure, Progress, Store


def _path_of(url: str) -> str:
    path = urls.path_of(url)
    real = os.path.realpath(path[1:] if sys.platform == "win32" and path[2:3] == ":" else path)
    if real.startswith("/proc/"):  # which would be the helper's view, and not the job's
        raise Failure("it is not a plain file")
    return real


class LocalStore(Store):
    _files = LocalFileSystem(auto_mkdir=True)

    async def get(self, url: str, draft: Draft, progress: Progress) -> None:
        found = os.stat(path := _path_of(url))
        if not stat.S_ISREG(found.st_mode):
            raise Failure("it is not a plain file")
        draft.restart(found.st_size)
        with self._files.open(path, "rb") as file:
            while chunk := file.read(CHUNK):
                progress.relative_update(draft.write(chunk))

    async def put(self, path: str, url: str, progress: Progress) -> None:
        """Writes under another name first, so that nobody sees half a file."""
        if os.path.exists(target := _path_of(url)) and not os.path.isfile(target):
            raise Failure("something other than a plain file has that name", errno.EEXIST)
        folder = os.path.dirname(target)
        draft = os.path.join(folder, f".lull-{os.urandom(6).hex()}")
        try:
            with open(path, "rb") as source, self._files.open(draft, "wb") as file:
                while chunk := source.read(CHUNK):
                    progress.relative_update(file.write(chunk))
                file.flush()
                os.fsync(file.fileno())
            os.chmod(draft, os.stat(path).st_mode & 0o777)
            os.replace(draft, target)
            sync_folder(folder)
        finally:
            with suppress(OSError):
                os.unlink(draft)

    async def remove(self, url: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(_path_of(url))

    def remove_folder(self, url: str) -> None:
        shutil.rmtree(_path_of(url), ignore_errors=True)

    def failure_of(self, error: Exception) -> Failure:
        return Failure.of_file(error) if isinstance(error, OSError) else Failure("it is no path")
