"""The state that the facts produce. The scheduler, its snapshots and the views share it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from lull_events.model import ids
from lull_events.model.accounts import Account
from lull_events.model.checkpoints import Checkpoint
from lull_events.model.measures import Sample, Usage
from lull_events.model.members import Members
from lull_events.model.workflows import Progress, WorkflowRecord
from lull_formats import classad
from lull_formats.resources import Assigned
from lull_formats.sleep_states import SleepState
from lull_formats.table import Table
from lull_formats.transfer.plans import Destination

THROTTLES = ("JobMaterializeMaxIdle", "JobMaterializeLimit")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")

Fate = Literal["queued", "held", "removed", "completed"]
Status = Literal["idle", "running", "suspended", "held", "removed", "completed"]
Counts = tuple[tuple[int, int], ...]  # how often each of HTCondor's reason codes has occurred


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
    gpus: tuple[str, ...] = ()
    pause_reason: str | None = None
    pinned: str = ""  # the CPUs reserved for it, as a compact topology
    pinning_reports: int = 0
    paused_since_ms: int | None = None
    checkpoints: int = 0  # how many were tried
    restored_ms: int = 0  # the work in the checkpoint from which the attempt began
    resources: Assigned = ()  # of the site's own
    ports: tuple[tuple[str, int], ...] = ()  # by service
    limits: str = ""  # what an expression for its concurrency limits gave


class StoredOutput(Struct, frozen=True, omit_defaults=True):
    """The files that an attempt has returned to the server."""

    digest: str
    size: int
    saves: bool  # they are its whole folder, of which the job's home gets only the streams
    attempt: Attempt
    usage: Usage = Usage()
    trouble: str = ""  # why its home could not write them


class Cause(Struct, frozen=True):
    """The cause of a hold or an eviction, with HTCondor's code and subcode."""

    reason: str
    code: int
    subcode: int


class JobStats(Struct, frozen=True, omit_defaults=True):
    """The part of a job's history that its ad shows, and that no decision needs."""

    last_status: Status | None = None
    status_since_ms: int | None = None
    matches: int = 0
    first_matched_ms: int | None = None
    previous_matched_ms: int | None = None  # of the attempt before the latest
    last_attempt: Attempt | None = None  # the latest that has ended
    last_ended_ms: int | None = None
    earlier_usage: Usage = Usage()  # before the latest start
    earlier_frozen_ms: int = 0
    slot_ms: int = 0  # time on a machine, times its CPUs
    committed_slot_ms: int = 0
    committed_frozen_ms: int = 0
    holds: Counts = ()
    last_hold: Cause | None = None  # the latest that has ended
    release_reason: str | None = None
    requeue_reason: str | None = None
    vacates: Counts = ()
    failed_starts: Counts = ()  # those of the vacates that came before its program started
    last_vacate: Cause | None = None
    last_vacate_ms: int | None = None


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
    exits: int = 0  # how many exits put it back in the queue
    last_exit: tuple[int | None, int | None] | None = None  # code and signal of the last of those
    holds: int = 0
    lingers: bool = False  # completed, but kept in the queue
    frozen_ms: int = 0  # in the pauses that are over
    last_matched_ms: int | None = None  # of the attempt that gave `last_place`
    committed_ms: int = 0  # of attempts that came to an exit, with the checkpoints they began from
    undelivered: StoredOutput | None = field(default=None, name="parcel")
    output_is_away: bool = False  # its last start was by transfer, and nothing has returned since
    displaced: str = ""  # a folder that keeps what its returned files displaced
    saved: StoredOutput | None = None  # its folder at an eviction, for the next attempt
    checkpoints: tuple[Checkpoint, ...] = ()  # the newest first
    ran_on: bool = False  # it has run since the newest checkpoint
    checkpoints_made: int = 0
    restores: int = 0
    checkpoint_error: str = field(default="", name="mishap")  # cleared by the next checkpoint
    nodes: Progress | None = None  # if it is a workflow
    stats: JobStats = JobStats()
    failed_on: tuple[str, ...] = ()  # machines that could not start it, since its last release

    @property
    def proc(self) -> int:
        return ids.split_id(self.id)[1]

    @property
    def status(self) -> Status:
        if self.fate != "queued":
            return self.fate
        if self.attempt is None:
            return "running" if self.nodes else "idle"
        return "suspended" if self.attempt.paused else "running"

    @property
    def is_over(self) -> bool:
        if self.nodes:
            return self.nodes.is_over
        return self.attempt is None and self.fate in ("removed", "completed")

    @property
    def is_final(self) -> bool:
        """Whether the job is over, and its files are where its user expects them."""
        return self.is_over and self.undelivered is None

    @property
    def has_left(self) -> bool:
        return self.is_final and not self.lingers

    def measured(self, sample: Sample | None) -> "JobRecord":
        """A copy with what its machine's sample says of the live attempt. Never store it."""
        if not (sample and (attempt := self.attempt)):
            return self
        found = self
        for job, number, usage in sample.attempts:
            if (job, number) == (self.id, attempt.number):
                found = found.with_usage(usage)
        for job, number, reason in sample.stopping if attempt.stop_reason is None else ():
            if (job, number) == (self.id, attempt.number):
                found = replace(found, attempt=replace(attempt, stop_reason=reason))
        return found

    def with_usage(self, live: Usage) -> "JobRecord":
        return replace(self, usage=self.usage + live)


