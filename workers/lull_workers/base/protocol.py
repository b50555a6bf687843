"""What a worker and a supervisor say to each other.

The supervisor's side is the pool's own `AttemptUpdate`, which the worker passes on unchanged.
"""

import re
from typing import Literal, Protocol, TypeAlias

import msgspec
from msgspec import Struct

from lull_events.model.checkpoints import Resume
from lull_events.model.measures import Energy, Usage
from lull_events.model.requests import AttemptUpdate, Outcome, StoredOutput
from lull_workers.base.gpu import DeviceNumber, GpuUse

SPAWNER = "lull_workers.supervisor.spawner"
MAX_MESSAGE_BYTES = 2**15
SILENCE_MS = 3000

# HTCondor's HoldReasonCode for each.
CANNOT_EXECUTE, CANNOT_OPEN_OUTPUT, CANNOT_OPEN_INPUT, BAD_FOLDER = 6, 7, 8, 14
CANNOT_SEND_OUTPUT, CANNOT_FETCH_INPUT = 12, 13

Key: TypeAlias = tuple[str, int]  # job and attempt
RunsAs: TypeAlias = Literal["worker", "submitter", "guest"]  # whose account jobs run under


class Link(Protocol):
    """A connection that keeps messages whole. An empty message means that it has closed."""

    def fileno(self) -> int: ...

    def setblocking(self, flag: bool, /) -> None: ...

    def send(self, message: bytes, /) -> int: ...

    def recv(self, most_bytes: int, /) -> bytes: ...

    def close(self) -> None: ...


class Location(Struct, frozen=True):
    """Where a control group is."""

    path: str
    version: int

    def below(self, name: str) -> "Location":
        return Location(f"{self.path}/{name}", self.version)


Controller: TypeAlias = Literal["freezer", "cpu", "cpuset", "memory", "devices"]
CgroupPaths: TypeAlias = dict[Controller, Location]


class Assignment(Struct, frozen=True):
    job: str
    attempt: int
    slot: int
    cpus: int
    memory_mb: int
    ad: dict[str, str]
    masks: list[list[int]] = []  # if it is pinned, the CPUs of each task
    is_movable: bool = False  # CRIU may dump it
    disk_kb: int = 0  # its limit, if it has stated one
    was_queued: bool = False  # the scheduler learns of its start only from this desktop
    gpus: tuple[str, ...] = ()

    @property
    def key(self) -> Key:
        return self.job, self.attempt


class TransferRequest(Struct, frozen=True):
    """What the transfer helper needs to know of a job that runs in a folder of its own."""

    job: str
    attempt: int
    owner: str
    account: str | None
    folder: str
    # Supervisors only pass these two on. Their types would import the whole ClassAd language.
    sandbox: msgspec.Raw  # a Sandbox
    saved: msgspec.Raw  # a Saved, or null
    outcome: Outcome | None = None  # on the way out
    may_cache: bool = True  # the desktop may keep its inputs for the user's next job


class TransferResult(Struct, frozen=True):
    """The transfer helper's answer."""

    output: StoredOutput | None = None
    outcome: Outcome | None = None  # in place of the job's own
    trouble: str = ""
    is_passing: bool = False  # the trouble is the machine's or the server's, and not the job's
    usage: Usage = Usage()  # what has travelled, in both directions


class CheckpointSpec(Struct, frozen=True):
    """How a job's state is saved: by CRIU, or else by its program, which then exits with a code."""

    criu: str = ""
    exit_code: int | None = None
    names: list[str] | None = None  # of the program's own files. None means all that it has written
    resume: Resume | None = None
    folder: str = ""  # for a checkpoint on its way
    has_destination: bool = False  # its files go to a URL, and only their list to the server


class CommandSpec(Struct, frozen=True):
    """A job's PreCmd or PostCmd."""

    stage: Literal["Pre", "Post"]
    argv: list[str]
    environment: dict[str, str]
    success: int | None  # the exit code that it must have, or the negative of a signal


class SoftwareSpec(Struct, frozen=True):
    """A job's container image or software environment."""

    is_image: bool
    source: str  # as the user named it
    path: str  # empty for a URL
    cache: str  # the user's folder in the desktop's cache
    quota: int  # in bytes, of the whole cache
    reserved_disk_mb: int | None = None
    digest: str = ""  # of the file on the server. Without one, the software is at `path` here too
    size: int = 0
    is_sif: bool = False
    command: str | None = None  # the executable as written, if it is one of the software's own
    runs_entrypoint: bool = False
    has_network: bool = True
    target_dir: str = ""  # the job's folder inside the container, if that has another path


class SoftwareRequest(Struct, frozen=True):
    """Asks the software helper to fill an entry of the cache."""

    job: str
    account: str | None
    software: SoftwareSpec
    entry: str
    apptainer: str


