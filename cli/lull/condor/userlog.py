"""Reconstructs jobs from a job log, for -userlog. It needs no pool."""

import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO

from lull.client.records import Job
from lull.client.selection import Selection
from lull.condor.flags import Flag
from lull_events.model import ids
from lull_events.model.ads import JOB_STATUS
from lull_events.model.records import ClusterRecord, JobRecord, Status
from lull_formats import classad, joblog
from lull_formats.errors import LullError
from lull_formats.joblog import Code
from lull_formats.table import Table

FLAG = Flag("userlog", "Read this job log instead of asking the pool", ("file",), shortest=2)

_STATUS_AFTER: dict[int, Status] = {
    Code.SUBMITTED: "idle",
    Code.EXECUTING: "running",
    Code.EVICTED: "idle",
    Code.TERMINATED: "completed",
    Code.ABORTED: "removed",
    Code.SUSPENDED: "suspended",
    Code.UNSUSPENDED: "running",
    Code.HELD: "held",
    Code.RELEASED: "idle",
}
_DETAILS = {
    "ExitCode": r"Normal termination \(return value (\d{1,9})",
    "ExitSignal": r"Abnormal termination \(signal (\d{1,9})",
    "MemoryUsage": r"Memory \(MB\) +: +(\d{1,9}) +\d+ +\d+",
}
_LONGEST_EVENT = 16 * 2**20
_CPU = r"(\d{1,9}) (\d\d):(\d\d):(\d\d)"


class Reader:
    """Reads a log in pieces, and goes on where it stopped as the log grows.

    A log that grows must be opened without a buffer, which would swallow the seek.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._unfinished = file, b""

    def new_events(self) -> Iterator[joblog.Event]:
        if self._file.seekable():  # Wine reads nothing more after a file's end, until a seek
            self._file.seek(0, os.SEEK_CUR)
        while piece := self._file.read(_LONGEST_EVENT):
            events, self._unfinished = joblog.read_events(self._unfinished + piece)
            yield from events
            if len(self._unfinished) > _LONGEST_EVENT:
                lack = f"{_LONGEST_EVENT // 2**20} MB of it hold no event"
                raise LullError(f"{self._file.name} is not a job log: {lack}. Name the job's log.")


class _LoggedJob(Job):
    def __init__(self, cluster: int, proc: int, at_s: int) -> None:
        record = JobRecord(ids.job_id(cluster, proc), changed_ms=at_s * 1000)
        super().__init__(ClusterRecord(cluster, "???", at_s * 1000, Table()), record)
        self._started_s: int | None = None
        self._starts = self._wall_s = 0
        self._texts = {"MyType": '"Job"'}
        self._set(ClusterId=cluster, ProcId=proc, QDate=at_s, JobPrio=0)

    def _set(self, **values: int | float | str) -> None:
        self._texts |= {name: classad.show_value(value) for name, value in values.items()}

    def apply(self, code: int, text: str, at_s: int, frozen_as_running: bool) -> None:
        status = _STATUS_AFTER[code]
        if frozen_as_running:
            self._set(LastSuspensionTime=at_s if status == "suspended" else 0)
            status = "running" if status == "suspended" else status
        self.status = status
        if code == Code.EXECUTING:
            self._started_s, self._starts = at_s, self._starts + 1
            self._set(JobCurrentStartDate=at_s)
            if slot := re.search(r"SlotName: (\S+)", text):
                self._set(RemoteHost=slot[1], LastRemoteHost=slot[1])
        elif self._started_s is not None and status not in ("running", "suspended"):
            self._wall_s, self._started_s = self._wall_s + at_s - self._started_s, None
            self._texts.pop("RemoteHost", None)
        self._set(JobStatus=JOB_STATUS[status], EnteredCurrentStatus=at_s)
        self._set(NumJobStarts=self._starts, RemoteWallClockTime=float(self._wall_s))
        self._apply_reason(code, text)
        if code == Code.TERMINATED:
            self._apply_end(text, at_s)

    def _apply_reason(self, code: int, text: str) -> None:
        self._texts = {k: v for k, v in self._texts.items() if not k.startswith("HoldReason")}
        self.reason = text.split("\n")[1].strip() if code in (Code.HELD, Code.ABORTED) else None
        if self.reason:
            self._set(**{"HoldReason" if code == Code.HELD else "RemoveReason": self.reason})
        if code == Code.HELD and (codes := re.search(r"Code (\d{1,9}) Subcode (\d{1,9})", text)):
            self._set(HoldReasonCode=int(codes[1]), HoldReasonSubCode=int(codes[2]))

    def _apply_end(self, text: str, at_s: int) -> None:
        details = {name: re.search(pattern, text) for name, pattern in _DETAILS.items()}
        self._set(**{name: int(found[1]) for name, found in details.items() if found})
        self._set(CompletionDate=at_s, ExitBySignal=bool(details["ExitSignal"]))
        if cpu := re.search(f"Usr {_CPU}, Sys {_CPU} +- +Total Remote", text):
            parts = list(map(int, cpu.groups()))
            user, system = (
                ((d * 24 + h) * 60 + m) * 60.0 + s for d, h, m, s in (parts[:4], parts[4:])
            )
            self._set(RemoteUserCpu=user, RemoteSysCpu=system)

    @property
    def run_time_s(self) -> float:
        current_s = 0 if self._started_s is None else time.time() - self._started_s
        return max(self._wall_s + current_s, 0)

    @property
    def command(self) -> str:
        return "???"


def _event_time(text: str) -> int:
    """Parses an event's time. Old logs leave out the year."""
    found = re.search(r"\) (?:(\d{4})-)?(\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)", text)
    if not found:
        return 0
    year = int(found[1] or time.localtime().tm_year)
    month, day, hour, minute, second = map(int, found.groups()[1:])
    return int(time.mktime((year, month, day, hour, minute, second, 0, 0, -1)))


def _events_of(path: str) -> Iterator[joblog.Event]:
    try:
        with open(path, "rb") as file:
            yield from Reader(file).new_events()
    except OSError as error:
        raise LullError(f"Couldn't open {path}: {error.strerror}") from None


def jobs(path: str, selection: Selection) -> Iterator[Job]:
    found: dict[tuple[int, int], _LoggedJob] = {}
    for code, cluster, proc, _, text in _events_of(path):
        if code in _STATUS_AFTER:
            at_s = _event_time(text)
            if code == Code.SUBMITTED or (cluster, proc) not in found:
                found[cluster, proc] = _LoggedJob(cluster, proc, at_s)
            found[cluster, proc].apply(code, text, at_s, selection.frozen_as_running)
    wanted = selection.filter()
    return (job for _, job in sorted(found.items()) if wanted(job._cluster, job))
