"""Finds and collects a job's output, which may be local or still on the server."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from lull.client.records import Job
from lull.client.selection import Selection, checked_target
from lull.client.session import Session
from lull.client.user_folder import UserFolder
from lull_events.model import ids
from lull_events.store.connection import PoolDown
from lull_formats.errors import LullError, printable
from lull_formats.paths import NOWHERE
from lull_formats.transfer.plans import STAGED

REMINDERS = "displaced"  # a subfolder of the user's Lull folder; lists the files to delete
OUTPUT_DELAY_S = 0.05  # the longest that new output waits to be shown
_START_CHECK_S = 0.25
_ENDED = ("completed", "removed")

Stream = Literal["output", "error"]
_ATTRIBUTES = {"output": "Out", "error": "Err"}


def find_job(session: Session, target: str) -> Job:
    """Finds a job in the queue or the history. A cluster stands for its first job."""
    cluster, proc = ids.split_target(checked_target(target))
    name = ids.job_id(cluster, proc or 0)
    selection = Selection.of([name])
    job = next(iter(session.queue(selection)), None)
    if not (job := job or next(session.history(selection), None)):
        raise LullError(f"there is no job {name} in the queue or the history. See 'lull q'.")
    return job


def has_started(job: Job) -> bool:
    """Whether the job has started. Until then, a file of its output's name is an earlier job's."""
    return bool(job["NumJobStarts"] or job._record.nodes)


def is_here(job: Job) -> bool:
    """Whether the job's output files are here, and are not an earlier job's."""
    return has_started(job) and not (job._record.output_is_away or job._record.undelivered)


def collected(session: Session, job: Job) -> Job:
    """Downloads the files that the server holds for the job, and returns the updated job."""
    if not job._record.undelivered:
        return job
    from lull.client.downloads import fetch_unasked  # which is slow to import

    return find_job(session, job.id) if fetch_unasked(session, job) else job


def require_here(job: Job) -> None:
    if not is_here(job):
        raise LullError(_why_absent(job))


def _why_absent(job: Job) -> str:
    if job._record.undelivered:
        return f"the output of job {job.id} is on the server, until its user runs 'lull fetch'."
    if job.status in _ENDED or not job._record.attempt:
        return f"job {job.id} worked by transfer, and its output has not returned."
    return f"the output of job {job.id} returns when it stops. Its user sees it with 'lull logs'."


def file_of(job: Job, stream: Stream) -> Path | None:
    name, folder = job[_ATTRIBUTES[stream]], job["Iwd"]
    if job[STAGED] is True and isinstance(job["OutputDirectory"], str):
        folder = job["OutputDirectory"]
    return Path(str(folder), name) if isinstance(name, str) and name != NOWHERE else None


def text_of(job: Job, stream: Stream) -> str:
    """What the job has written so far. Bytes that are not UTF-8 become U+FFFD."""
    if not (path := file_of(job, stream)):
        advice = f"Submit it with a command such as '{stream} = $(Process).{stream[:3]}'."
        raise LullError(f"job {job.id} keeps no {stream}. {advice}")
    if job._stored and not job._record.is_final:
        job = collected(job._stored.session, find_job(job._stored.session, job.id))
    if not has_started(job):
        return ""
    require_here(job)
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError as error:
        cause = f"job {job.id} wrote to {path}, which cannot be read here"
        raise LullError(f"{cause}: {error.strerror}.") from None


def clear_displaced() -> None:
    """Deletes the files that this user's own commands have displaced, once they have expired."""
    with contextlib.suppress(OSError):
        if (reminders := UserFolder.default().path / REMINDERS).exists():
            from lull_formats.transfer import displaced  # which is slow to import

            for folder, _ in displaced.Reminders(reminders).due():
                displaced.clear(folder)


def collect(session: Session, jobs: Sequence[Job]) -> int:
    """Downloads the files that the server holds for the user's jobs. Returns the number of jobs."""
    from lull.client.downloads import fetch  # which is slow to import

    return sum(fetch(session, job) for job in jobs)


def wait_for_start(session: Session, job: Job) -> Job:
    """Waits until the job starts or is removed, also through an outage of the pool."""
    reported = None
    while not has_started(job) and job.status not in _ENDED:
        if job.status != reported and (
            job.status == "held" or (not reported and sys.stderr.isatty())
        ):
            reason = f": {printable(job.reason)}" if job.reason else "."
            session.notify(f"{job.id} is {job.status}, and waited for{reason}")
            reported = job.status
        time.sleep(_START_CHECK_S)
        with contextlib.suppress(PoolDown):
            job = find_job(session, job.id)
    return job


def finished_jobs(session: Session, selection: Selection) -> list[Job]:
    """The jobs whose files are final. Reports the others, and fails if there are only others."""
    queued = session.queue(selection)
    jobs = {job.id: job for job in (*queued, *session.history(selection))}.values()
    finished = [job for job in jobs if job.status in _ENDED]
    if not jobs:
        raise LullError("no job in the queue or the history matches. See 'lull q'.")
    if unfinished := len(jobs) - len(finished):
        message = f"{unfinished} of {len(jobs)} job(s) have not finished. See 'lull wait'."
        if not finished:
            raise LullError(message)
        session.notify(message)
    return sorted(finished, key=lambda job: (job.cluster, job.proc))