def each_of(first: JobRecord, count: int) -> Iterator[JobRecord]:
    """The records of so many neighbouring jobs that are like the first."""
    yield first
    if count > 1:
        cluster, start = ids.split_id(first.id)
        for proc in range(start + 1, start + count):
            yield replace(first, id=ids.job_id(cluster, proc))


class ClusterRecord(Struct, frozen=True):
    id: int
    owner: str
    submitted_ms: int
    ads: Table
    group: str = ""  # its user's primary Unix group
    for_others: bool = False  # as in `JobsSubmitted`

    def charged_user(self, proc: int) -> str:
        """Whose share and bill the job counts for."""
        return (self.for_others and self.string("AcctGroupUser", proc)) or self.owner

    def accounting_group(self, proc: int) -> str:
        """The job's accounting group in lower case, or empty if it names none."""
        return accounting_group(self.ads, proc)

    def string(self, name: str, proc: int) -> str:
        """The attribute's value if it is a string literal, or else an empty string."""
        return classad.string_in(self.ads.cell(name, proc))

    def number(self, name: str, proc: int) -> int | None:
        """The attribute's value if it is an integer literal. Evaluating it could be slow."""
        found = _WHOLE_NUMBER.fullmatch((self.ads.cell(name, proc) or "").strip())
        return int(found[0]) if found else None


def accounting_group(ads: Table, proc: int) -> str:
    """The job's group, from AcctGroup or from the older `AccountingGroup = "group.user"`."""
    if not (ads.has("AcctGroup") or ads.has("AccountingGroup")):
        return ""
    if group := classad.string_in(ads.cell("AcctGroup", proc)):
        return group.lower()
    whole = classad.string_in(ads.cell("AccountingGroup", proc)).lower()
    return "" if ads.cell("AcctGroupUser", proc) else whole.rpartition(".")[0] or whole


class SetAside(Struct, frozen=True):
    reason: str
    retry_s: int


class Drain(Struct, frozen=True):
    reason: str
    deadline_ms: int
    resume: bool


class Asleep(Struct, frozen=True):
    state: SleepState
    disk_kb: int  # these two are what matching needs of its last sample
    utc_offset_s: int
    is_waking: bool = False
    trouble: str = ""  # why the last try to wake it failed


class MachineRecord(Struct, frozen=True):
    name: str
    ad: dict[str, str]
    changed_ms: int
    online: bool = True
    away_since_ms: int | None = None  # None while the owner is present
    set_aside: SetAside | None = None
    silent: bool = False  # offline, without having said so
    drain: Drain | None = None
    asleep: Asleep | None = None  # it is not online meanwhile
    forgotten: bool = False

    @property
    def is_in_pool(self) -> bool:
        return self.online or self.asleep is not None

    @property
    def is_shared(self) -> bool:
        """Whether the machine is in a shared pool, where members may not see its owner's hours."""
        return "IsGuest" in self.ad  # the scheduler sets it on every such machine

    def for_members(self) -> "MachineRecord":
        return replace(self, away_since_ms=None) if self.is_shared else self

    @property
    def topology(self) -> str:
        """The worker's usable CPUs as a compact topology, or empty if it cannot pin jobs."""
        return classad.string_in(self.ad.get("CpuTopology"))


class Ahead(Struct, frozen=True):
    """Where an idle job is queued ahead, and what it would be given there."""

    batch: int
    machine: str
    attempt: int
    cpus: int
    memory_mb: int
    disk_kb: int


Alike = tuple[int, int, JobRecord]  # a first proc, the one after the last, and their record


