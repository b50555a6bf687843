"""The facts in the log. They are a stored format, so a released tag or field never changes."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from lull_events.model.accounts import Holder, Share
from lull_events.model.ids import Ranges, contains, split_id
from lull_events.model.measures import Usage
from lull_events.model.members import Terms
from lull_events.model.pinning import Seen
from lull_events.model.requests import PauseCause
from lull_events.model.workflows import Node, Stop
from lull_formats.dag.graph import Graph
from lull_formats.resources import Assigned
from lull_formats.sleep_states import SleepState
from lull_formats.table import Table

VERSION = b"v1"  # the name of a log entry's one field


class Tagged(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class ClusterReserved(Tagged, frozen=True, tag="cluster.reserved"):
    cluster: int
    owner: str


class JobsSubmitted(Tagged, frozen=True, tag="job.submitted"):
    cluster: int
    owner: str
    ads: Table
    group: str = ""  # its user's primary Unix group at the time
    description: str = ""  # packed by the client, for a rerun; in no view that members read
    for_others: bool = False  # an administrator's jobs, which are charged to their AcctGroupUser


class JobsEdited(Tagged, frozen=True, tag="job.edited"):
    cluster: int
    procs: Ranges
    attributes: dict[str, str]


class AboutJobs(Tagged, frozen=True):
    cluster: int
    procs: Ranges
    reason: str


class JobsHeld(AboutJobs, frozen=True, tag="job.held"):
    code: int  # HTCondor's HoldReasonCode
    subcode: int = 0


class JobsReleased(AboutJobs, frozen=True, tag="job.released"):
    pass


class JobsRemoved(AboutJobs, frozen=True, tag="job.removed"):
    """A running job leaves the queue only once its attempt has ended."""


class JobsCleared(AboutJobs, frozen=True, tag="job.cleared"):
    """Finished jobs that `leave_in_queue` or unfetched output had kept now go to the history."""


class JobsSkipped(AboutJobs, frozen=True, tag="job.skipped"):
    """Waiting jobs have completed without running."""

    exit_code: int | None = None
    signal: int | None = None


class JobsDeferred(Tagged, frozen=True, tag="job.deferred"):
    """The cluster's jobs start only once these jobs and clusters have succeeded."""

    cluster: int
    after: list[str]


class JobsUnblocked(Tagged, frozen=True, tag="job.unblocked"):
    cluster: int


class JobsQueuedAhead(Tagged, frozen=True, tag="job.queued_ahead"):
    """The desktop may start these idle jobs, each in the slot of a like one that has succeeded."""

    cluster: int
    procs: Ranges
    machine: str
    attempt: int  # that each would be
    cpus: int
    memory_mb: int
    disk_kb: int = 0


class JobsReturned(Tagged, frozen=True, tag="job.returned"):
    """The desktop will not start the rest of a batch that was queued ahead."""

    cluster: int  # it may have left the queue since
    procs: Ranges
    machine: str
    batch: int  # the position of the fact that queued them
    reason: str


class AboutWorkflow(Tagged, frozen=True):
    cluster: int  # of the workflow's own job


class WorkflowBegan(AboutWorkflow, frozen=True, tag="workflow.began"):
    graph: Graph
    by_admin: bool = False


class WorkflowHomed(AboutWorkflow, frozen=True, tag="workflow.homed"):
    machine: str  # empty once its home has fallen silent


class NodeAdvanced(AboutWorkflow, frozen=True, tag="workflow.node"):
    node: int
    name: str
    now: Node


class WorkflowStopping(AboutWorkflow, frozen=True, tag="workflow.stopping"):
    """A workflow is stopping: from now on only its FINAL node starts."""

    stop: Stop


class WorkflowEnded(AboutWorkflow, frozen=True, tag="workflow.ended"):
    exit_code: int
    reason: str = ""


class ChoresBilled(Tagged, frozen=True, tag="workflow.billed"):
    """A workflow has used somebody else's desktop for its chores. It may have ended since."""

    cluster: int
    owner: str
    group: str
    name: str  # of its DAG file
    machine: str
    started_ms: int
    usage: Usage


