"""The last steps of a forked process before it becomes the job's program.

Users' files are opened here, so a path that hangs stops nothing but this one job.
"""

import errno
import os
import signal
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from msgspec import Struct

from lull_events.model.requests import Declined, Outcome, Unstartable
from lull_workers.base import protocol
from lull_workers.base.protocol import (
    BAD_FOLDER,
    CANNOT_EXECUTE,
    CANNOT_OPEN_INPUT,
    CANNOT_OPEN_OUTPUT,
    LaunchSpec,
)
from lull_workers.runtimes import relay
from lull_workers.runtimes.interface import Context
from lull_workers.system.linux import job_marker, priority
from lull_workers.system.linux.job_cgroups import JobCgroups
from lull_workers.system.linux.syscalls import die_with_parent
from lull_workers.system.posix import accounts

# Python, or a shell that started the pool, may have ignored signals. That would outlast exec.
_MAYBE_IGNORED = (
    signal.SIGPIPE,
    signal.SIGXFSZ,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
)


class Exec(Struct):
    """The call that is about to start the job's program."""

    argv: list[str]
    environment: dict[str, str]
    failures: int  # a pipe that closes on success, and carries the reason otherwise


def fail(failures: int, outcome: Outcome) -> NoReturn:
    try:
        os.write(failures, protocol.encode(outcome))
    finally:
        os._exit(127)


@contextmanager
def declining_on_error(failures: int, doing: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        fail(failures, Declined(f"Failed to {doing}: {error!a:.400}"))


def prepare(context: Context, failures: int) -> None:
    """Makes this fork the job's first process, and runs the hooks. A failure ends the process."""
    with declining_on_error(failures, "prepare the job"):
        detach()
    run_hooks(context, failures)


def detach() -> None:
    """Gives a fork of the supervisor its own session, and the signals that a program expects."""
    die_with_parent()
    signal.set_wakeup_fd(-1)
    for ignored in _MAYBE_IGNORED:
        signal.signal(ignored, signal.SIG_DFL)
    os.setsid()


def run_hooks(context: Context, failures: int) -> None:
    with declining_on_error(failures, "prepare the job"):
        job_marker.set_mark(context.spec.mark)
        if failure := context.hooks.before_start(context.spec):
            fail(failures, failure)


def start_session() -> None:
    """Starts a session and unblocks signals, in a child of a process that blocks them."""
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def execute(
    context: Context, failures: int, *last_steps: Callable[[Exec], None], goes_on: bool = False
) -> NoReturn:
    """Becomes the job's user and then its program. One that `goes_on` adds to its output."""
    try:
        enter = partial(enter_cgroups_at_idle_priority, context.cgroups)
        _start(context, failures, last_steps, goes_on, enter, os.execve)
    finally:
        os._exit(127)


def spawn(context: Context, failures: int, *last_steps: Callable[[Exec], None]) -> int:
    """Starts the program as a child of this process, which is in the job's groups already."""
    start = partial(os.posix_spawn, setsid=True, setsigmask=())
    return _start(context, failures, last_steps, False, lambda: None, start)


def _start(
    context: Context,
    failures: int,
    last_steps: Iterable[Callable[[Exec], None]],
    goes_on: bool,
    enter_cgroups: Callable[[], None],
    start: Callable[[str, list[str], dict[str, str]], int],
) -> int:
    """A failure ends the process."""
    spec = context.spec
    call = Exec(spec.argv, spec.environment, failures)
    code, doing = 0, "prepare the job"
    try:
        for step in context.first_steps:
            step(call)
        if spec.account is not None:
            enter_cgroups()  # while it still may
            code, doing = CANNOT_EXECUTE, f"run as the user '{spec.account}'"
            accounts.become(spec.account, is_admitted=True, group=spec.group)
            die_with_parent()

        code, doing = 0, "fill the job's scratch folder"
        spec = context.hooks.as_user(spec)
        call.argv, call.environment = spec.argv, spec.environment
        code, doing = BAD_FOLDER, f"enter the initial directory '{spec.folder}'"
        os.chdir(spec.folder)
        code, doing = CANNOT_OPEN_INPUT, f"open '{spec.stdin}' as standard input"
        stdin = os.open(spec.stdin, os.O_RDONLY | os.O_NOCTTY)
        if stat.S_ISDIR(os.fstat(stdin).st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        code, doing = CANNOT_OPEN_OUTPUT, f"open '{spec.stdout}' as standard output"
        goes_on = goes_on or not relay.is_needed(spec) or spec.keeps_output
        stdout = _open_output(spec.stdout, goes_on)
        doing = f"open '{spec.stderr}' as standard error"
        stderr = _open_output(spec.stderr, goes_on)
        for number, descriptor in enumerate((stdin, stdout, stderr)):
            os.dup2(descriptor, number)
            os.close(descriptor)

        code, doing = 0, "enter the job's control groups"
        if spec.account is None:
            enter_cgroups()
        doing = "start the job's processes"
        for step in last_steps:
            step(call)

        code, doing = CANNOT_EXECUTE, f"execute '{call.argv[0]}'"
        return start(call.argv[0], call.argv, call.environment)
    except BaseException as error:
        number = getattr(error, "errno", None) or 0
        cause = f"{os.strerror(number)} (errno {number})" if number else str(error)
        if code and _looks_unmounted(spec, getattr(error, "filename", None) or ""):
            code, cause = BAD_FOLDER, f"{cause}. The initial directory is empty on this machine"
        elif code == CANNOT_EXECUTE:
            cause += _advice(spec.argv[0], number)
        reason = f"Failed to {doing[:1500]}: {cause[:400]}"
        # Up to the first code, the fault is the machine's and not the job's.
        fail(call.failures, Unstartable(reason, code, number) if code else Declined(reason))


def enter_cgroups_at_idle_priority(job_cgroups: JobCgroups) -> None:
    job_cgroups.enter()
    priority.lower_session()


def _open_output(path: str, goes_on: bool) -> int:
    """Opens the file for appending, so that two streams into one file overwrite nothing."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if goes_on else os.O_TRUNC)
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def _looks_unmounted(spec: LaunchSpec, missed: str) -> bool:
    """Whether the folder holds only the new streams, as it does when a mount has failed."""
    streams = {os.path.basename(path) for path in (spec.stdout, spec.stderr)}
    if spec.transfer or not missed.startswith(f"{spec.folder}/"):
        return False
    try:
        with os.scandir(spec.folder) as entries:
            return all(entry.name in streams for entry in entries)
    except OSError:
        return False


def _advice(program: str, number: int) -> str:
    if number == errno.ENOEXEC:
        return ". A script needs a first line such as #!/bin/sh"
    if number == errno.ENOENT and os.path.exists(program):
        return ". The file is there, but the interpreter that it names is not"
    return ". Make it executable with chmod +x" if number == errno.EACCES else ""
