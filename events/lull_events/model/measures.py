"""The measurements that desktops take. Requests, facts and views all carry them."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import astuple

Count = Annotated[int, Meta(ge=0, lt=2**53)]
Load = Annotated[float, Meta(ge=0, le=1e6)]
# HTCondor's name for a way in which files travel. Its own is Cedar, and stands for the server here.
Route = Literal["Cedar", "FILE", "HTTP", "HTTPS", "S3"]


class Moved(NamedTuple):
    route: Route
    files: Count
    size: Count


Traffic = Annotated[tuple[Moved, ...], Meta(max_length=5)]  # one entry for each route that was used


def _total(first: int, second: int) -> int:
    return min(first + second, 2**53 - 1)  # whatever is stored must decode again


def traffic_of(*parts: Moved) -> Traffic:
    totals: dict[Route, Moved] = {}
    for route, files, size in parts:
        _, files_before, size_before = totals.get(route, (route, 0, 0))
        totals[route] = Moved(route, _total(files_before, files), _total(size_before, size))
    return tuple(totals.values())


def size_of(traffic: Traffic) -> int:
    return sum(moved.size for moved in traffic)


class Energy(Struct, frozen=True, omit_defaults=True):
    """Millijoules by source, of which 0 means that the source has said nothing."""

    stated_mj: Count = 0
    rapl_mj: Count = 0
    nvml_mj: Count = 0
    # The job's time that they cover.
    wall_ms: Count = 0
    cpu_ms: Count = 0

    @property
    def parts_mj(self) -> tuple[int, int, int]:
        return self.stated_mj, self.rapl_mj, self.nvml_mj

    def __add__(self, other: "Energy") -> "Energy":
        return Energy(*map(_total, astuple(self), astuple(other)))

    def __sub__(self, other: "Energy") -> "Energy":
        return Energy(*(max(a - b, 0) for a, b in zip(astuple(self), astuple(other), strict=True)))


class Usage(Struct, frozen=True, omit_defaults=True):
    wall_ms: Count = 0  # without pauses
    user_cpu_ms: Count = 0
    system_cpu_ms: Count = 0
    peak_memory_kb: Count = 0
    peak_disk_kb: Count = 0
    # These three are for a job that works by transfer.
    received: Traffic = ()
    sent: Traffic = ()
    sending_ms: Count = 0
    gpu_busy_ms: Count = 0  # summed over its GPUs
    peak_gpu_memory_mb: Count = 0  # on all of them together
    energy: Energy | None = None  # unknown without a source

    def __add__(self, other: "Usage") -> "Usage":
        mine, theirs = self.energy, other.energy
        return Usage(
            _total(self.wall_ms, other.wall_ms),
            _total(self.user_cpu_ms, other.user_cpu_ms),
            _total(self.system_cpu_ms, other.system_cpu_ms),
            max(self.peak_memory_kb, other.peak_memory_kb),
            max(self.peak_disk_kb, other.peak_disk_kb),
            traffic_of(*self.received, *other.received) if other.received else self.received,
            traffic_of(*self.sent, *other.sent) if other.sent else self.sent,
            _total(self.sending_ms, other.sending_ms),
            _total(self.gpu_busy_ms, other.gpu_busy_ms),
            max(self.peak_gpu_memory_mb, other.peak_gpu_memory_mb),
            mine + theirs if mine and theirs else mine or theirs,
        )


class Availability(Struct, frozen=True):
    """What a desktop's policy decides at the true idle time, which members cannot see."""

    idle_s: Count  # in coarse steps
    is_kept: bool  # no job may start
    cpus: Count
    memory_mb: Count


class Sample(Struct, frozen=True, omit_defaults=True):
    """A desktop's ever-changing values. They go into heartbeats and a view, but not the log."""

    load: Load = 0.0
    jobs_load: Load = 0.0
    disk_kb: Count = 0
    utc_offset_s: Annotated[int, Meta(ge=-86400, le=86400)] = 0
    on_battery: bool = False
    owner_program: bool = False  # one of OWNER_PROGRAMS is running
    paused: bool = False  # by `lull owner pause`
    unseen: Annotated[str, Meta(max_length=500)] = ""  # why the owner is undetectable
    heard_ms: Count = 0  # set by the scheduler, in the view alone
    memory_is_low: bool = False
    fat_drives: Annotated[str, Meta(max_length=100)] = ""  # on Windows, besides ALLOWED_FAT_DRIVES
    no_orders: Annotated[str, Meta(max_length=500)] = ""  # why its worker cannot receive any
    # What each attempt has used so far, by job and attempt number.
    attempts: Annotated[tuple[tuple[str, Count, Usage], ...], Meta(max_length=10_000)] = ()
    # The attempts that the desktop has asked to end, each with the reason.
    stopping: Annotated[
        tuple[tuple[str, Count, Annotated[str, Meta(max_length=200)]], ...], Meta(max_length=10_000)
    ] = ()
    # The scheduler sets these for a shared pool: the first for members, the second for admins.
    availability: Availability | None = None
    away_since_ms: int | None = None
    # The ids of the GPUs that are kept from jobs because the owner uses them.
    owners_gpus: Annotated[
        tuple[Annotated[str, Meta(max_length=200)], ...], Meta(max_length=1000)
    ] = ()
    # Why it does not sleep although HIBERNATE asks for that. Only administrators see it.
    stays_awake: Annotated[str, Meta(max_length=300)] = ""
