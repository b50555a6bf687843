"""Gets a supervisor on Linux: one that has just finished a job, or else a fork of the spawner."""

import os
import selectors
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast
from weakref import WeakKeyDictionary

from lull_workers.base import protocol
from lull_workers.base.entry_points import command_for
from lull_workers.base.protocol import CgroupPaths, Link
from lull_workers.system.linux import syscalls
from lull_workers.system.posix.local_socket import SOCKET_NAME

IDLE_S = 2.0  # a supervisor without a job is kept this long


class Starter:
    """Call this in the desktop's folder, since the full path of its socket may be too long."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        on_call: Callable[[Link], None],
        cgroup_paths: CgroupPaths | None,
    ) -> None:
        self._cgroup_paths = cgroup_paths
        self._idle: list[tuple[socket.socket, float]] = []  # each with since when
        self._job_cgroups: WeakKeyDictionary[socket.socket, CgroupPaths | None] = (
            WeakKeyDictionary()
        )
        Path(SOCKET_NAME).unlink(missing_ok=True)
        self._listener = listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(SOCKET_NAME)
        listener.listen(1024)
        selector.register(listener, selectors.EVENT_READ, lambda: on_call(listener.accept()[0]))
        self._start_spawner()

    def next_cgroups(self) -> CgroupPaths | None:
        """The control groups of the idle supervisor that gets the next job, or else new ones."""
        if self._idle and (used := self._job_cgroups.get(self._idle[-1][0])):
            return used
        name = os.urandom(6).hex()
        return self._cgroup_paths and {
            key: where.below(name) for key, where in self._cgroup_paths.items()
        }

    def launch(self, spec: bytes, journal: int, cgroup_paths: CgroupPaths | None) -> Link | None:
        if len(spec) <= protocol.MAX_MESSAGE_BYTES:
            link = self._pass_on(spec, [journal])
        else:
            with open(syscalls.memory_file("plan"), "wb") as file:  # not on disk
                file.write(spec)
                file.seek(0)
                link = self._pass_on(b".", [journal, file.fileno()])
        self._job_cgroups[link] = cgroup_paths
        return link

    def release(self, link: Link) -> None:
        """Keeps a finished supervisor for reuse, unless an earlier worker started it."""
        if (known := cast(socket.socket, link)) in self._job_cgroups:
            self._idle.append((known, time.monotonic()))
        else:
            link.close()

    def stop_idle(self) -> None:
        while self._idle and time.monotonic() > self._idle[0][1] + IDLE_S:
            self._idle.pop(0)[0].close()

    def end_idle(self) -> None:
        """Waits a moment for the idle supervisors to end, and so to leave their control groups."""
        for link, _ in self._idle:
            with suppress(OSError):
                link.shutdown(socket.SHUT_WR)
        while self._idle:
            with self._idle.pop()[0] as link, suppress(OSError):
                link.settimeout(IDLE_S)
                link.recv(1)

    def _pass_on(self, message: bytes, descriptors: list[int]) -> socket.socket:
        while self._idle:
            link, _ = self._idle.pop()
            try:
                socket.send_fds(link, [message], descriptors)
                return link
            except OSError:
                link.close()  # it has died in the meantime
        link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(link, [message], descriptors)
            if self._spawner.poll() is not None:
                self._start_spawner()
            socket.send_fds(self._to_spawner, [b"."], [theirs.fileno()])
        return link

    def _start_spawner(self) -> None:
        self._to_spawner, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._to_spawner.settimeout(0.5)
        with theirs:
            command = command_for(protocol.SPAWNER)
            self._spawner = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)
