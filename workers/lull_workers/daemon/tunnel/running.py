"""Has the supervisor start a command in the job, and connects that command to the user."""

import os
import socket
import sys
import termios
import time
from collections import deque
from contextlib import suppress

from lull_events.model import tunnel
from lull_events.model.tunnel import Done, Failed, Input, Output, Run, Size, Taken
from lull_events.store.tunnel import Closed, Tunnel
from lull_workers.daemon.tunnel.watched_attempt import WatchedAttempt
from lull_workers.runtimes import shell_listener
from lull_workers.system.linux import job_marker

assert sys.platform == "linux"

_POLL_S = 0.1
_CONNECT_S = 5  # of the time in which the job is not frozen
_CHUNK_BYTES = 2**16
_MOST_LAST_CHUNKS = 512  # more than a pipe or a terminal holds
_STOPPED = Failed("it has stopped, and everything in it has ended")


def run(user: Tunnel, attempt: WatchedAttempt, request: Run) -> Done | Failed:
    # A terminal that a job's process holds is not the owner's. With the job's own marker, this
    # process would be killed along with a dead supervisor's job, before it could tell the user.
    job_marker.set_mark(job_marker.mark_of(__name__))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        command = _Command(link, user, attempt, has_terminal=request.size is not None)
        return command.start(request) or command.follow()


class _Command:
    def __init__(
        self, link: socket.socket, user: Tunnel, attempt: WatchedAttempt, has_terminal: bool
    ) -> None:
        self._link, self._user, self._attempt = link, user, attempt
        self._has_terminal = has_terminal
        self._stdin: int | None = None  # until the command has started, and after the input's end
        self._outputs: dict[int, int] = {}  # their indices, by descriptor
        self._inputs: deque[bytes] = deque()
        self._size: Size | None = None  # that the terminal is yet to be given

    def start(self, request: Run) -> Failed | None:
        """Asks the supervisor, which does not listen in a job's first moments."""
        tries = round(_CONNECT_S / _POLL_S)
        while self._link.connect_ex(shell_listener.address_of(self._attempt.key)):
            if self._attempt.has_ended or not tries:
                return _STOPPED if tries else Failed("its supervisor does not answer")
            time.sleep(_POLL_S)
            self._attempt.report()
            self._receive()  # which raises if the user has given up
            tries -= not self._attempt.is_frozen
        with suppress(ConnectionError):
            self._link.send(tunnel.encode(request))
        return None

    def follow(self) -> Done | Failed:
        while True:
            self._attempt.report()
            writers = [self._stdin] if self._stdin is not None and self._inputs else []
            ready = self._user.wait(_POLL_S, [self._link.fileno(), *self._outputs], writers)
            self._receive()
            self._write()
            for output in self._outputs.keys() & ready:
                self._copy(output)
            if self._link.fileno() in ready and (end := self._read_link()):
                for output in list(self._outputs):
                    all(self._copy(output) for _ in range(_MOST_LAST_CHUNKS))
                return end

    def _read_link(self) -> Done | Failed | None:
        try:
            data, descriptors, *_ = socket.recv_fds(self._link, tunnel.MAX_MESSAGE_BYTES, 3)
        except OSError:
            data = b""
        message = tunnel.decoder.decode(data) if data else _STOPPED
        if isinstance(message, Done | Failed):
            return message
        for descriptor in descriptors:
            os.set_blocking(descriptor, False)
        self._stdin, *outputs = descriptors
        self._outputs = {output: index for index, output in enumerate(outputs)}
        return None

    def _receive(self) -> None:
        while message := self._user.receive():
            if isinstance(message, Size) and self._has_terminal:
                self._size = message
            elif isinstance(message, Input) and len(self._inputs) < tunnel.INPUTS_AHEAD:
                self._inputs.append(message.data)
            else:
                raise Closed

    def _write(self) -> None:
        if self._size and self._stdin is not None:
            termios.tcsetwinsize(self._stdin, (self._size.rows, self._size.columns))
            self._size = None
        while self._stdin is not None and self._inputs:
            try:
                written = os.write(self._stdin, data := self._inputs[0])
            except BlockingIOError:
                return
            except OSError:  # nothing reads it any more
                data, written = b"", 0
            if not data:
                os.close(self._stdin)
                self._stdin = None
            elif written < len(data):
                self._inputs[0] = data[written:]
            else:
                self._inputs.popleft()
                self._user.send(Taken())

    def _copy(self, output: int) -> bool:
        """Sends some of the output. False if there is none now."""
        try:
            data = os.read(output, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # a terminal that nothing has open any more
            data = b""
        if data:
            self._user.send(Output(self._outputs[output], data))
        else:
            del self._outputs[output]
        return bool(data)
