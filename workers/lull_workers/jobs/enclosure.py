"""A job's processes as one thing, to be frozen, thawed and ended together."""

import contextlib
import os
import signal
import time
from typing import Protocol


class Enclosure(Protocol):
    def enter(self) -> None:
        """Called by the job's first process, before it becomes the program."""

    def pids(self) -> set[int]: ...

    def freeze(self, leader: int) -> None: ...

    def thaw(self) -> None: ...

    def kill(self) -> None: ...

    def dispose(self) -> None: ...


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Cgroup:
    """A version 2 control group. Nothing escapes it, and the job cannot tell that it was frozen."""

    def __init__(self, path: str) -> None:
        self._path = path

    def enter(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._path)
        self._write("cgroup.procs", b"0")  # moving oneself is far cheaper than being moved

    def pids(self) -> set[int]:
        try:
            with open(f"{self._path}/cgroup.procs", "rb") as file:
                return set(map(int, file))
        except FileNotFoundError:
            return set()

    def freeze(self, leader: int) -> None:
        self._write("cgroup.freeze", b"1")

    def thaw(self) -> None:
        self._write("cgroup.freeze", b"0")

    def kill(self) -> None:
        try:
            self._write("cgroup.kill", b"1")
        except FileNotFoundError:  # before Linux 5.14
            for pid in self.pids():
                send(pid, signal.SIGKILL)

    def dispose(self) -> None:
        for _ in range(100):
            try:
                return os.rmdir(self._path)
            except FileNotFoundError:
                return None
            except OSError:  # its last processes are still on their way out
                self.kill()
                time.sleep(0.005)
        return None

    def _write(self, name: str, value: bytes) -> None:
        descriptor = os.open(f"{self._path}/{name}", os.O_WRONLY)
        try:
            os.write(descriptor, value)
        finally:
            os.close(descriptor)


class Descendants:
    """Signals, for want of a cgroup. The supervisor adopts orphans, so all stay below it."""

    def __init__(self) -> None:
        self._stopped: set[int] = set()

    def enter(self) -> None:
        pass

    def pids(self) -> set[int]:
        children: dict[int, list[int]] = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
        found = list(children.get(os.getpid(), ()))
        for pid in found:
            found += children.get(pid, ())
        return set(found)

    def freeze(self, leader: int) -> None:
        send(-leader, signal.SIGSTOP)  # nearly always the whole job, and at once
        while running := self.pids() - self._stopped:  # until none has forked in the meantime
            for pid in running:
                send(pid, signal.SIGSTOP)
            self._stopped |= running

    def thaw(self) -> None:
        for pid in self.pids():
            send(pid, signal.SIGCONT)
        self._stopped.clear()

    def kill(self) -> None:
        for pid in self.pids():
            send(pid, signal.SIGKILL)

    def dispose(self) -> None:
        pass
