"""Runs a shell or a command inside a running job, connected to this process's streams."""

import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from lull.client import outputs
from lull.client.console import ending_signals
from lull.client.records import Job
from lull.client.session import Session
from lull.client.tunnel import JobTunnel
from lull_events.model import tunnel
from lull_events.model.tunnel import Done, Input, Output, Run, Size, Taken
from lull_events.store.connection import PoolDown
from lull_formats import software
from lull_formats.errors import LullError

# A user's own would put their usual Python before that of the job's environment.
_WITHOUT_START_UP_FILES = "command -v bash >/dev/null && exec bash --norc; exec sh"
_USUAL_SHELLS = ("bash", "sh", "/bin/sh")
_LEAVE = b"\r~."  # as in ssh
_END_OF_FILE = b"\x04\x04"  # for a terminal, whose first Ctrl-D may only end a line
_NO_TERMINAL = "from Windows, a job can be given no terminal. Name a command, without --tty."
_POLL_S, _START_CHECK_S = 0.1, 0.25


def is_running(job: Job) -> bool:
    """Whether its program has started, and not ended. It may be frozen."""
    return bool(job._record.attempt and job._record.attempt.started)


def wait_until_running(session: Session, job: Job) -> Job:
    """Also returns a job that will not run unless somebody releases it, or never will."""
    while not is_running(job) and job.status in ("idle", "running", "suspended"):
        if job._record.nodes:
            break
        time.sleep(_START_CHECK_S)
        with suppress(PoolDown):
            job = outputs.find_job(session, job.id)
    return job


def shells(preferred: Sequence[str] = ()) -> list[str]:
    """The shells to try. The job may have the user's own in another place, or not at all."""
    own = os.environ.get("SHELL", "")
    return [name for name in (*(preferred or (own, os.path.basename(own))), *_USUAL_SHELLS) if name]


def run(
    session: Session, job: Job, words: Sequence[str], shells: Sequence[str], has_terminal: bool
) -> int:
    """Returns the exit status as a shell would. See `Run` for the words and the shells."""
    if not is_running(job):
        state = "a workflow" if job._record.nodes else job.status
        state = "still starting" if job._record.attempt else state
        raise LullError(f"job {job.id} is {state}, so there is nothing to enter. See 'lull q'.")
    if has_terminal and sys.platform == "win32":
        raise LullError(_NO_TERMINAL)
    if shells and not words and software.ENVIRONMENT in job:
        shells, words = ["/bin/sh"], ["-c", _WITHOUT_START_UP_FILES]
    request = Run([*map(os.fsencode, words)], [*map(os.fsencode, shells)])
    if has_terminal:
        request = Run(request.words, request.shells, _size(), os.fsencode(os.getenv("TERM", "")))
    if len(tunnel.encode(request)) > tunnel.MAX_MESSAGE_BYTES:
        raise LullError("the command is too long. Give it to 'sh' as its input.")
    is_raw = has_terminal and os.isatty(0)
    with JobTunnel(session, job, request) as desktop, _raw_terminal() if is_raw else nullcontext():
        status = _Connection(desktop, request.size, is_raw).pump()
    return 128 - status if status < 0 else status


def _size() -> Size:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return Size(*os.get_terminal_size(descriptor))
    return Size(80, 24)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Passes every key on, Ctrl-C included, and puts the terminal back however this ends."""
    if sys.platform == "win32":
        raise LullError(_NO_TERMINAL)
    import termios
    import tty

    usual = termios.tcgetattr(0)
    for number in ending_signals():
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        with suppress(termios.error):  # it has been hung up
            termios.tcsetattr(0, termios.TCSADRAIN, usual)


def _input_as_socket() -> socket.socket:
    """Standard input, read by a thread, since Windows can wait only for sockets."""
    reader, writer = socket.socketpair()

    def copy() -> None:
        with writer, suppress(OSError):
            while data := os.read(0, tunnel.INPUT_BYTES):
                writer.sendall(data)

    threading.Thread(target=copy, daemon=True).start()
    return reader


class _Connection:
    def __init__(self, desktop: JobTunnel, size: Size | None, is_raw: bool) -> None:
        self._desktop, self._size, self._is_raw = desktop, size, is_raw
        self._stdin: socket.socket | None = _input_as_socket()
        self._unsent: deque[bytes] = deque()
        self._untaken = 0  # inputs that are sent, and that the job has yet to take
        self._typed = _LEAVE[:1]  # the last keys
        self._is_frozen = False

    def pump(self) -> int:
        """Returns the command's exit code, or the negative of its signal."""
        while True:
            self._tell_of_changes()
            # Keys are always read, so that the user can leave a job that takes none.
            stdin = self._stdin if self._is_raw or not self._unsent else None
            ready = self._desktop.wait(_POLL_S, [stdin.fileno()] if stdin else [])
            if self._size and self._size != (size := _size()):
                self._size = size
                self._desktop.send(size)
            if stdin and stdin.fileno() in ready:
                self._read(stdin)
            match self._desktop.receive():
                case Output(index, data):
                    target = sys.stderr.buffer if index else sys.stdout.buffer
                    target.write(data)
                    target.flush()
                case Taken():
                    self._untaken -= 1
                case Done(status):
                    return status
            while self._unsent and self._untaken < tunnel.INPUTS_AHEAD:
                self._desktop.send(Input(self._unsent.popleft()))
                self._untaken += 1

    def _read(self, stdin: socket.socket) -> None:
        data = stdin.recv(tunnel.INPUT_BYTES)
        self._typed = self._typed[-len(_LEAVE) :] + data
        if self._is_raw and _LEAVE in self._typed:
            raise KeyboardInterrupt
        if not data:
            self._stdin = None
        self._unsent.append(data or (_END_OF_FILE if self._size else b""))

    def _tell_of_changes(self) -> None:
        if self._is_frozen == self._desktop.is_frozen:
            return
        self._is_frozen, job = self._desktop.is_frozen, self._desktop.job
        keys = "Enter and ~." if self._is_raw else "Ctrl-C"
        text = f"job {job.id} is frozen on {job.machine}, and this waits with it. To leave: {keys}"
        text = text if self._is_frozen else f"job {job.id} runs again."
        sys.stderr.write(f"\r\nlull: {text}\r\n" if self._is_raw else f"lull: {text}\n")
        sys.stderr.flush()