class Dated(Tagged, frozen=True, kw_only=True):
    late_ms: int = 0  # the delay between the event and its recording, if the report was late


class AboutAttempt(Dated, frozen=True):
    job: str
    attempt: int
    machine: str


class JobMatched(AboutAttempt, frozen=True, tag="job.matched"):
    slot: int
    cpus: int
    memory_mb: int
    disk_kb: int = 0  # set aside for it
    gpus: tuple[str, ...] = ()
    pinned: str = ""  # the CPUs reserved for it, as a compact topology
    resources: Assigned = ()  # of the site's own
    ports: tuple[tuple[str, int], ...] = ()  # by service
    limits: str = ""  # what an expression for its concurrency limits gave
    batch: int = 0  # if it was queued ahead, the position of that fact


class JobStarted(AboutAttempt, frozen=True, tag="job.started"):
    pass


class JobPaused(AboutAttempt, frozen=True, tag="job.paused"):
    pause: int
    cause: PauseCause
    processes: int
    yield_us: int | None = None
    reason: str | None = None


class JobResumed(AboutAttempt, frozen=True, tag="job.resumed"):
    paused_ms: int | None = None


class JobPinned(AboutAttempt, frozen=True, tag="job.pinned"):
    """A pinning report. It replaces the attempt's earlier ones."""

    report: int
    flags: str
    topology: str
    seen: list[Seen]


class JobMemoryRaised(AboutAttempt, frozen=True, tag="job.memory_raised"):
    """The job had no request_memory, and its desktop has given it more memory."""

    memory_mb: int


class JobNoted(AboutAttempt, frozen=True, tag="job.noted"):
    """The job has written a line for its job log, with condor_chirp."""

    text: str


class JobVacating(AboutAttempt, frozen=True, tag="job.vacating"):
    """Somebody asked for a preemption, which the desktop has yet to carry out."""

    reason: str


class JobNotStarted(AboutAttempt, frozen=True, tag="job.not_started"):
    reason: str
    code: int = 0  # HTCondor's VacateReasonCode, unless the desktop only declined the job
    subcode: int = 0


class JobStartFailed(AboutAttempt, frozen=True, tag="job.start_failed"):
    """The machine may be at fault, so the job will try another. The attempt's end follows."""

    reason: str


class JobPreempted(AboutAttempt, frozen=True, tag="job.preempted"):
    reason: str
    usage: Usage
    billed: bool = False  # true if the job was held, removed or at fault, and not evicted
    saved: Usage | None = None  # the part of `usage` that a checkpoint holds
    at_checkpoint: bool = False  # the job has not run since
    code: int = 0  # HTCondor's VacateReasonCode
    subcode: int = 0


class JobExited(AboutAttempt, frozen=True, tag="job.exited"):
    """The program ended, but the job's own rules keep it in the queue."""

    reason: str
    usage: Usage
    exit_code: int | None = None
    signal: int | None = None


class JobCompleted(AboutAttempt, frozen=True, tag="job.completed"):
    usage: Usage
    exit_code: int | None = None
    signal: int | None = None
    lingers: bool = False  # its `leave_in_queue` keeps it in the queue


class JobOutputStored(AboutAttempt, frozen=True, tag="job.output_stored"):
    """The server has the files that an attempt returned. The attempt's end follows."""

    digest: str
    size: int
    saves: bool = False  # they are its whole folder, for the next attempt to start with


class JobOutputDelivered(AboutAttempt, frozen=True, tag="job.output_delivered"):
    """A job's files are written. With `trouble` they could not be, and the server keeps them."""

    trouble: str = ""
    notes: list[str] = []  # for the job log: which files did not return, and which were displaced
    displaced: str = ""  # a folder that keeps what the returned files displaced


class JobCheckpointed(AboutAttempt, frozen=True, tag="job.checkpointed"):
    """The server has stored a checkpoint. A desktop restores only a file with this digest."""

    number: int
    digest: str
    size: int
    usage: Usage
    reason: str
    is_image: bool = False
    in_place: bool = False


class JobCheckpointFailed(AboutAttempt, frozen=True, tag="job.checkpoint_failed"):
    number: int
    reason: str


