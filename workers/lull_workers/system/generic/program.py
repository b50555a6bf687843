"""A job's processes as a supervisor needs them, and what starting them has in common."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

import psutil

from lull_events.model.measures import Usage
from lull_events.model.requests import Declined, Exited, Outcome, Unstartable
from lull_workers.base.protocol import BAD_FOLDER, CANNOT_OPEN_INPUT, CANNOT_OPEN_OUTPUT, LaunchSpec
from lull_workers.system.linux.process_tree import ProcessTree


class Streams(NamedTuple):
    stdin: BinaryIO
    stdout: BinaryIO
    stderr: BinaryIO


class Program(ProcessTree, Protocol):
    def as_its_user(self) -> contextlib.AbstractContextManager[None]:
        """A context in which this thread has the job's rights to files."""

    def start(self, streams: Streams, environment: dict[str, str]) -> int:
        """Starts the program, and returns its process id. Raises CannotStart."""

    def wait(self) -> Exited:
        """Waits for the first process to end. Only this method runs in another thread."""

    def ask_to_end(self, number: int) -> None: ...

    def confine(self, cpus: int | None) -> None: ...

    def limit_memory(self, limit_mb: int) -> None: ...

    def page_out(self) -> None: ...

    def used(self) -> Usage:
        """The job's usage, as far as the system counts processes that have ended."""

    def was_refused_memory(self) -> bool: ...


class CannotStart(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@contextlib.contextmanager
def trying_to(doing: str, hold_code: int = 0) -> Iterator[None]:
    """Turns an error into CannotStart. Without a hold code, it is the machine's fault."""
    try:
        yield
    except (OSError, ValueError, LookupError) as error:
        number = getattr(error, "errno", None) or 0
        cause = getattr(error, "strerror", None) or str(error)
        reason = f"Failed to {doing[:1500]}: {cause[:400]}"
        outcome = Unstartable(reason, hold_code, number) if hold_code else Declined(reason)
        raise CannotStart(outcome) from None


def open_streams(spec: LaunchSpec, goes_on: bool, closing: contextlib.ExitStack) -> Streams:
    """A program that `goes_on` from its own checkpoint adds to its output."""

    def output(path: str) -> BinaryIO:
        if path != os.devnull:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return closing.enter_context(open(path, "ab" if goes_on or spec.keeps_output else "wb"))

    with trying_to(f"enter the initial directory '{spec.folder}'", BAD_FOLDER):
        os.scandir(spec.folder).close()
    with trying_to(f"open '{spec.stdin}' as standard input", CANNOT_OPEN_INPUT):
        stdin = closing.enter_context(open(spec.stdin, "rb"))  # noqa: SIM115
    with trying_to(f"open '{spec.stdout}' as standard output", CANNOT_OPEN_OUTPUT):
        stdout = output(spec.stdout)
    with trying_to(f"open '{spec.stderr}' as standard error", CANNOT_OPEN_OUTPUT):
        return Streams(stdin, stdout, stdout if spec.stderr == spec.stdout else output(spec.stderr))


class CpuTally:
    """The CPU time of a job's processes, each as far as it was last seen."""

    def __init__(self) -> None:
        self._seen: dict[psutil.Process, Usage] = {}
        self._gone = Usage()

    @property
    def total(self) -> Usage:
        return sum(self._seen.values(), self._gone)

    def sample(self, pids: set[int]) -> int:
        """Reads the processes' CPU time, and returns the kB of memory that they hold."""
        seen, held = {}, 0
        for pid in pids:
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                times, memory = process.cpu_times(), process.memory_info()
                seen[process] = Usage(0, round(times.user * 1000), round(times.system * 1000))
                held += min(memory.rss, memory.vms)  # on Windows, the second has no shared pages
        self._gone = sum((used for one, used in self._seen.items() if one not in seen), self._gone)
        self._seen = seen
        return held // 1024
