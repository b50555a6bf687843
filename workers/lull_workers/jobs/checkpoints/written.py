"""Which files a job has written. Its mounts are its own, so it did all that happens on them."""

import ctypes
import os
import pwd
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from lull_workers.jobs.checkpoints.namespaces import call
from lull_workers.jobs.program import die_with_parent

MOST = 10_000

_QUIETLY, _ADD_MOUNT, _CLOSED_AFTER_WRITING, _HERE = 0x3, 0x11, 0x8, -100  # of fanotify
_EVENT = struct.Struct("=IBBHQii")


class Written:
    """It knows nothing of files that are still open, nor of any if the kernel lacks fanotify."""

    def __init__(self, account: str | None, folders: Iterable[str], known: list[bytes]) -> None:
        self.paths = set(known)
        self.descriptors: list[int] = []  # to wait on
        self._account = None if account is None else pwd.getpwnam(account)
        self._since_pruning = 0
        if self._account:
            os.initgroups(self._account.pw_name, self._account.pw_gid)
        with suppress(OSError):
            flags = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC
            self.descriptors.append(watch := call("fanotify_init", _QUIETLY, flags))
            mask = ctypes.c_uint64(_CLOSED_AFTER_WRITING)
            with self._as_the_user():
                for folder in folders:
                    with suppress(OSError):
                        call("fanotify_mark", watch, _ADD_MOUNT, mask, _HERE, os.fsencode(folder))

    @contextmanager
    def _as_the_user(self) -> Iterator[None]:
        """Reading an event opens its file."""
        call("setfsuid", self._account.pw_uid if self._account else 0)
        try:
            yield
        finally:
            call("setfsuid", 0)
            die_with_parent()

    def catch_up(self) -> None:
        with self._as_the_user():
            while events := self._read():
                for *_, file, _ in _EVENT.iter_unpack(events):
                    if file >= 0:
                        self._note(os.readlink(b"/proc/self/fd/%d" % file))
                        os.close(file)

    def _read(self) -> bytes:
        while self.descriptors:
            try:
                return os.read(self.descriptors[0], 100 * _EVENT.size)
            except BlockingIOError:
                break
            except OSError:
                continue  # that event's file could not be opened
        return b""

    def _note(self, path: bytes) -> None:
        self._since_pruning += 1
        if len(self.paths) >= MOST and self._since_pruning >= MOST:
            self.paths, self._since_pruning = set(filter(os.path.exists, self.paths)), 0
        if len(self.paths) < MOST and not path.endswith(b" (deleted)"):
            self.paths.add(path)