class JobRestored(AboutAttempt, frozen=True, tag="job.restored"):
    """The attempt that has just started resumes from the newest checkpoint."""

    origin: str  # the machine that made it
    holds_ms: int
    put_back: str = ""  # the user's files that were rolled back to the checkpoint


class JobRestoreFailed(AboutAttempt, frozen=True, tag="job.restore_failed"):
    reason: str


class JobCheckpointDropped(AboutAttempt, frozen=True, tag="job.checkpoint_dropped"):
    """A job's newest checkpoint is discarded. `attempt` and `machine` are its origin."""

    number: int
    reason: str


class AboutMachine(Tagged, frozen=True):
    machine: str


class MachineAdvertised(AboutMachine, frozen=True, tag="machine.advertised"):
    ad: dict[str, str]


class MachineIdle(AboutMachine, frozen=True, tag="machine.idle"):
    since_ms: int


class MachineBusy(AboutMachine, frozen=True, tag="machine.busy"):
    pass


class MachineGone(AboutMachine, frozen=True, tag="machine.gone"):
    reason: str
    silent: bool = False  # it did not say that it was leaving
    forgotten: bool = False  # it is not expected back, and so is listed no more


class MachineAsleep(AboutMachine, frozen=True, tag="machine.asleep"):
    """A desktop may sleep. It is awake again once it advertises itself."""

    state: SleepState
    disk_kb: int
    utc_offset_s: int


class MachineWaking(AboutMachine, frozen=True, tag="machine.waking"):
    reason: str


class MachineWakeFailed(AboutMachine, frozen=True, tag="machine.wake_failed"):
    reason: str


class MachineWakeable(AboutMachine, frozen=True, tag="machine.wakeable"):
    """A sleeping desktop that had no neighbour to wake it has one again."""


class MachineSetAside(AboutMachine, frozen=True, tag="machine.set_aside"):
    reason: str
    retry_s: int


class MachineRestored(AboutMachine, frozen=True, tag="machine.restored"):
    reason: str


class MachineDraining(AboutMachine, frozen=True, tag="machine.draining"):
    """A machine is being drained. This replaces any earlier drain of it."""

    reason: str
    deadline_ms: int  # when the jobs that are still there are evicted
    resume: bool = False  # once it is empty


class MachineUndrained(AboutMachine, frozen=True, tag="machine.undrained"):
    reason: str


class ShareSet(Tagged, frozen=True, tag="share.set"):
    holder: Holder
    name: str
    share: Share = Share()
    recent_cpus: float | None = None
    total_cpu_s: float | None = None


class HalfLifeSet(Tagged, frozen=True, tag="share.half_life_set"):
    """Usage decays by a new half-life. It is a fact, since replaying the log reads no settings."""

    seconds: float


class TimeZoneSet(Tagged, frozen=True, tag="pool.time_zone_set"):
    """The pool has a new time zone, which decides the day on which a job is billed."""

    zone: str


class ClockSet(Tagged, frozen=True, tag="pool.clock_set"):
    """The server's clock has jumped. The facts before this one are dated by the old time."""

    by_ms: int


class ServerRebooted(Tagged, frozen=True, tag="pool.rebooted"):
    """The server's machine has booted, so nothing has measured the time since the last fact."""

    gap_ms: int  # by the clock, which may have jumped ahead by up to this much


class PinningVerified(Tagged, frozen=True, tag="pinning.verified"):
    """A pinning report about a machine that need not be in the pool."""

    machine: str
    flags: str
    topology: str
    seen: list[Seen]
    refusal: str = ""


class PoolRestored(Tagged, frozen=True, tag="pool.restored"):
    """A new epoch. Numbers up to these may have been used since the backup, and are skipped."""

    backed_up_ms: int
    last_cluster: int
    last_attempt: int


class AboutMembers(Tagged, frozen=True):
    pass


class UserAdded(AboutMembers, frozen=True, tag="user.added"):
    """A user has a new token, which replaces any earlier one."""

    user: str
    admin: bool
    digest: str


class UserVouchedFor(AboutMembers, frozen=True, tag="user.vouched_for"):
    user: str
    machine: str
    digest: str
    uid: int


