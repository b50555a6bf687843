"""Where a desktop keeps unpacked software, and which of it gives way to more.

The cache has a folder for each user, which only the worker may change:

    KEY/root/        the image or the environment. KEY/ is the user's, and nobody else can enter it
    KEY.size         exists once KEY/ is complete, and was modified when a job last used it
    KEY.lock         held while KEY/ is checked, filled or removed
    KEY.SCRATCH.use  a link to the scratch folder of a job that uses KEY/
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lull_workers.base.protocol import SoftwareSpec
from lull_workers.system import locks, rights

KEPT_S = 7 * 86_400  # without being used
_KEY_LENGTH = 24


class Entry(NamedTuple):
    path: str

    @classmethod
    def of(cls, software: SoftwareSpec) -> "Entry | None":
        """None for a folder that is used where it is. Call it with the job's rights."""
        if not (key := software.digest):
            if os.path.isdir(software.path):
                return None
            import hashlib  # it loads OpenSSL, which other jobs can do without

            found = os.stat(software.path)
            version = (software.source, found.st_ino, found.st_size, found.st_mtime_ns)
            key = hashlib.sha256(ascii(version).encode()).hexdigest()
        return cls(os.path.join(software.cache, key[:_KEY_LENGTH]))

    @property
    def root(self) -> str:
        return f"{self.path}/root"

    @property
    def variables_file(self) -> str:
        """What activating an environment adds to a job's variables, as JSON."""
        return f"{self.path}/variables.json"

    @property
    def _size_file(self) -> str:
        return f"{self.path}.size"

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Raises BlockingIOError if it may not wait."""
        path = Path(f"{self.path}.lock")
        while True:
            with open(locks.hold(path, wait), "wb") as lock:
                if os.fstat(lock.fileno()).st_nlink:  # or else its last holder has deleted it
                    try:
                        yield
                    finally:
                        path.unlink(missing_ok=True)
                    return

    def use_for(self, scratch: str) -> None:
        """Keeps the entry for as long as that scratch folder exists."""
        with suppress(FileExistsError):
            os.symlink(scratch, f"{self.path}.{os.path.basename(scratch)}.use")

    def is_complete(self, uid: int) -> bool:
        """Whether the account can use it. A complete entry then counts as just used."""
        with suppress(FileNotFoundError):
            os.utime(self._size_file)
            return os.stat(self.path).st_uid == uid
        return False

    def complete(self, size: int) -> None:
        with open(self._size_file, "w") as file:
            file.write(str(size))

    def record(self) -> tuple[float, int] | None:
        """When it was last used, and its size. None if it is incomplete."""
        with suppress(FileNotFoundError, ValueError), open(self._size_file) as file:
            return os.fstat(file.fileno()).st_mtime, int(file.read())
        return None

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._size_file)
        rights.remove_tree(self.path)

    def is_in_use(self) -> bool:
        """Also deletes the links of the jobs that have ended."""
        folder, key = os.path.split(self.path)
        is_used = False
        for link in (f"{folder}/{name}" for name in os.listdir(folder) if name.startswith(key)):
            if link.endswith(".use") and os.path.exists(link):
                is_used = True
            elif link.endswith(".use"):
                with suppress(FileNotFoundError):
                    os.unlink(link)
        return is_used


def root_of(software: SoftwareSpec) -> str:
    """The folder that holds the job's software. Call it with the job's rights."""
    return entry.root if (entry := Entry.of(software)) else software.path


def make_room(cache: str, wanted: int, quota: int, spare: int) -> bool:
    """Removes unused entries, the oldest first, until `wanted` more bytes fit. False if they don't.

    `spare` is what the disk has beyond its owner's reserve, and may be negative. Entries that are
    incomplete or have expired go in any case.
    """
    records = sorted((entry.record() or (0, 0), entry) for entry in _entries(cache))
    room = min(quota - sum(size for (_, size), _ in records), spare)
    for (used_s, size), entry in records:
        is_in_the_way = room < wanted <= quota or used_s < time.time() - KEPT_S
        with suppress(BlockingIOError):  # a job is filling it
            if not entry.is_in_use() and is_in_the_way:
                with entry.locked(wait=False):
                    if not entry.is_in_use():
                        entry.remove()
                        room += size
    return room >= wanted


def _entries(cache: str) -> Iterator[Entry]:
    with suppress(FileNotFoundError):
        for user in os.listdir(cache):
            names = os.listdir(folder := os.path.join(cache, user))
            yield from {Entry(f"{folder}/{name.partition('.')[0]}") for name in names}
