"""A job's processes as one thing, to be frozen, thawed and ended together."""

import contextlib
import os
import signal
from typing import Protocol

from lull_workers.system.linux import kernel
from lull_workers.system.linux.cgroup import ControlGroup

_V1_STATE = "freezer.state"


class ProcessTree(Protocol):
    def pids(self) -> set[int]: ...

    def freeze(self, leader: int) -> None: ...

    def thaw(self) -> None: ...

    def kill(self) -> None: ...


def send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


class Cgroup:
    """Freezes by control group, which nothing escapes and which the job cannot detect."""

    def __init__(self, group: ControlGroup) -> None:
        self._group = group

    def pids(self) -> set[int]:
        return self._group.pids()

    def freeze(self, leader: int) -> None:
        self._group.write(*(("cgroup.freeze", 1) if self._group.v2 else (_V1_STATE, "FROZEN")))

    def thaw(self) -> None:
        self._group.try_write(*(("cgroup.freeze", 0) if self._group.v2 else (_V1_STATE, "THAWED")))

    def kill(self) -> None:
        if not self._group.try_write("cgroup.kill", 1):  # version 1, or before Linux 5.14
            for pid in self.pids():
                send(pid, signal.SIGKILL)
            self.thaw()  # under version 1, the frozen do not die


class Descendants:
    """Freezes by signals where there is no cgroup. Orphans pass to the supervisor, and count."""

    def __init__(self, spared: int = 0) -> None:
        """`spared` is a process that is no part of the job, nor is the session that it leads."""
        self._spared = spared
        self._stopped: set[int] = set()

    def pids(self) -> set[int]:
        return set(self.in_order())

    def below(self, top: int) -> list[int]:
        """That process's descendants, parents before their children."""
        children: dict[int, list[int]] = {}
        spared = set()
        for pid in kernel.all_pids():
            if stat := kernel.stat(pid):
                children.setdefault(int(stat[kernel.PARENT]), []).append(pid)
                if self._spared and self._spared in (pid, int(stat[kernel.SESSION])):
                    spared.add(pid)
        found = list(children.get(top, ()))
        for pid in found:
            found += children.get(pid, ())
        return [pid for pid in found if pid not in spared]

    def freeze(self, leader: int) -> None:
        if leader and leader != self._spared:
            send(-leader, signal.SIGSTOP)  # nearly always the whole job, and at once
        # Until none has forked in the meantime.
        while running := [pid for pid in self.in_order() if pid not in self._stopped]:
            for pid in running:
                send(pid, signal.SIGSTOP)
            self._stopped.update(running)

    def in_order(self) -> list[int]:
        """Parents first: a shell that sees its child stop puts it into the background."""
        return self.below(os.getpid())

    def thaw(self) -> None:
        for pid in reversed(self.in_order()):
            send(pid, signal.SIGCONT)
        self._stopped.clear()

    def kill(self) -> None:
        for pid in self.pids():
            send(pid, signal.SIGKILL)
