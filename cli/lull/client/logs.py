"""Shows and follows a job's output: from its files if they are here, or else from its desktop."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from lull.client import outputs
from lull.client.records import Job
from lull.client.session import Session
from lull.client.watch import Watch
from lull_events.store import views
from lull_events.store.connection import PoolDown
from lull_formats import tail
from lull_formats.errors import LullError, printable
from lull_formats.transfer.plans import STAGED

_RECORD_CHECK_S = 0.25
_ENDED = ("completed", "removed")


class Tail:
    """Copies a growing file to one of this process's streams."""

    def __init__(self, path: Path, target: BinaryIO, last_bytes: int | None = None) -> None:
        self.path = path
        self.position = tail.Position(last_bytes=last_bytes)
        self._target = target

    def copy_new(self, signals: Sequence[int] = ()) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for offset, data in tail.unread(file, self.position):
                if signals:
                    break
                self.write(offset, data)

    def write(self, offset: int, data: bytes) -> None:
        self._target.write(data)
        self._target.flush()
        self.position = self.position.after(offset, data)


# What the desktop is asked for is a stream, or the bytes of a name in the job's folder.
Tails = dict[outputs.Stream | bytes, Tail]


def tails_of(
    job: Job, targets: dict[outputs.Stream, BinaryIO], last_bytes: int | None = None
) -> Tails:
    """A tail for each stream that the job keeps. Two streams in one file get one."""
    tails: Tails = {}
    for stream, target in targets.items():
        path = outputs.file_of(job, stream)
        if path and all(path != other.path for other in tails.values()):
            tails[stream] = Tail(path, target, last_bytes)
    return tails


def show(
    session: Session,
    job: Job,
    streams: Sequence[outputs.Stream],
    follow: bool,
    last_bytes: int | None = None,
    names: Sequence[str] = (),
) -> None:
    """Prints the first stream and the named files to stdout, and a second stream to stderr."""
    targets = dict(zip(streams, (sys.stdout.buffer, sys.stderr.buffer), strict=False))
    tails = tails_of(job, targets, last_bytes)
    for name in names:
        tails[os.fsencode(name)] = Tail(Path(str(job["Iwd"]), name), sys.stdout.buffer, last_bytes)
    if not tails:
        advice = f"Add a line such as '{streams[0]} = FILE' to the submit file."
        raise LullError(f"job {job.id} keeps no {' or '.join(streams)}. {advice}")
    if follow:
        job = outputs.wait_for_start(session, job)
    if not outputs.has_started(job):
        advice = "" if job.status == "removed" else f" 'lull logs -f {job.id}' waits for it."
        raise LullError(f"job {job.id} is {job.status}, and has never started.{advice}")
    job = outputs.collected(session, job)
    if follow and job.status not in _ENDED:
        return _follow(session, job, tails)
    if is_only_on_desktop(session, job, tails):
        try:
            return copy_from_desktop(session, job, tails)
        except LullError:
            if _still_runs(session, job):
                raise
            job = outputs.collected(session, outputs.find_job(session, job.id))
    outputs.require_here(job)
    for one in tails.values():
        if not one.path.is_file():
            raise LullError(f"job {job.id} wrote to {one.path}, but no such file is here now.")
    return _copy_from_files(tails)


def _copy_from_files(tails: Tails) -> None:
    for one in tails.values():
        if os.path.isfile(one.path):
            one.copy_new()


def is_only_on_desktop(session: Session, job: Job, tails: Tails) -> bool:
    """Whether the files are not here, and this user may ask the job's desktop for them."""
    (role, name), attempt = session.token.principal, job._record.attempt
    may_ask = attempt and attempt.started and name == job.owner and role in ("user", "admin")
    are_here = outputs.is_here(job) and all(os.path.isfile(one.path) for one in tails.values())
    return bool(may_ask and not are_here)


def copy_from_desktop(session: Session, job: Job, tails: Tails, follow: bool = False) -> None:
    from lull.client.tunnel import JobTunnel  # which is slow to import
    from lull_events.model.tunnel import Done, Follow, Followed, Output

    files = [
        Followed(one.position, name=key) if isinstance(key, bytes) else Followed(one.position, key)
        for key, one in tails.items()
    ]
    by_index = dict(enumerate(tails.values()))
    with JobTunnel(session, job, Follow(files, follow)) as desktop:
        while not isinstance(message := desktop.receive(1), Done):
            if isinstance(message, Output) and message.index in by_index:
                by_index[message.index].write(message.offset, message.data)


def _still_runs(session: Session, job: Job) -> bool:
    record, was = views.stored_job(session.connection, job.id), job._record.attempt
    return bool(record and record.attempt and was and record.attempt.number == was.number)


def _follow(session: Session, job: Job, tails: Tails) -> None:
    if job[STAGED] is not True and all(os.path.isfile(one.path) for one in tails.values()):
        for _ in _following(session, job, outputs.OUTPUT_DELAY_S):
            _copy_from_files(tails)
        return
    follower = _Follower(session, job, tails)
    for _ in _following(session, job, _RECORD_CHECK_S):
        with suppress(PoolDown):
            follower.copy()
    job = outputs.collected(session, outputs.find_job(session, job.id))
    if follower.seen_whole != job._record.attempts:  # or else it may well have gone to a URL
        outputs.require_here(job)
    if outputs.is_here(job):
        _copy_from_files(tails)


class _Follower:
    """Reads from the desktop while an attempt runs, and goes on in the files that it returns."""

    def __init__(self, session: Session, job: Job, tails: Tails) -> None:
        self._session, self._job, self._tails = session, job, tails
        self._followed = 0  # the last attempt whose desktop has nothing more to send
        self.seen_whole = 0  # the last attempt that was followed to its end
        self._said = ""

    def copy(self) -> None:
        if not (record := views.stored_job(self._session.connection, self._job.id)):
            return
        job, attempt = Job(self._job._cluster, record), record.attempt
        is_new = attempt and attempt.number != self._followed
        if attempt and is_new and is_only_on_desktop(self._session, job, self._tails):
            try:
                copy_from_desktop(self._session, job, self._tails, follow=True)
                self.seen_whole = attempt.number
            except LullError as error:
                if str(error) != self._said and _still_runs(self._session, job):
                    self._said = str(error)
                    self._session.notify(f"{error} Still waiting for the output.")
                if isinstance(error, PoolDown):
                    return
            self._followed = attempt.number
        elif outputs.is_here(job):
            _copy_from_files(self._tails)


def _following(session: Session, job: Job, pause_s: float) -> Iterator[None]:
    """Yields after each pause, and for the last time when the job has left the queue."""
    watch, done, reported = Watch(session, job.cluster, {job.proc}), False, job.reason
    while not done:
        done = watch.advance(pause_s)
        yield
        if (reason := watch.held.get(job.proc, reported)) != reported:
            session.notify(f"{job.id} is held, and waited for: {printable(reason or '')}")
            reported = reason