class LaunchSpec(Struct, frozen=True):
    job: str
    attempt: int
    argv: list[str]
    folder: str
    stdin: str
    stdout: str
    stderr: str
    scratch: str
    job_ad: str  # as in the file that the job can read
    machine_ad: str
    environment: dict[str, str]
    slot: int
    cpus: int
    memory_mb: int  # its limit at the start
    lease_until_ms: int
    cgroup_paths: CgroupPaths | None = None
    mark: int = 0
    mailed: bool = False
    pre: CommandSpec | None = None
    post: CommandSpec | None = None
    masks: list[list[int]] = []
    account: str | None = None  # to run as, if not the worker's own
    transfer: TransferRequest | None = None
    checkpointing: CheckpointSpec | None = None
    memory_grows: bool = False
    disk_kb: int = 0  # its limit, if it has stated one
    named_files: list[str] = []  # that its submit file lists, and that it uses in place
    scripts_of: str | None = None  # the account that it takes itself, for a workflow's scripts
    programs: dict[str, str] = {}  # that the runtimes' probes have found
    software: SoftwareSpec | None = None
    is_offline: bool = False
    scratch_mounts: list[str] = []
    group: str = ""  # its primary group, if not its account's usual one
    is_encrypted: bool = False
    is_short: bool = False  # it is expected to be, as the jobs before it were
    denied_devices: tuple[DeviceNumber, ...] = ()
    frees_video_memory: bool = False  # while it is frozen

    @property
    def is_isolated(self) -> bool:
        return bool(self.is_offline or self.scratch_mounts or self.group or self.is_encrypted)

    @property
    def is_movable(self) -> bool:
        return self.checkpointing is not None and self.checkpointing.exit_code is None

    @property
    def can_free_video_memory(self) -> bool:
        """CRIU freezes and thaws a movable job too, and signals would stop the helper with it."""
        has_freezer = "freezer" in (self.cgroup_paths or {})
        return self.frees_video_memory and has_freezer and not self.is_movable

    @property
    def keeps_output(self) -> bool:
        """Whether it adds to what its output files hold, and does not empty them first."""
        return self.attribute("EraseOutputAndErrorOnRestart") in ("false", "0")

    @property
    def saves_itself(self) -> bool:
        return self.checkpointing is not None and self.checkpointing.exit_code is not None

    def attribute(self, name: str) -> str | None:
        """The ClassAd text of one of the job's attributes, whose names have no case."""
        pattern = f"(?im)^{re.escape(name)} = (.*)$"
        return found[1] if (found := re.search(pattern, self.job_ad)) else None


class Save(Struct, frozen=True):
    asked_ms: int  # tells one request from the next
    reason: str


class DesiredState(Struct, frozen=True, tag="Steer"):
    """The state that the job should be in. The worker repeats it, to show that it is alive."""

    pause: bool
    lease_until_ms: int
    input_us: int | None = None  # when the owner's input came, if that is the reason
    cpus: int | None = None  # confines the job to that many CPUs, the same ones for every job
    save: Save | None = None
    memory_mb: int | None = None  # a new limit, for a job whose memory may grow
    may_save: bool = False  # the checkpoint that is underway goes on while the job is paused
    gpus: GpuUse | None = None
    energy: Energy | None = None  # billed so far. The supervisor keeps it for the next worker


class Stop(Struct, frozen=True, tag="Stop"):
    reason: str
    grace_ms: int  # between the signal and SIGKILL
    signal: int = 15
    thaw: bool = False  # a paused job gets its grace too, on one CPU, and is not killed at once
    save_ms: int = 0  # allowed for a last image, in place of the signal and its grace


class PageOut(Struct, frozen=True, tag="PageOut"):
    """Push a frozen job's pages out of memory, as far as they have somewhere to go."""


class Hello(Struct, frozen=True, tag="Hello"):
    """A supervisor's first message to a new worker. All the attempt's updates follow again."""

    job: str
    attempt: int


class Measured(Struct, frozen=True, tag="Measured"):
    """What a running job has used so far. It is not journalled, since the next one replaces it."""

    usage: Usage
    wall_ms: int = 0  # apart from the usage, which goes into heartbeats


SupervisorMessage: TypeAlias = AttemptUpdate | Hello | Measured
Instruction: TypeAlias = DesiredState | Stop | PageOut

encode = msgspec.json.encode
decode_spec = msgspec.json.Decoder(LaunchSpec).decode
instructions: msgspec.json.Decoder[Instruction] = msgspec.json.Decoder(Instruction)
updates: msgspec.json.Decoder[SupervisorMessage] = msgspec.json.Decoder(SupervisorMessage)
