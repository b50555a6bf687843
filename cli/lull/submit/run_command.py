"""Running one shell command in the pool as if it ran here."""

import contextlib
import os
import re
import signal
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from lull.client import notices
from lull.client.console import ending_signals
from lull.client.logs import Tail
from lull.client.outputs import OUTPUT_DELAY_S
from lull.client.session import Refused, Session
from lull.client.user_folder import UserFolder
from lull.client.watch import Watch
from lull.submit import software, submission
from lull.submit.cluster import watch_of
from lull_events.model import requests
from lull_events.store.connection import PoolDown
from lull_formats.errors import LullError, printable
from lull_formats.submit.files import first_line_of
from lull_formats.submit.software import check_interpreter

_HINT_AFTER_S = 5.0
_PATH_AT_THE_START = re.compile(r"\s*(?:'([^' ]*/[^']*)'|([^\s'=;|&]*/[^\s;|&]*))")
_IMAGE = re.compile(r"^[\s+]*[\w.]*image\s*=", re.IGNORECASE | re.MULTILINE)


def run(
    session: Session, command: str, appended: Sequence[str] = (), environment: str | None = None
) -> int:
    """Returns the command's exit status. `appended` are further submit commands."""
    if environment and (program := _PATH_AT_THE_START.match(command)):
        path = os.path.abspath(program[1] or program[2])
        check_interpreter(os.path.abspath(environment), path, first_line_of(path))
    if _input_is_waiting():
        session.notify("warning: the job does not get standard input. Add -a input=FILE.")
    # In the user's home, which the desktops share. The working folder may be read-only.
    (home := UserFolder.default().path).mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=home) as scratch:
        out = Tail(Path(scratch, "out"), sys.stdout.buffer)
        err = Tail(Path(scratch, "err"), sys.stderr.buffer)
        shell, *options = _shell(
            has_software=bool(environment or _IMAGE.search("\n".join(appended)))
        )
        commands = {
            "executable": submission.literally(shell),
            "arguments": [*options, submission.literally(command)],
            "output": submission.literally(str(out.path)),
            "error": submission.literally(str(err.path)),
            "getenv": "true",
            "transfer_executable": "false",
            "stream_output": "true",
            "software_environment": environment and submission.without_macros(environment),
        }
        description = submission.from_commands(commands, count=1)
        own = description.options._replace(appended=appended, is_kept=False)
        description = description._replace(options=own)
        checked = description.expand(cluster=1)
        session.warn(checked.warnings)
        # Before signals are deferred, so that Ctrl-C stops a long build. Warnings come again.
        known: software.Known = {}
        software.staged(session, checked.ads, lambda text: None, session.notify, known)
        with _deferred_signals() as signals:
            # In a script, standard error is the command's own.
            report_mode = session.notify if sys.stderr.isatty() else lambda text: None
            cluster = submission.submit(
                session, description, checked, report_mode=report_mode, known=known
            )
            watch = watch_of(cluster)
            try:
                return _follow(session, watch, (out, err), signals)
            finally:
                if not watch.ended:
                    _remove(session, cluster.id, watch)


def _shell(has_software: bool) -> list[str]:
    if has_software:  # an image may lack the user's shell, whose start-up files may reset PATH
        return ["/bin/sh", "-c"]
    usual, own = submission.here().shell, os.environ.get("SHELL", "")
    return [own, "-c"] if sys.platform != "win32" and os.path.isfile(own) else usual


def _input_is_waiting() -> bool:
    """Whether standard input has data. It stays unread, so a shell loop keeps its list."""
    if sys.platform == "win32":
        return False
    import fcntl
    import termios

    try:
        is_pipe = stat.S_ISFIFO(os.fstat(0).st_mode)
        return is_pipe and fcntl.ioctl(0, termios.FIONREAD, bytes(4)) != bytes(4)
    except OSError:
        return False


def _follow(session: Session, watch: Watch, tails: Sequence[Tail], signals: list[int]) -> int:
    hint_at = time.monotonic() + _HINT_AFTER_S if sys.stderr.isatty() else None
    while not signals:
        done = watch.advance(OUTPUT_DELAY_S)
        for tail in tails:
            tail.copy_new(signals)
        if watch.held:
            raise LullError(f"the job was held, and so is removed: {printable(watch.held[0])}")
        if done and not signals:
            notices.report_displaced(session, [job := watch.ended[0]])
            if job.status == "removed":
                raise LullError(f"the job was removed: {printable(job.reason or '')}")
            return 128 + job.signal if job.signal else job.exit_code or 0
        if hint_at and time.monotonic() > hint_at:
            hint_at = None
            if not tails[0].path.exists():
                session.notify("no desktop has taken the job yet. Ctrl-C removes it.")
    return 128 + signals[0]


def _remove(session: Session, cluster: int, watch: Watch) -> None:
    """Removes the job, and waits briefly, since a running job would recreate its output folder."""
    try:
        session.demand(requests.Remove([str(cluster)], "its condor_run ended"))
    except Refused:
        pass  # it has just left by itself
    except PoolDown as down:
        advice = f"Job {cluster}.0 could not be removed, and will run again: condor_rm {cluster}.0"
        raise PoolDown(f"{down} {advice}") from None
    with contextlib.suppress(TimeoutError):
        watch.wait(timeout_s=2)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects signals in a list. An exception during the submit would lose the job's id."""
    received: list[int] = []
    before = {
        n: signal.signal(n, lambda number, _: received.append(number)) for n in ending_signals()
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
