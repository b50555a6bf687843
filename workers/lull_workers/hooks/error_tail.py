"""Reads the end of a job's error file, for its mail."""

import os
import select
import signal
import stat
from contextlib import suppress

from msgspec.structs import replace

from lull_events.model.requests import STDERR_BYTES, Ended
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook, Waiter
from lull_workers.system import accounts

_PATIENCE_S = 1.0


class ForkingErrorTail(Hook):
    leaves_process_alone = True

    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        return replace(report, stderr=end_of(spec.stderr, spec.account))


class ErrorTail(Hook):
    def after_exit(self, spec: LaunchSpec, report: Ended, waiter: Waiter) -> Ended:
        from lull_workers.system import program  # Linux's supervisors do without it

        with suppress(OSError), program.Job(spec).as_its_user():
            return replace(report, stderr=read(spec.stderr))
        return report


def end_of(path: str, account: str | None = None) -> str:
    """The file's last lines. Empty unless it is a regular file that answers in time."""
    text, into = os.pipe()
    try:
        reader = os.fork()
    except OSError:  # the job's result matters more
        reader = None
    if reader == 0:
        try:
            os.closerange(3, into)  # the journal's lock among them
            os.closerange(into + 1, 2**16)
            if account is not None:
                accounts.become(account, is_admitted=True)
            os.write(into, read(path).encode())
        finally:
            os._exit(0)
    os.close(into)
    is_there = select.select([text], [], [], _PATIENCE_S)[0]
    found = os.read(text, 3 * STDERR_BYTES) if is_there else b""
    os.close(text)
    if reader:
        os.kill(reader, signal.SIGKILL)
        if is_there:
            os.waitpid(reader, 0)
    return found.decode(errors="replace")


def read(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):  # merely opening a device can have effects
        return ""
    careful = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0)
    with open(os.open(path, os.O_RDONLY | careful), "rb") as file:
        start = file.seek(max(os.fstat(file.fileno()).st_size - STDERR_BYTES, 0))
        text = file.read(STDERR_BYTES).decode(errors="replace").replace("\r\n", "\n")
    # The first line has lost its beginning, and goes unless it is the only one.
    whole_lines = text.partition("\n")[2]
    return whole_lines if start and whole_lines.strip() else text
