"""The worker's ends of its connections to the processes that watch for the owner."""

import contextlib
import logging
import os
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from lull_workers import addresses
from lull_workers.jobs import marks
from lull_workers.owner import reports
from lull_workers.owner.reports import Health, Input, Login, Logins

_RESTART_S = 1
_MAX_REPORTS_A_TICK = 200
_MAX_SOURCES = 32
_MAX_WATCHERS_A_USER = 8

logger = logging.getLogger(__name__)


class Link:
    def __init__(
        self,
        connection: socket.socket,
        uid: int,
        selector: selectors.BaseSelector,
        on_input: Callable[[Input], None],
    ) -> None:
        self.uid = uid
        self.health: dict[tuple[str, str], Health] = {}
        self.logins: tuple[Login, ...] = ()
        self.is_open = True
        self._allowance = _MAX_REPORTS_A_TICK
        self._connection = connection
        self._selector = selector
        self._on_input = on_input
        connection.setblocking(False)
        selector.register(connection, selectors.EVENT_READ, self._read)

    def tick(self) -> None:
        self._allowance = _MAX_REPORTS_A_TICK

    def close(self) -> None:
        if self.is_open:
            self.is_open, self.health = False, {}
            self._selector.unregister(self._connection)
            self._connection.close()

    def _read(self) -> None:
        try:
            report = reports.decode(self._connection.recv(reports.MAX_BYTES))
        except BlockingIOError:
            return
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):  # its end, or nonsense
            self.close()
            return
        match report:
            case Input():
                self._on_input(report)
            case Health():
                self.health[report.kind, report.place] = report
            case Logins():
                self.logins = report.graphical
        self._allowance -= 1
        if self._allowance < 0 or len(self.health) > _MAX_SOURCES:
            self.close()


Connect = Callable[[socket.socket, int], Link]


class Child:
    """A process of the worker's own. It ends when its link closes, so also when the worker dies."""

    def __init__(self, module: str, arguments: list[str], connect: Connect) -> None:
        self.link: Link | None = None
        self._command = [sys.executable, "-P", "-m", f"lull_workers.owner.{module}", *arguments]
        self._connect = connect
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0

    def tick(self, is_needed: Callable[[], bool] = lambda: True) -> None:
        if self.link and self.link.is_open:
            self.link.tick()
        elif self._process and self._process.poll() is None:
            self._process.kill()
        elif time.monotonic() >= self._start_at and is_needed():
            self._start_at = time.monotonic() + _RESTART_S
            try:
                self._start()
            except OSError as error:
                logger.warning("cannot start %s: %s", self._command[3], error)

    def close(self) -> None:
        if self.link:
            self.link.close()
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)

    def _start(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self.link = self._connect(ours, os.getuid())
            self._process = subprocess.Popen(self._command, stdin=theirs.fileno())


class Door:
    """Where the watchers of logins call. Open to any user who may log in, but to no job."""

    def __init__(self, address: str, selector: selectors.BaseSelector, connect: Connect) -> None:
        self.links: list[Link] = []
        self._selector = selector
        self._connect = connect
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.setblocking(False)
        self._listener.bind(address)
        self._listener.listen()
        selector.register(self._listener, selectors.EVENT_READ, self._admit)

    def tick(self) -> None:
        for link in self.links:
            link.tick()

    def close(self) -> None:
        for link in self.links:
            link.close()
        self._selector.unregister(self._listener)
        self._listener.close()

    def _admit(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        pid, uid = addresses.peer_of(connection)
        self.links = [link for link in self.links if link.is_open]
        is_full = sum(link.uid == uid for link in self.links) >= _MAX_WATCHERS_A_USER
        # A caller that has ended, and left the connection to a child, may have been a job.
        if is_full or marks.is_job(pid) or not os.path.exists(f"/proc/{pid}"):
            connection.close()
        else:
            self.links.append(self._connect(connection, uid))
