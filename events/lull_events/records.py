"""The pool as the facts leave it. The scheduler, its snapshots and the views share these types."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from lull_events import ids
from lull_events.measures import Usage
from lull_formats.table import Table

Fate = Literal["queued", "held", "removed", "completed"]
Status = Literal["idle", "running", "suspended", "held", "removed", "completed"]


class Attempt(Struct, frozen=True, omit_defaults=True):
    number: int
    machine: str
    slot: int
    cpus: int
    memory_mb: int
    matched_ms: int
    started: bool = False
    pauses: int = 0
    paused: bool = False
    stop_reason: str | None = None  # set once the desktop is to end it
    started_ms: int | None = None
    disk_kb: int = 0


class JobRecord(Struct, frozen=True, omit_defaults=True):
    id: str
    changed_ms: int
    position: int = 0  # of the last fact about it
    fate: Fate = "queued"
    reason: str | None = None  # for the hold or the removal
    hold_code: tuple[int, int] | None = None
    attempt: Attempt | None = None  # the live one
    attempts: int = 0
    starts: int = 0
    pauses: int = 0
    first_started_ms: int | None = None
    last_place: tuple[str, int] | None = None  # machine and slot
    occupied_ms: int = 0  # on a machine, frozen or not
    usage: Usage = Usage()
    exit_code: int | None = None
    signal: int | None = None
    exits: int = 0  # that were not its result
    last_exit: tuple[int | None, int | None] | None = None  # code and signal of the last of those
    holds: int = 0

    @property
    def status(self) -> Status:
        if self.fate != "queued":
            return self.fate
        if self.attempt is None:
            return "idle"
        return "suspended" if self.attempt.paused else "running"

    @property
    def has_left(self) -> bool:
        return self.attempt is None and self.fate in ("removed", "completed")


class ClusterRecord(Struct, frozen=True):
    id: int
    owner: str
    submitted_ms: int
    ads: Table


class MachineRecord(Struct, frozen=True):
    name: str
    ad: dict[str, str]
    changed_ms: int
    online: bool = True
    away_since_ms: int | None = None  # None while the owner is present


class PoolState(Struct):
    """A job to which nothing has happened yet is only a number in `procs`, and has no record."""

    position: int = 0
    last_cluster: int = 0
    reserved: dict[int, str] = field(default_factory=dict)  # cluster number to its user
    clusters: dict[int, ClusterRecord] = field(default_factory=dict)
    procs: dict[int, ids.Ranges] = field(default_factory=dict)  # of each cluster, still queued
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    machines: dict[str, MachineRecord] = field(default_factory=dict)

    def job(self, cluster: int, proc: int) -> JobRecord | None:
        job_id = ids.job_id(cluster, proc)
        if record := self.jobs.get(job_id):
            return record
        if ids.contains(self.procs.get(cluster, []), proc):
            return JobRecord(job_id, self.clusters[cluster].submitted_ms)
        return None

    def jobs_of(self, cluster: int, procs: ids.Ranges | None = None) -> Iterator[JobRecord]:
        """`procs` must all be in the queue. The default is all that are."""
        submitted_ms = self.clusters[cluster].submitted_ms
        for proc in ids.members(self.procs[cluster] if procs is None else procs):
            job_id = ids.job_id(cluster, proc)
            yield self.jobs.get(job_id) or JobRecord(job_id, submitted_ms)

    def tallies(self) -> dict[int, Counter[Status]]:
        """How many jobs of each cluster have each status, without visiting the untouched ones."""
        tallies: dict[int, Counter[Status]] = {
            cluster: Counter({"idle": ids.size(procs)}) for cluster, procs in self.procs.items()
        }
        for record in self.jobs.values():
            tally = tallies[ids.split_id(record.id)[0]]
            tally["idle"] -= 1
            tally[record.status] += 1
        return tallies

    def jobs_by_machine(self) -> dict[str, list[JobRecord]]:
        found: dict[str, list[JobRecord]] = {name: [] for name in self.machines}
        for record in self.jobs.values():
            if record.attempt:
                found[record.attempt.machine].append(record)
        return found


class HistoryPage(Struct, frozen=True):
    """Jobs that have left the queue, the latest first."""

    jobs: list[JobRecord]
    clusters: dict[int, ClusterRecord]
    before: int | None  # to ask for the next page with; None after the last


class Delivery(Struct, frozen=True):
    """Text for the end of a user's job log."""

    owner: str
    path: str
    text: str