class UserRevoked(AboutMembers, frozen=True, tag="user.revoked"):
    user: str


class MachinesInvited(AboutMembers, frozen=True, tag="invitation.made"):
    invitation: str
    digest: str
    terms: Terms
    expires_ms: int
    machine: str | None = None


class InvitationEnded(AboutMembers, frozen=True, tag="invitation.ended"):
    invitation: str
    reason: str


class MachineJoined(AboutMembers, frozen=True, tag="machine.joined"):
    machine: str
    digest: str
    terms: Terms


class MachineRevoked(AboutMembers, frozen=True, tag="machine.revoked"):
    machine: str
    reason: str
    # It may not use the invitations that are open now, unlike a machine that left.
    barred: bool = False


MemberFact: TypeAlias = (
    UserAdded
    | UserVouchedFor
    | UserRevoked
    | MachinesInvited
    | InvitationEnded
    | MachineJoined
    | MachineRevoked
)
Removal: TypeAlias = JobsRemoved | JobsCleared
JobsFact: TypeAlias = JobsHeld | JobsReleased | JobsRemoved | JobsCleared | JobsSkipped
CheckpointFact: TypeAlias = (
    JobCheckpointed | JobCheckpointFailed | JobRestored | JobRestoreFailed | JobCheckpointDropped
)
AttemptFact: TypeAlias = (
    JobMatched
    | JobStarted
    | JobPaused
    | JobResumed
    | JobPinned
    | JobMemoryRaised
    | JobNoted
    | JobVacating
    | JobNotStarted
    | JobStartFailed
    | JobPreempted
    | JobExited
    | JobCompleted
    | JobOutputStored
    | JobOutputDelivered
    | CheckpointFact
)
MachineFact: TypeAlias = (
    MachineAdvertised
    | MachineIdle
    | MachineBusy
    | MachineGone
    | MachineAsleep
    | MachineWaking
    | MachineWakeFailed
    | MachineWakeable
    | MachineSetAside
    | MachineRestored
    | MachineDraining
    | MachineUndrained
)
WorkflowFact: TypeAlias = (
    WorkflowBegan | WorkflowHomed | NodeAdvanced | WorkflowStopping | WorkflowEnded
)
ShareFact: TypeAlias = ShareSet | HalfLifeSet
Fact: TypeAlias = (
    ClusterReserved
    | JobsSubmitted
    | JobsEdited
    | JobsFact
    | JobsDeferred
    | JobsUnblocked
    | JobsQueuedAhead
    | JobsReturned
    | WorkflowFact
    | ChoresBilled
    | AttemptFact
    | MachineFact
    | ShareFact
    | TimeZoneSet
    | ClockSet
    | ServerRebooted
    | PinningVerified
    | MemberFact
    | PoolRestored
)


class Logged(Struct, frozen=True, omit_defaults=True):
    position: int  # from 1, without gaps
    at_ms: int
    fact: Fact
    by: str | None = None  # whose request caused it; None for the scheduler's own decisions
    key: str | None = None  # that request's key
    # So many neighbouring jobs with the same past share a record in the state, and 0 means none do.
    # It is logged so that every reader, from any snapshot, arrives at the same records.
    alike_from: int = 0


def decode(payload: bytes) -> Logged:
    return msgspec.json.decode(payload, type=Logged)


def concerns(fact: Fact, cluster: int, proc: int | None) -> bool:
    """Whether a fact is about that job, or about any job of that cluster."""
    match fact:
        case JobsSubmitted():
            return fact.cluster == cluster and (proc or 0) < fact.ads.count
        case AboutJobs() | JobsEdited() | JobsQueuedAhead() | JobsReturned():
            return fact.cluster == cluster and (proc is None or contains(fact.procs, proc))
        case AboutWorkflow() | JobsDeferred() | JobsUnblocked():
            return fact.cluster == cluster
        case AboutAttempt():
            its_cluster, its_proc = split_id(fact.job)
            return its_cluster == cluster and proc in (None, its_proc)
    return False


def happened_ms(logged: Logged) -> int:
    fact = logged.fact
    return logged.at_ms - (fact.late_ms if isinstance(fact, Dated) else 0)
