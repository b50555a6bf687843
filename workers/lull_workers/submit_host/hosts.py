"""Starts a submitter's process without a supervisor, on a machine that has no other owner."""

import signal
import subprocess
from contextlib import suppress
from typing import IO, Protocol

from lull_events.model import requests
from lull_events.model.home_calls import Question
from lull_events.model.workflows import OWN, Chore
from lull_workers.core.home_work import Work

RUNNER = "lull.workflow_runner.runner"
READER, RERUNNER = "lull_workers.submit_host.file_reader", "lull.rerun_helper"
# The exit codes with which Windows ends a console's programs, at Ctrl-C and at a logoff.
INTERRUPTED = 0xC000013A
ENDED_BY_WINDOWS = (INTERRUPTED, 0x40010004)


class Process(Protocol):
    stdin: IO[bytes]
    stdout: IO[bytes]
    is_supervised: bool

    @property
    def is_frozen(self) -> bool: ...

    def allow_until(self, lease_ms: int) -> None:
        """A supervised process is ended at that time on the steady clock."""

    def retitle(self, title: str) -> None:
        """Sets the title under which the owner sees this work."""

    def stop(self) -> None:
        """Ends a supervised process, which may be frozen and so cannot be asked."""

    def wait(self) -> requests.Outcome: ...


def exchange(process: Process, given: bytes) -> bytes:
    """Gives the process its whole input, and returns its whole output."""
    with suppress(OSError), process.stdin as pipe:
        pipe.write(given)
    with process.stdout as pipe:
        return pipe.read()


class Plain:
    is_supervised = is_frozen = False

    def __init__(self, argv: list[str], umask: int = -1) -> None:
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, umask=umask)
        assert self._child.stdin and self._child.stdout
        self.stdin, self.stdout = self._child.stdin, self._child.stdout

    def allow_until(self, lease_ms: int) -> None:
        pass

    def retitle(self, title: str) -> None:
        pass

    def stop(self) -> None:
        pass

    def wait(self) -> requests.Outcome:
        if (code := self._child.wait()) in ENDED_BY_WINDOWS:
            return requests.Exited(signal=signal.SIGTERM.value)
        return requests.Exited(signal=-code) if code < 0 else requests.Exited(exit_code=code)


class Host:
    """Starts processes in a personal pool, or on a machine that only submits."""

    def is_in_use(self) -> bool:
        """Whether the owner is using the machine, so that a job would be frozen."""
        return False

    def rank(self, user: str) -> int | None:
        """How well this machine suits the user's work: less is better, and None not at all."""
        return OWN

    def admitted(self, chore: Chore) -> Chore:
        """The chore as it is to be done here. Raises LullError or OSError if it may not be."""
        return chore

    def admitted_question(self, question: Question) -> Question:
        """Like `admitted`, for what a page asks."""
        return question

    def note_done(self, done: requests.ChoreDone) -> None:
        """Sees a runner's result before the pool does. LullError or OSError fails the chore."""

    def start(self, work: Work, lease_ms: int) -> Process | None:
        """Starts the work, or returns None if this machine takes none now. Raises OSError."""
        return Plain(work.argv)

    def start_at_once(self, work: Work) -> Process | None:
        """Starts work that is too slight for the owner to notice, also while they are there."""
        return Plain(work.argv)
