"""A process that starts one short job after another, without a copy of Python for each.

Forking a supervisor, and running Python in the fork, costs three times as much as a trivial
program. So one fork enters the jobs' control groups at idle priority, stays, and starts each job
with `posix_spawn`. It leaves as soon as a job lasts, or leaves a process behind. The kernel then
makes the supervisor their parent, and all goes on as for a forked job.
"""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec
from msgspec import Struct

from lull_events.model.measures import Usage
from lull_events.model.requests import Outcome
from lull_workers.base import protocol
from lull_workers.base.protocol import LaunchSpec
from lull_workers.runtimes import launch, relay
from lull_workers.runtimes.interface import Context, Preparation
from lull_workers.system.linux import cpu_time, syscalls
from lull_workers.system.linux.process_tree import send

MOST_SPEC_BYTES = 2**16
_QUIET_S = 0.005  # a job that ends by then is told of only once
_STAYS_S = 0.15


class Running(Struct, frozen=True, tag_field="kind"):
    pid: int


class Reaped(Struct, frozen=True, tag_field="kind"):
    code: int  # the exit code, or the negative of a signal
    usage: Usage
    is_alone: bool  # the job has left no process behind


_messages: msgspec.json.Decoder[Running | Reaped | Outcome] = msgspec.json.Decoder(
    Running | Reaped | Outcome
)


class SeriesParent:
    """The process as its supervisor sees it. It is forked for the first job that needs it."""

    def __init__(self, hooks_for: Callable[[LaunchSpec], Preparation]) -> None:
        self.pid = 0
        self._hooks_for = hooks_for
        self._link: socket.socket | None = None

    def start(self, context: Context, spec: bytes, output: socket.socket | None) -> None:
        """Has it start the job, whose files go to the relay at `output`. Raises OSError."""
        if self.pid and os.waitpid(self.pid, os.WNOHANG)[0]:
            self.note_end()
        if self._link is None:
            self._link, its_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with its_end:
                self.pid = os.fork()
                if self.pid == 0:
                    _serve(its_end, context, self._hooks_for)
        socket.send_fds(self._link, [spec], [output.fileno()] if output else [])

    def descriptors(self) -> list[int]:
        return [self._link.fileno()] if self._link else []

    def receive(self) -> Running | Reaped | Outcome | None:
        """The next message, if there is one."""
        try:
            size = protocol.MAX_MESSAGE_BYTES
            data = self._link.recv(size, socket.MSG_DONTWAIT) if self._link else b""
        except OSError:
            return None
        if not data:
            self._close()
        return _messages.decode(data) if data else None

    def note_end(self) -> None:
        """Call it when the process has been reaped."""
        self.pid = 0
        self._close()

    def _close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def stop(self) -> None:
        if self.pid:
            send(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self.note_end()


def _serve(
    link: socket.socket, context: Context, hooks_for: Callable[[LaunchSpec], Preparation]
) -> NoReturn:
    try:
        os.closerange(3, link.fileno())  # the journal's lock among them
        os.closerange(link.fileno() + 1, 2**16)
        with launch.declining_on_error(link.fileno(), "enter the job's control groups"):
            launch.detach()
            syscalls.adopt_orphans()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            launch.enter_cgroups_at_idle_priority(context.cgroups)
        nothing = os.open(os.devnull, os.O_RDWR)
        while True:
            data, descriptors, *_ = socket.recv_fds(link, MOST_SPEC_BYTES, 1)
            spec = protocol.decode_spec(data)  # which fails if the supervisor has gone
            job = context._replace(spec=spec, hooks=hooks_for(spec))
            pid = _start(job, link.fileno(), descriptors)
            for stream in (0, 1, 2):
                os.dup2(nothing, stream)
            if not _see_out(pid, link):
                break
    finally:
        os._exit(0)


def _start(job: Context, failures: int, descriptors: list[int]) -> int:
    launch.run_hooks(job, failures)
    if not descriptors:
        return launch.spawn(job, failures)
    with socket.socket(fileno=descriptors[0]) as output:
        output.set_inheritable(False)
        return launch.spawn(job, failures, partial(relay.connect_to, output))


def _see_out(pid: int, link: socket.socket) -> bool:
    """Tells the supervisor of the job. True if it has ended, and nothing of it is left."""
    for seconds in (_QUIET_S, _STAYS_S):
        signal.sigtimedwait([signal.SIGCHLD], seconds)
        ended, status, used = os.wait4(pid, os.WNOHANG)
        if ended:
            is_alone = not _has_children()
            reaped = Reaped(os.waitstatus_to_exitcode(status), cpu_time.usage_in(used), is_alone)
            signal.sigtimedwait([signal.SIGCHLD], 0)  # or it would cut the next wait short
            link.send(protocol.encode(reaped))
            return is_alone
        if seconds == _QUIET_S:
            link.send(protocol.encode(Running(pid)))
    return False


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False
