"""The orders that the scheduler sends to desktops. Each is a Celery task named by its tag.

An order may be lost, arrive twice, or arrive hours late.
"""

from typing import TypeAlias

from msgspec import Struct

from lull_events.model.checkpoints import Resume
from lull_formats.resources import Assigned
from lull_formats.transfer.plans import Saved

HEARTBEAT_MS = 5000  # in a pool that is not large


class Lease(Struct, frozen=True):
    """How long attempts may run. It counts from a heartbeat, on the desktop's own clock."""

    boot: str
    heartbeat_ms: int
    duration_ms: int

    @property
    def until_ms(self) -> int:
        return self.heartbeat_ms + self.duration_ms


class StartJob(Struct, frozen=True, tag="start_job"):
    job: str
    attempt: int
    slot: int
    cpus: int
    memory_mb: int
    ad: dict[str, str]
    environment: dict[str, str]
    lease: Lease
    gpus: tuple[str, ...] = ()
    pinned: str = ""  # the CPUs reserved for it, as a compact topology
    saved: Saved | None = None
    resume: Resume | None = None
    disk_kb: int = 0  # its limit, if it has stated one
    resources: Assigned = ()


class QueueAhead(Struct, frozen=True, tag="queue_ahead"):
    """Jobs of one cluster and size, without slots. Each may follow a like one that succeeds."""

    batch: int
    start_by_ms: int  # on the desktop's clock
    jobs: list[StartJob]


class Recall(Struct, frozen=True, tag="recall"):
    """Asks a desktop to return what it has not started of a batch."""

    batch: int


class StopJob(Struct, frozen=True, tag="stop_job"):
    job: str
    attempt: int
    reason: str
    will_go_on: bool = False  # the job will run again, so a checkpoint is worth taking


class Renew(Struct, frozen=True, tag="renew"):
    """The answer to a heartbeat: these attempts may go on."""

    lease: Lease
    attempts: list[tuple[str, int]]
    next_ms: int = HEARTBEAT_MS  # until its next heartbeat


class Introduce(Struct, frozen=True, tag="introduce"):
    """Asks a desktop to report everything again, since the scheduler is new or does not know it."""


class OpenTunnel(Struct, frozen=True, tag="open_tunnel"):
    """The job's user waits for the desktop at the web service. What for, they will say there."""

    job: str
    attempt: int
    tunnel: str

    @property
    def key(self) -> tuple[str, int]:
        return self.job, self.attempt


Order: TypeAlias = StartJob | QueueAhead | Recall | StopJob | Renew | Introduce | OpenTunnel
