"""What a supervisor and a runtime need of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lull_events.model.measures import Usage
from lull_events.model.requests import AttemptUpdate, Outcome, Unstartable
from lull_workers.base.memory_limit import MemoryLimit
from lull_workers.base.protocol import LaunchSpec, RunsAs, Save
from lull_workers.system.linux.job_cgroups import JobCgroups

if TYPE_CHECKING:  # supervisors do without the config language
    from lull_formats.config import DesktopSettings
    from lull_workers.runtimes.launch import Exec


class Observer(Protocol):
    """The supervisor, as its runtime sees it."""

    has_started: bool
    stopped_as: Outcome | None  # set once the supervisor has decided to end the job

    def note_start(self, put_back: str = "") -> None: ...

    def note_end(self, outcome: Outcome) -> None: ...

    def send_update(self, update: AttemptUpdate) -> None: ...

    def so_far(self) -> Usage: ...

    def may_run(self) -> bool: ...

    def thaw(self) -> None: ...

    def forked(self) -> None:
        """Closes the supervisor's own files. Every child process must call this."""


class Preparation(Protocol):
    """The job's hooks, as far as they work before its program starts."""

    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        """Runs with the worker's rights, and may block. An outcome ends the attempt."""

    def as_user(self, spec: LaunchSpec) -> LaunchSpec:
        """Runs with the job's rights, before each start of the program."""


class Helpers(Protocol):
    """The processes that transfer a job's files and checkpoints."""

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    def kill(self) -> None: ...


class Context(NamedTuple):
    spec: LaunchSpec
    observer: Observer
    hooks: Preparation
    cgroups: JobCgroups
    # For the program's own process at each start, while that still has the worker's rights.
    first_steps: tuple[Callable[["Exec"], None], ...] = ()


class Machine(NamedTuple):
    """What a runtime's probe is told."""

    settings: "DesktopSettings"
    runs_as: RunsAs
    scratch: str = "."  # where jobs' scratch folders are made


class Capability(NamedTuple):
    """What a runtime's probe has found."""

    attributes: dict[str, str]  # for the machine's ad
    programs: dict[str, str]  # paths by name, which every `LaunchSpec` then carries


class Runtime(ABC):
    """Runs one attempt's processes. Only `finish` may wait, since the owner never should."""

    memory: MemoryLimit
    helpers: Helpers

    def __init__(self, context: Context) -> None:
        self.context = context
        self.spec, self.observer = context.spec, context.observer

    @abstractmethod
    def start(self) -> None:
        """Begins to start the job, and tells the observer later how it went. Raises OSError."""

    @abstractmethod
    def descriptors(self) -> list[int]:
        """The descriptors that the supervisor waits for."""

    @abstractmethod
    def poll(self, ready: Collection[int]) -> None:
        """Called in every turn of the loop, to tell the observer what has happened."""

    @abstractmethod
    def pids(self) -> set[int]: ...

    @abstractmethod
    def freeze(self) -> None: ...

    @abstractmethod
    def thaw(self) -> None: ...

    @abstractmethod
    def ask_to_end(self, signal_number: int) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def confine(self, cpus: int | None) -> None:
        """Keeps the job to that many CPUs. None lifts the limit."""

    @abstractmethod
    def page_out(self) -> None:
        """Pushes a frozen job's pages out of memory."""

    @abstractmethod
    def impose_memory_limit(self) -> None:
        """Called when the limit in `memory` has changed."""

    @abstractmethod
    def measure(self) -> Usage:
        """Updates `memory`, and returns what the job has used."""

    @abstractmethod
    def used(self) -> Usage:
        """What the job has used, without measuring its memory again."""

    @abstractmethod
    def finish(self, wait: Callable[[int], bool], was_interrupted: bool) -> Unstartable | None:
        """Ends what the job has left behind. Returns the failure, if some of its output is lost.

        `wait` waits a moment for a descriptor, and returns False when it is time to give up.
        `was_interrupted` says that the job has been frozen or stopped.
        """

    # The rest is optional.

    @classmethod
    def probe(cls, machine: Machine) -> Capability:
        """Finds out what this machine can run. The worker calls it once, in a thread."""
        return Capability({}, {})

    def close(self) -> None:  # noqa: B027
        """Frees what the attempt held. The supervisor may go on to another."""

    def due_ms(self) -> int | None:
        """When `while_running` should next be called, on the steady clock."""
        return None

    def while_running(self) -> None:  # noqa: B027
        """Called in every turn while the job is not frozen."""

    def while_frozen(self) -> None:  # noqa: B027
        """Called in every turn while all of the job is frozen, and is to stay so."""

    def prepare_to_thaw(self) -> bool:
        """Called in every turn while a frozen job may go on. True once it is ready to."""
        return True

    def freeze_strays(self) -> None:  # noqa: B027
        """Freezes the processes that have left the job's control groups."""

    def checkpoint(self, request: Save | None) -> None:  # noqa: B027
        """Called in every turn, with the worker's latest request for a checkpoint."""

    def prepare_to_stop(self, reason: str, with_image: bool) -> None:  # noqa: B027
        """Called once, before the job is asked to end."""

    @property
    def may_have_begun(self) -> bool:
        """Whether the program may be running although its start has not been told yet."""
        return False

    @property
    def is_taking_last_image(self) -> bool:
        """Whether the job is stopped for a checkpoint, and will not run here again."""
        return False

    @property
    def is_freeing_gpus(self) -> bool:
        """Whether the frozen job's video memory will soon be free without an eviction."""
        return False

    @property
    def is_saving(self) -> bool:
        return False

    @property
    def is_saved(self) -> bool:
        """Whether the server has a checkpoint of all that the job has done."""
        return False

    def stalled_ms(self) -> int:
        """How long the job has stood still for checkpoints."""
        return 0