class PoolState(Struct, dict=True):
    """The queue, machines and members.

    A job has no record until something happens to it. Jobs that were held or released together,
    and never ran, share one in `alike`, which a job's own record in `jobs` overrides.
    """

    position: int = 0
    last_cluster: int = 0
    reserved: dict[int, str] = field(default_factory=dict)  # cluster number to its user
    clusters: dict[int, ClusterRecord] = field(default_factory=dict)
    procs: dict[int, ids.Ranges] = field(default_factory=dict)  # of each cluster, still queued
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    machines: dict[str, MachineRecord] = field(default_factory=dict)
    alike: dict[int, list[Alike]] = field(default_factory=dict)  # by cluster; sorted and apart
    # The rest is the scheduler's own, and in no view.
    users: dict[str, Account] = field(default_factory=dict)
    groups: dict[str, Account] = field(default_factory=dict)
    half_life_s: float = 86_400.0
    time_zone: str = "UTC"
    reboot: tuple[int, int] | None = None  # its time and its gap, until the clock is next set
    last_attempt: int = 0  # of any job, in an earlier epoch
    members: Members = field(default_factory=Members)
    workflows: dict[int, WorkflowRecord] = field(default_factory=dict)
    awaited: dict[int, list[str]] = field(default_factory=dict)  # by the cluster that waits
    failed: dict[int, list[tuple[int, int]]] = field(default_factory=dict)  # unsorted ranges
    ahead: dict[str, Ahead] = field(default_factory=dict)  # by job

    @cached_property
    def recorded(self) -> dict[int, ids.Ranges]:
        """The procs in `jobs`, by cluster. It is not stored, and `apply` keeps it up to date."""
        procs: dict[int, list[int]] = {}
        for job_id in self.jobs:
            cluster, _, proc = job_id.partition(".")
            procs.setdefault(int(cluster), []).append(int(proc))
        return {cluster: ids.ranges_of(sorted(own)) for cluster, own in procs.items()}

    def job(self, cluster: int, proc: int) -> JobRecord | None:
        job_id = ids.job_id(cluster, proc)
        if record := self.jobs.get(job_id):
            return record
        if ids.contains(self.procs.get(cluster, []), proc):
            return self._unrecorded(cluster, proc, job_id)[0]
        return None

    def _unrecorded(self, cluster: int, proc: int, job_id: str) -> tuple[JobRecord, int]:
        """The record of a job that is not in `jobs`, and the first proc that may have another."""
        alike = self.alike.get(cluster, ())
        index, stop = ids.place_in(alike, proc)
        if index is None:
            return JobRecord(job_id, self.clusters[cluster].submitted_ms), stop
        return replace(alike[index][2], id=job_id), stop

    def cluster_of(self, job: JobRecord) -> ClusterRecord:
        return self.clusters[ids.split_id(job.id)[0]]

    def jobs_of(self, cluster: int, procs: ids.Ranges | None = None) -> Iterator[JobRecord]:
        """Yields the records of those queued jobs, or by default of all the cluster's."""
        for job, count in self.groups_of(cluster, procs):
            yield from each_of(job, count)

    def groups_of(
        self, cluster: int, procs: ids.Ranges | None = None
    ) -> Iterator[tuple[JobRecord, int]]:
        """Like `jobs_of`, but yields only the first of neighbours that are alike, with their count.

        The cost depends on the number of groups, and not of jobs.
        """
        queued, recorded = self.procs.get(cluster, []), self.recorded.get(cluster, [])
        for proc, stop in queued if procs is None else procs:
            while proc < stop:
                if job := self.jobs.get(job_id := ids.job_id(cluster, proc)):
                    yield job, 1
                    proc += 1
                    continue
                index, end = ids.place_in(queued, proc)
                if index is not None:
                    job, alike_end = self._unrecorded(cluster, proc, job_id)
                    end = min(end, alike_end, stop, ids.place_in(recorded, proc)[1])
                    yield job, end - proc
                proc = end

    def procs_where(
        self, cluster: int, test: Callable[[JobRecord], bool], procs: ids.Ranges | None = None
    ) -> ids.Ranges:
        """The queued jobs that pass a test, which must not depend on a job's id."""
        groups = self.groups_of(cluster, procs)
        return ids.ranges_from((job.proc, count) for job, count in groups if test(job))

    def records_of(self, cluster: int) -> Iterator[JobRecord]:
        """Yields the cluster's records in `jobs`. Every job that was ever matched has one."""
        return self.jobs_of(cluster, self.recorded.get(cluster, []))

    def first_held_back(self, cluster: int, running: int) -> int:
        """The first proc that `max_idle` or `max_materialize` holds back, or else the job count."""
        record = self.clusters[cluster]
        idle, most = (record.number(name, 0) for name in THROTTLES)
        limits = [max(most or 0, 0), idle + running if idle and idle > 0 else 0]
        if not any(limits):
            return record.ads.count
        found = ids.nth(self.procs[cluster], min(filter(None, limits)))
        return record.ads.count if found is None else found

    def tallies(self) -> dict[int, Counter[Status]]:
        """Counts each cluster's jobs by status, without visiting the jobs that have no record."""
        tallies: dict[int, Counter[Status]] = {
            cluster: Counter({"idle": ids.size(procs)}) for cluster, procs in self.procs.items()
        }
        for record in self.jobs.values():
            tally = tallies[ids.split_id(record.id)[0]]
            tally["idle"] -= 1
            tally[record.status] += 1
        for cluster in self.alike:
            tallies[cluster] = tally = Counter({"idle": 0})
            for job, count in self.groups_of(cluster):
                tally[job.status] += count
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


class OutputDelivery(Struct, frozen=True):
    job: str
    attempt: int
    digest: str
    size: int
    to: Destination
    only_streams: bool


class Delivery(Struct, frozen=True, omit_defaults=True):
    """Text for the end of a user's job log, or else the files that a job has returned."""

    owner: str
    path: str = ""
    text: str = ""
    output_delivery: OutputDelivery | None = field(default=None, name="consignment")
    jobs: int = 1  # the text is the first job's event, and is the same for so many
    unwanted: list[str] = []  # in place of text: Lull's own files, which the job has left behind
