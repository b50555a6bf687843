"""The scheduler's answers to questions such as `lull why`. They are never stored."""

from typing import Literal, TypeAlias

from msgspec import Struct

from lull_events.model.job_advice import Advice
from lull_events.model.members import Terms
from lull_events.model.records import Status

Code = Literal[
    # About the job and a machine
    "requirements",
    "start",
    "guest",
    "files",
    "checkpoint",
    "offline",
    "no_orders",
    "set_aside",
    "draining",
    "owner",
    "hours",
    "load",
    "busy",
    "pinning",
    "kept_free",
    "failed_there",
    "free",
    # About the queue
    "start_time",
    "concurrency_limit",
    "quota",
    "ceiling",
    "not_yet_in_line",
    "fair_share",
    "own_jobs",
    "incomplete",
    # About workflows
    "parent",
    "node",
]


class Cause(Struct, frozen=True):
    code: Code
    text: str
    machines: int | None = None  # how many machines it applies to


class Estimate(Struct, frozen=True):
    wait_s: int
    is_guess: bool  # some running job's cluster has not finished a job yet

    def __str__(self) -> str:
        units = (("day", 86_400, 2), ("hour", 3600, 2), ("minute", 60, 2))
        fitting = (
            (round(self.wait_s / s), unit) for unit, s, least in units if self.wait_s >= s * least
        )
        when = next((f"in about {n:,} {unit}s" for n, unit in fitting), "within 2 minutes")
        if self.is_guess:
            return f"It may start {when}, if the running jobs are half done."
        return f"It should start {when}, going by how long earlier jobs took."


class Explanation(Struct, frozen=True, tag="explanation"):
    job: str
    status: Status
    summary: str
    causes: list[Cause] = []
    stands_for: int = 1  # jobs of its cluster, itself included
    not_shown: int = 0  # further jobs of its cluster, which may wait for other reasons
    estimate: Estimate | None = None  # if it waits only for its turn
    advice: list[Advice] = []


class UserShare(Struct, frozen=True):
    user: str
    priority: float  # recent CPUs times the factor; the lowest goes first
    recent_cpus: float
    factor: float
    cpus: int
    cpu_hours: float
    first_used_ms: int
    last_used_ms: int
    floor: float | None
    ceiling: float | None


class GroupShare(Struct, frozen=True):
    group: str
    quota: float
    accepts_surplus: bool
    cpus: int
    recent_cpus: float
    cpu_hours: float


class ShareReport(Struct, frozen=True, tag="shares"):
    half_life_s: float
    users: list[UserShare]
    groups: list[GroupShare]


class UserRow(Struct, frozen=True):
    user: str
    admin: bool
    revoked: bool
    has_login: bool
    uids: dict[str, int]  # on the managed machines that have fetched a token for the user


class MachineRow(Struct, frozen=True):
    machine: str
    terms: Terms


class InvitationRow(Struct, frozen=True):
    invitation: str
    machine: str | None
    terms: Terms
    expires_ms: int


class MemberReport(Struct, frozen=True, tag="members"):
    users: list[UserRow]
    machines: list[MachineRow]
    invitations: list[InvitationRow]


Report: TypeAlias = Explanation | ShareReport | MemberReport
