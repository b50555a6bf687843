"""What the owner's commands ask a worker on its control socket, and what it answers.

The tray icon imports this module, which must therefore stay light.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from lull_events.model.measures import Usage

WorkerSignal: TypeAlias = Literal["leave", "reconfigure", "restart"]


class Limits(Struct, frozen=True):
    """What an owner lends at most. An empty field leaves the matter to the policy."""

    hours: str = ""  # written like ALLOWED_HOURS
    cpus: int | None = None
    memory_mb: int | None = None


class AskStatus(Struct, tag="AskStatus"):
    pass


class AskHistory(Struct, tag="AskHistory"):
    since_s: int
    until_s: int


class AskGiven(Struct, tag="AskGiven"):
    since_s: int
    until_s: int


class Subscribe(Struct, tag="Subscribe"):
    """Asks for a `Summary` on a line of its own, now and after every change."""


class Pause(Struct, tag="Pause"):
    seconds: Annotated[int, Meta(ge=0, le=10**8)] | None  # 0 resumes; None lasts until then


class SetLimits(Struct, tag="SetLimits"):
    limits: Limits


class RunTest(Struct, tag="RunTest"):
    """Starts the job of `lull doctor`, unless one is under way. `AskTest` gives its result."""


class AskTest(Struct, tag="AskTest"):
    pass


OwnersCall: TypeAlias = Pause | SetLimits | AskGiven  # refused to anybody else
Call: TypeAlias = AskStatus | AskHistory | Subscribe | RunTest | AskTest | OwnersCall


class TestResult(Struct):
    is_over: bool = False
    trouble: str = ""
    lacks_user: bool = False  # jobs run as their users here, and none is known to run it as


class JobRun(Struct, frozen=True):
    job: str
    user: str
    program: str
    cpus: int
    memory_mb: int
    began_s: int
    ended_s: int | None = None  # None while it runs
    usage: Usage = Usage()


class JobStatus(Struct):
    visit: JobRun
    frozen: bool
    why: str


class LimitsStatus(Struct, frozen=True):
    in_force: Limits
    least: Limits  # that the administrator lets an owner choose
    most_cpus: int
    most_memory_mb: int
    overruled: str = ""  # why what is in force is more than the owner chose
    most_hours: str = ""  # ALLOWED_HOURS


class SleepStatus(Struct):
    inability: str  # why it cannot sleep after all


class Status(Struct):
    machine: str
    idle_s: int
    last_source: str | None
    takes_jobs: bool
    why: str
    cpus: int
    owner_load: float
    paused_until_s: int | None
    jobs: list[JobStatus]
    sources: list[tuple[str, bool, str]]  # the name, whether it works, and a detail
    weaknesses: list[str]
    unseen: str
    confined_to: int | None = None  # the CPUs that the jobs share, if they asked for more
    yields: bool = True  # running jobs give something up to the owner
    scratch: str = ""  # where jobs get folders of their own
    no_orders: str = ""  # why it cannot receive any
    is_coarse: bool = False  # the caller is not the owner, and is told what any member is
    pool: str = ""
    limits: LimitsStatus | None = None
    named_sources: tuple[str, ...] = ()  # the kinds that OWNER_SOURCES names
    sleep: SleepStatus | None = None  # None unless sleep is on, and the system has been asked


class Summary(Struct, frozen=True):
    """What the tray icon shows. It has nothing that changes with time alone, or with input."""

    machine: str
    pool: str
    running: tuple[str, ...] = ()  # each job's user
    frozen: tuple[str, ...] = ()
    paused_until_s: int | None = None  # 0 for a pause that lasts until it is ended
    is_outside_hours: bool = False
    yields: bool = True
    overruled: str = ""  # told only to the owner


class Given(Struct):
    core_ms: dict[str, int]  # by user, in the span that was asked for
    total_ms: int  # ever


class Reply(Struct):
    status: Status | None = None
    visits: list[JobRun] = []
    refusal: str | None = None
    test: TestResult | None = None
    given: Given | None = None
