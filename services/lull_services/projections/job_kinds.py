"""What jobs are found and grouped by. The queue's jobs and the history's share these rules."""

import re
import zlib
from collections.abc import Iterator

from lull_events.model import job_status
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import NODE
from lull_formats import paths

NAMED_BY = ("JobBatchName", "Cmd", NODE)

_LONGEST_NAME = 200  # what the pages show of it
_SLOT = re.compile(r"slot[0-9_]+@[^\s:]+")
# With its unit, since one job's 900 MB is another's 1.2 GB.
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*(?: ?(?:[kKMGT]i?B|bytes?|ms|s|min|h|d)\b)?")
_NUMBERS = re.compile(r"#(?: #)+")  # as in "1 h 5 min"


def name_of(cluster: ClusterRecord, proc: int) -> str:
    return next(filter(None, _names(cluster, proc)), "")


def _names(cluster: ClusterRecord, proc: int) -> tuple[str, str, str]:
    batch, program, node = (cluster.string(name, proc) for name in NAMED_BY)
    return batch, paths.name_of(program), node


def storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def names_of(cluster: ClusterRecord, first: int, count: int) -> Iterator[tuple[str, int, int]]:
    """Splits neighbouring jobs by their names. Yields the text to search, a proc and a count."""
    proc, stop = first, first + count
    while proc < stop:
        end = stop if count == 1 else min(cluster.ads.changes_at(NAMED_BY, proc), stop)
        text = "\n".join(name[:_LONGEST_NAME] for name in _names(cluster, proc) if name)
        yield storable(text).casefold(), proc, end - proc
        proc = end


def cause_key(job: JobRecord) -> int:
    """The same for jobs that ended or are held for one cause, wherever and by whatever amount."""
    if job.fate == "queued":  # why a job is frozen is not for every member
        return 0
    cause = job_status.cause_of(job)
    if job.fate != "completed":  # each exit code and signal is a cause of its own
        cause = _SLOT.sub("@", cause)
        last = job.attempt or job.stats.last_attempt
        for machine in filter(None, (last.machine if last else "", *job.failed_on)):
            if machine in cause:
                cause = re.sub(rf"(?<![\w/-]){re.escape(machine)}(?![\w/-])", "@", cause)
        cause = _NUMBERS.sub("#", _NUMBER.sub("#", cause))
    return zlib.crc32(cause.encode(errors="replace"))


def place_of(job: JobRecord) -> tuple[str, int]:
    """The machine and slot that a job is on, or on which it ended or came to be held."""
    if job.attempt:
        return job.attempt.machine, job.attempt.slot
    if job.fate == "queued":
        return "", 0
    last = job.stats.last_attempt
    return (last.machine, last.slot) if last else job.last_place or ("", 0)
