"""Runs a user's shell or command inside their job, as part of that job.

This is a fork of the supervisor. It gives the command's terminal or pipes to the tunnel's helper,
and stays above the command, to report its end and to kill what it has left behind.
"""

import errno
import fcntl
import os
import select
import signal
import socket
import termios
import time
import warnings  # noqa: F401  # os.execvpe imports it, by when Python's files may be out of reach
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from lull_events.model import tunnel
from lull_events.model.tunnel import Done, Failed, Run, Taken
from lull_workers.base.protocol import LaunchSpec
from lull_workers.runtimes.interface import Context
from lull_workers.system.linux import priority, syscalls
from lull_workers.system.linux.process_tree import Descendants, send
from lull_workers.system.linux.surroundings import Surroundings
from lull_workers.system.posix import accounts

_SEARCH_S = 10  # a program may be starting, or between two of its checkpoints
_HANGUP_S, _KILLING_S = 1, 2
_POLL_S = 0.02
_JOB_VARIABLE, _FOLDER_VARIABLE = b"LULL_JOB", b"_CONDOR_JOB_IWD"


def serve(link: socket.socket, context: Context, programs: Callable[[], list[int]]) -> NoReturn:
    """`programs` lists the job's processes that may be entered, the best first."""
    spec = context.spec
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
        link.setblocking(True)
        run = tunnel.decoder.decode(link.recv(tunnel.MAX_MESSAGE_BYTES))
        assert isinstance(run, Run)
        if spec.account is not None:
            accounts.admit(spec.account)  # it may have been locked since the job began
        elif spec.group:
            accounts.take_group(spec.group)
        program = _find(spec, programs)
        program.join_as_worker()
        if os.fork():  # only a child is inside a PID namespace that its parent has joined
            os._exit(0)
        os.setsid()
        priority.lower_session()
        if spec.account is not None:
            accounts.become(spec.account, is_admitted=True, group=spec.group)
        program.join_as_user()
        syscalls.adopt_orphans()
        link.send(tunnel.encode(Done(_run(link, run, _environment(spec, program, run)))))
    except (OSError, LookupError) as error:
        link.send(
            tunnel.encode(Failed(f"its desktop cannot start a process in it: {error!s:.500}"))
        )
    finally:
        os._exit(0)


def _find(spec: LaunchSpec, programs: Callable[[], list[int]]) -> Surroundings:
    """Opens a program's surroundings with the user's rights, which the kernel then checks."""
    deadline = time.monotonic() + _SEARCH_S
    while time.monotonic() < deadline:
        found: Surroundings | None = None
        with accounts.acting_for_job(spec.account, spec.group):
            for pid in programs():
                with suppress(OSError):
                    if _JOB_VARIABLE in (one := Surroundings(pid)).environment:
                        return one
                    found = found or one
        if found:
            return found
        time.sleep(10 * _POLL_S)
    raise LookupError("none of its processes can be entered")


def _environment(spec: LaunchSpec, program: Surroundings, run: Run) -> dict[bytes, bytes]:
    environment = program.environment
    if _JOB_VARIABLE not in environment:  # it has cleared them, or written its title over them
        given = spec.environment.items()
        environment = {os.fsencode(name): os.fsencode(value) for name, value in given}
        environment[_FOLDER_VARIABLE] = os.fsencode(spec.folder)
    term = {b"TERM": run.term} if run.term else {}
    return environment | term | {b"_CONDOR_JOB_PIDS": b"%d" % program.inner_pid}


def _run(link: socket.socket, run: Run, environment: dict[bytes, bytes]) -> int:
    """Returns the command's status, once nothing of it is left."""
    with suppress(OSError):  # the program may have gone to another folder
        os.chdir(environment.get(_FOLDER_VARIABLE, b"."))
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    outer, inner = _open_terminal(run.size) if run.size else _open_pipes()
    socket.send_fds(link, [tunnel.encode(Taken())], outer)
    if (command := os.fork()) == 0:
        _execute(run, environment, inner)
    for descriptor in {*inner, *([] if run.size else outer)}:
        os.close(descriptor)
    status = None
    while status is None and link.fileno() not in select.select([link.fileno(), woken], [], [])[0]:
        with suppress(BlockingIOError):
            os.read(woken, 4096)
        status = _reap(command)
    _end_descendants(signal.SIGHUP, _HANGUP_S)  # an editor then saves its work
    _end_descendants(signal.SIGKILL, _KILLING_S)
    return -signal.SIGHUP if status is None else status


def _open_terminal(size: tunnel.Size) -> tuple[list[int], list[int]]:
    """The helper's descriptors and the command's, each as input, output and error."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (size.rows, size.columns))
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    return [master, master], [slave] * 3


def _open_pipes() -> tuple[list[int], list[int]]:
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _execute(run: Run, environment: dict[bytes, bytes], streams: list[int]) -> NoReturn:
    status = 126
    try:
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        os.setpgid(0, 0)
        if run.size:
            os.tcsetpgrp(0, os.getpid())
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for argv in [[shell, *run.words] for shell in run.shells] or [run.words]:
            try:
                os.execvpe(argv[0], argv, environment)
            except OSError as error:
                status = 127 if error.errno == errno.ENOENT else 126
                failure = b"%s: %s" % (argv[0], os.fsencode(error.strerror or ""))
        os.write(2, b"lull: the job cannot run %s\n" % failure)
    finally:
        os._exit(status)


def _reap(command: int) -> int | None:
    """Reaps what has ended. Returns the command's status, if that is among it."""
    while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
        pid, status = child
        if pid == command and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid == command and os.WSTOPSIG(status) == signal.SIGTSTP:
            send(-command, signal.SIGCONT)  # after Ctrl-Z, there is no shell to continue it
    return None


def _end_descendants(number: int, patience_s: float) -> None:
    deadline, told = time.monotonic() + patience_s, set[int]()
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in Descendants().pids() - told:
                    send(pid, number)
                    told.add(pid)
                time.sleep(_POLL_S)
