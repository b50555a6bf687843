"""A process's namespaces, root, folder, CPUs and environment, and how another process joins them.

The process may have made namespaces of its own, with any files in them. So root joins only those
that root has made, and the rest are joined with the user's rights.
"""

import fcntl
import os
from contextlib import suppress
from io import FileIO

from lull_workers.system.linux import kernel
from lull_workers.system.linux.syscalls import call

_KINDS = ("ipc", "uts", "net", "pid", "time", "mnt")
_GET_OWNER = 0xB701  # NS_GET_USERNS


class Surroundings:
    """Holds them open, so the process may end meanwhile. Raises OSError."""

    def __init__(self, pid: int) -> None:
        def opened(name: str, flags: int = os.O_RDONLY) -> int:
            self._descriptors.append(os.open(f"/proc/{pid}/{name}", flags))
            return self._descriptors[-1]

        self._descriptors: list[int] = []
        self._root, self._folder = opened("root", os.O_PATH), opened("cwd", os.O_PATH)
        with FileIO(opened("environ"), closefd=False) as file:
            pairs = (entry.partition(b"=") for entry in file.readall().split(b"\0"))
        self.environment = {name: value for name, equals, value in pairs if name and equals}
        numbers = kernel.read(f"/proc/{pid}/status").partition(b"NSpid:")[2].partition(b"\n")[0]
        self.inner_pid = int(numbers.split()[-1]) if numbers else pid  # as it sees itself
        self._cpus = os.sched_getaffinity(pid)
        self._workers: list[int] = []  # the namespaces that the worker's rights have made
        self._users: list[int] = []  # a user namespace comes before those that it owns
        for kind in ("user", *_KINDS):
            with suppress(FileNotFoundError):  # this kernel has no such namespaces
                if not _is_own(namespace := opened(f"ns/{kind}"), kind):
                    self._descriptors.append(owner := fcntl.ioctl(namespace, _GET_OWNER))
                    is_workers = kind != "user" and _is_own(owner, "user")
                    if is_workers:
                        self._workers.append(namespace)
                    elif kind == "net" and self._is_outer(owner):
                        self._users[:0] = owner, namespace
                    else:
                        self._users.append(namespace)

    def _is_outer(self, owner: int) -> bool:
        """Whether a user namespace is not the process's own, as with a container inside it."""
        return bool(self._users) and not os.path.sameopenfile(owner, self._users[0])

    def __del__(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def join_as_worker(self) -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, self._cpus)
        for namespace in self._workers:
            call("setns", namespace, 0)

    def join_as_user(self) -> None:
        """After this, nothing can be imported: a container has no Python."""
        for namespace in self._users:
            call("setns", namespace, 0)
        if not os.path.samestat(os.fstat(self._root), os.stat("/")):
            os.fchdir(self._root)
            os.chroot(".")
        os.fchdir(self._folder)


def _is_own(namespace: int, kind: str) -> bool:
    return os.path.samestat(os.fstat(namespace), os.stat(f"/proc/self/ns/{kind}"))
