"""Copies what a job prints into its output files, through pipes.

`> /dev/stderr` in a script opens the stream again. That would empty a file, and does a pipe no
harm. The relay is a process beside the job, not in it, so freezing or killing the job loses
nothing that it has printed.
"""

import contextlib
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import stat
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Struct

from lull_events.model.measures import Usage
from lull_events.model.requests import Unstartable
from lull_workers.base import protocol
from lull_workers.base.protocol import CANNOT_OPEN_OUTPUT, LaunchSpec
from lull_workers.system import accounts
from lull_workers.system.linux import priority

_STREAMS = (1, 2)
LEADER = b"cat\0-\0"  # the command line of the process above a movable job


class _Result(Struct, frozen=True):
    usage: Usage  # of the copying
    failure: tuple[int, int] | None  # the stream and errno of the first one


_results = msgspec.json.Decoder(_Result)


class Relay:
    """The relay as its parent sees it. The job sends its files through the socket `job_end`."""

    def __init__(self, spec: LaunchSpec, hand_over: Callable[[socket.socket], int] | None = None):
        """`hand_over` gives the other end to a process that relays, and returns its id."""
        self.usage = Usage()  # known after `failure`
        self._paths = {1: spec.stdout, 2: spec.stderr}
        self.job_end, own_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        kept = self._paths if spec.transfer else {}
        with own_end:
            try:
                if hand_over:
                    self.pid = hand_over(own_end)
                else:
                    self.pid = fork(own_end, spec.account, partial(serve, kept=kept))
            except OSError:
                self.job_end.close()
                raise

    @classmethod
    def if_needed(cls, spec: LaunchSpec) -> "Relay | None":
        return cls(spec) if is_needed(spec) else None

    def fileno(self) -> int:
        """Readable once the relay has finished."""
        return self.job_end.fileno()

    def ask_to_end(self) -> None:
        """The relay copies what the pipes hold, and waits for no more."""
        self.job_end.shutdown(socket.SHUT_WR)

    def failure(self) -> Unstartable | None:
        """Waits for the relay to finish. None if all that the job printed is in its files."""
        with self.job_end:
            try:
                answer = self.job_end.recv(protocol.MAX_MESSAGE_BYTES)
            except OSError:
                answer = b""
        result = _results.decode(answer) if answer else _Result(Usage(), (1, errno.EINTR))
        self.usage = result.usage
        return result.failure and lost(self._paths[result.failure[0]], result.failure[1])


def is_needed(spec: LaunchSpec) -> bool:
    return not spec.stdout == spec.stderr == os.devnull


def connect(relay: Relay | None, _call: object) -> None:
    """In the job's process: hands its output files to the relay, and prints into pipes instead."""
    if relay:
        connect_to(relay.job_end, _call)


def connect_to(job_end: socket.socket, _call: object) -> None:
    for stream, pipe, file in _swap_for_pipes():
        socket.send_fds(job_end, [bytes([stream])], [pipe, file])
        os.close(pipe)
        os.close(file)


def through_cat() -> None:
    """For a movable job, whose image must hold its relay too, and nothing of Lull's.

    Returns in a child, which has the next process id. This process starts a `cat` for each file,
    and then only stands above them all, so that the program has no child that it did not start.
    """
    swapped = _swap_for_pipes()
    if os.fork() == 0:
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the program
    for _, pipe, file in swapped:
        streams = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((pipe, 0), (file, 1), (file, 2))]
        os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=streams)
    for stream, end in zip((0, 1, 2), (*(endless := os.pipe()), endless[1]), strict=True):
        os.dup2(end, stream)
    os.execve("/bin/cat", ["cat", "-"], {})


def lost(path: str, number: int) -> Unstartable:
    reason = f"Failed to write '{path[:1500]}': {os.strerror(number)} (errno {number})"
    return Unstartable(reason, CANNOT_OPEN_OUTPUT, number)


def _swap_for_pipes() -> list[tuple[int, int, int]]:
    """For each stream that is a plain file: its number, its pipe's reading end, and the file."""
    inlets: dict[tuple[int, int], int] = {}  # by file, so that one file has one order of lines
    swapped = []
    for stream in _STREAMS:
        found = os.fstat(stream)
        if stat.S_ISREG(found.st_mode):
            if (identity := (found.st_dev, found.st_ino)) not in inlets:
                outlet, inlets[identity] = os.pipe()
                swapped.append((stream, outlet, os.dup(stream)))
            os.dup2(inlets[identity], stream)
    for inlet in inlets.values():
        os.close(inlet)
    return swapped


def fork(link: socket.socket, account: str | None, work: Callable[[socket.socket], None]) -> int:
    """Starts a process that has only `link`, and works on that at idle priority."""
    if pid := os.fork():
        return pid
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.closerange(3, link.fileno())  # the journal's lock among them
        os.closerange(link.fileno() + 1, 2**16)
        priority.lower()
        if account is not None:
            with contextlib.suppress(LookupError):  # then the job does not start either
                accounts.become(account, is_admitted=True)  # so that the user's disk quota holds
        work(link)
    finally:
        os._exit(0)


def serve(control: socket.socket, kept: dict[int, str]) -> None:
    """Relays one job's output.

    `kept` has the paths, by stream, of files that the job must not lose by tidying its folder.
    """
    before = resource.getrusage(resource.RUSAGE_SELF)
    failure = _copy_until_told(control, kept)
    after = resource.getrusage(resource.RUSAGE_SELF)
    user_s, system_s = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    usage = Usage(0, round(user_s * 1000), round(system_s * 1000))
    control.send(protocol.encode(_Result(usage, failure)))


def _copy_until_told(control: socket.socket, kept: dict[int, str]) -> tuple[int, int] | None:
    files: dict[int, tuple[int, int]] = {}  # stream and file, by the reading end of their pipe
    failures: list[tuple[int, int]] = []

    def copy(pipe: int, is_last: bool = False) -> None:
        stream, file = files[pipe]
        try:
            if _copy_once(pipe, file) and not is_last:
                return
            if stream in kept and not os.path.lexists(kept[stream]):
                _put_back(file, kept[stream])
            os.close(file)  # NFS reports a full disk only now
        except OSError as error:
            failures.append((stream, error.errno or errno.EIO))
        del files[pipe]
        os.close(pipe)  # a program that prints more gets SIGPIPE

    while True:
        ready = select.select([*files, control.fileno()], [], [])[0]
        for pipe in files.keys() & ready:
            copy(pipe)
        if control.fileno() in ready:
            stream, descriptors, *_ = socket.recv_fds(control, 1, 2)
            if not descriptors:
                break
            os.set_blocking(descriptors[0], False)
            files[descriptors[0]] = (stream[0], descriptors[1])
    # A process outside the job may hold a pipe open, so the end of the pipes is not awaited.
    for pipe in list(files):
        copy(pipe, is_last=True)
    return failures[0] if failures else None


def _put_back(file: int, path: str) -> None:
    """Gives an open file that was deleted or moved, as by `rm ./*`, its name again."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(f"/proc/self/fd/{file}", "rb") as printed, open(path, "xb") as copy:
        while os.sendfile(copy.fileno(), printed.fileno(), None, 2**30):
            pass


def _copy_once(pipe: int, file: int) -> bool:
    """Copies all that the pipe holds. False if it holds nothing."""
    try:
        data = os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
    except BlockingIOError:
        return False
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]
    return bool(data)
