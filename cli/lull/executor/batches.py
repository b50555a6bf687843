"""Calls, their futures, and the batch of calls that one job makes."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lull.executor import pickles, runner
from lull.executor.pickles import Classes
from lull_events.model import ids
from lull_events.model.job_status import ending
from lull_events.model.records import JobRecord
from lull_formats.errors import LullError

_JOBS_PER_SLOT = 8
_ERROR_TAIL = 2000


class CallFailed(LullError):
    """A call has neither a result nor an exception of its own, as when its job was held."""


class CallFuture(Future[Any]):
    """It stays pending until it is done, so that a running call can be cancelled too."""

    batch: "Batch | None" = None

    def __init__(self) -> None:
        super().__init__()
        self.add_done_callback(_report_cancellation)

    def running(self) -> bool:
        return bool(self.batch and self.batch.is_running) and not self.done()


def _report_cancellation(future: Future[Any]) -> None:
    if future.cancelled():
        future.set_running_or_notify_cancel()  # which wakes `wait` and `as_completed`
        if isinstance(future, CallFuture) and (batch := future.batch):
            batch.on_cancel(batch)


class Call(NamedTuple):
    args: tuple[object, ...]
    kwargs: dict[str, object]
    future: CallFuture
    key: str = ""  # for an executor with a name: the same in every run of the script

    @property
    def is_open(self) -> bool:
        """Whether the call has neither an outcome nor a job yet."""
        return not (self.future.done() or self.future.batch)


def sizes(calls: int, slots: int) -> Iterator[int]:
    """How many calls each job makes. The last jobs are smaller, so that all slots end together."""
    largest = -(-calls // (_JOBS_PER_SLOT * slots))
    while calls:
        size = min(max(calls // (2 * slots), -(-largest // 8)), largest, calls)
        calls -= size
        yield size


class Batch:
    """The futures that wait for one job, by their call's index in it."""

    def __init__(
        self, job: str, folder: Path, futures: dict[int, CallFuture], classes: Classes
    ) -> None:
        self.job = job
        self.folder = folder
        self.futures = futures
        self.is_running = False
        self.is_adopted = False  # the job is from an earlier run, and may have further calls
        self.on_cancel: Callable[[Batch], None] = lambda batch: None
        self._classes = classes
        self._offset = 0
        for future in futures.values():
            future.batch = self

    def file(self, kind: str) -> Path:
        return job_file(self.folder, kind, ids.split_id(self.job)[1])

    def is_awaited(self) -> bool:
        return not all(future.done() for future in list(self.futures.values()))

    def read_results(self) -> None:
        """Resolves the futures whose outcomes have arrived since the last time."""
        with suppress(FileNotFoundError), self.file("results").open("rb") as file:
            file.seek(self._offset)
            for index, kind, payload in runner.read_outcomes(file):
                if kind == runner.IMPORTS:
                    continue
                if (future := self.futures.pop(index, None)) and not future.done():
                    with suppress(InvalidStateError):  # it was cancelled just now
                        self._resolve(future, kind, payload)
            self._offset = file.tell()

    def _resolve(self, future: CallFuture, kind: int, payload: bytes) -> None:
        error: BaseException
        try:
            if kind == runner.VALUE:
                value = pickles.value_in(payload, self._classes)
            elif kind == runner.ERROR:
                error = pickles.exception_in(payload, self._classes, self.job)
            else:
                error = CallFailed(f"job {self.job}: {payload.decode()}")
        except Exception as cause:
            what = f"job {self.job}: the outcome cannot be unpickled here"
            kind, error = runner.FAILURE, CallFailed(f"{what} ({type(cause).__name__}: {cause})")
            error.__cause__ = cause
        future.set_result(value) if kind == runner.VALUE else future.set_exception(error)

    def fail(self, error: BaseException) -> None:
        while self.futures:
            with suppress(InvalidStateError):
                self.futures.popitem()[1].set_exception(error)

    def failure(self, record: JobRecord | None) -> CallFailed:
        """Says why the job, which is held or over, has left calls without an outcome."""
        if record is None:
            cause = "is no longer known to the pool"
        elif record.undelivered and record.undelivered.trouble:
            cause = f"has results that cannot be written: {record.undelivered.trouble}"
        elif record.fate in ("held", "removed"):
            cause = f"was {record.fate}: {record.reason}"
        else:
            end = ending(record.exit_code, record.signal)
            machine = f" on {record.last_place[0]}" if record.last_place else ""
            cause = f"ended with {end}{machine} before the call had returned"
        errors = self._printed("err")[-_ERROR_TAIL:].strip()
        return CallFailed(
            f"job {self.job} {cause}" + f"\nIts last errors:\n{errors}" * bool(errors)
        )

    def show_output(self) -> None:
        for kind, stream in (("out", sys.stdout), ("err", sys.stderr)):
            if text := self._printed(kind):
                with suppress(OSError, ValueError):  # a stream that is closed loses no result
                    codec = getattr(stream, "encoding", None) or "utf-8"
                    text = text.encode(codec, "backslashreplace").decode(codec)
                    print(text, end="", file=stream, flush=True)

    def _printed(self, kind: str) -> str:
        with suppress(OSError):
            return self.file(kind).read_bytes().decode(errors="replace").replace(os.linesep, "\n")
        return ""

    def delete_files(self, keeps_results: bool) -> None:
        for kind in ("calls", "out", "err", *["results"] * (not keeps_results)):
            with suppress(OSError):
                os.unlink(self.file(kind))


def job_file(folder: Path, kind: str, proc: int | str) -> Path:
    return folder / f"lull-{kind}.{proc}"
