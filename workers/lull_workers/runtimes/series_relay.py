"""One output relay for a series of short jobs, since a fork for each would halve their rate."""

import os
import signal
import socket
from contextlib import suppress

from lull_workers.runtimes import relay
from lull_workers.system.linux.process_tree import send


class SeriesRelay:
    """The process as its supervisor sees it. It is forked for the first job that needs it."""

    def __init__(self) -> None:
        self._pid = 0
        self._link: socket.socket | None = None

    def take(self, control: socket.socket) -> int:
        """Has it serve the job at the other end of `control`, and returns its id."""
        if not (self._link and self._is_alive()):
            self.stop()
            self._link, its_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with its_end:
                self._pid = relay.fork(its_end, None, _serve)
        socket.send_fds(self._link, [b"+"], [control.fileno()])
        return self._pid

    def stop(self) -> None:
        if self._is_alive():
            send(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        if self._link:
            self._link.close()
        self._pid, self._link = 0, None

    def _is_alive(self) -> bool:
        with suppress(ChildProcessError):  # a job's runtime reaps whatever ends
            return bool(self._pid) and not os.waitpid(self._pid, os.WNOHANG)[0]
        return False


def _serve(link: socket.socket) -> None:
    while descriptors := socket.recv_fds(link, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as control:
            relay.serve(control, kept={})
