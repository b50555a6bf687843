"""What users and desktops put into their inboxes. Each may be refused.

No request names its sender: the inbox does. A docstring here is the help of `lull publish`.
"""

from functools import cache
from typing import Annotated, ClassVar, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from lull_events.model.accounts import Amount, Holder, Share
from lull_events.model.ids import JobId, Target
from lull_events.model.measures import Count, Sample, Usage
from lull_events.model.members import Digest, Name, Terms
from lull_events.model.pinning import Seen
from lull_events.model.workflows import HomeWanted
from lull_formats.dag.graph import Graph
from lull_formats.errors import InputError, did_you_mean
from lull_formats.sleep_states import SleepState
from lull_formats.table import Table

VERSION = b"v1"  # the name of an inbox entry's one field
MAX_REQUEST_BYTES = 32 * 2**20
MAX_AWAITED = 10_000
STDERR_BYTES = 2048
LONGEST_DRAIN_S = 10**8
DRAIN_REASON = "requested"

Key = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:@/-]{1,100}\Z")]
Reason = Annotated[str, Meta(max_length=2000)]
ChoreId = Annotated[str, Meta(pattern=r"\A[0-9]{1,12}(\.[a-z0-9]{1,12}){1,3}\Z")]
SecretId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Targets = Annotated[list[Target], Meta(min_length=1)]
ObservedMasks = Annotated[list[Seen], Meta(max_length=10_000)]
Sender = Literal["user", "admin", "member", "desktop", "invitation", "home"]
PauseCause = Literal["policy", "lease_ended", "worker_silent"]


class Message(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag=True
):
    # With a key the request is answered, and sending it again changes nothing. A worker's
    # reports go without one: repeating them is harmless anyway.
    key: Key | None = None

    sent_by: ClassVar[Sender] = "user"


class WorkflowSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Turns a cluster's single job into a workflow. Only the graph enters the log."""

    graph: Graph
    recipes: list[str]  # as JSON
    descriptions: dict[str, str] = {}


class Submit(Message, frozen=True, tag="submit"):
    """Queue a cluster of jobs. Each attribute of the ad is ClassAd text."""

    ads: Table
    environments: Table | None = None
    cluster: Count | None = None
    after: Annotated[list[Target], Meta(max_length=MAX_AWAITED)] = []
    plan: WorkflowSpec | None = None
    description: str = ""  # what a rerun needs, as the client has packed it


class Reserve(Message, frozen=True, tag="reserve"):
    """Take a cluster number, for jobs whose ads hold it."""


class Remove(Message, frozen=True, tag="remove"):
    """Take jobs out of the queue."""

    jobs: Targets
    reason: Reason = "removed on request"


class Hold(Message, frozen=True, tag="hold"):
    """Stop jobs, and keep them from starting."""

    jobs: Targets
    reason: Reason = "held on request"


class Release(Message, frozen=True, tag="release"):
    """Let held jobs start again."""

    jobs: Targets
    reason: Reason = "released on request"


class Preempt(Message, frozen=True, tag="preempt"):
    """Take running jobs off their machines, and put them back in the queue."""

    jobs: Targets
    reason: Reason = "preempted on request"


class Edit(Message, frozen=True, tag="edit"):
    """Set attributes of queued jobs, each to ClassAd text."""

    jobs: Targets
    attributes: Annotated[dict[str, str], Meta(min_length=1)]


class OpenTunnel(Message, frozen=True, tag="open-tunnel"):
    """Have a running job's desktop call the web service, where the job's user waits for it."""

    job: JobId
    attempt: Count
    tunnel: SecretId


class CallHome(Message, frozen=True, tag="call-home"):
    """Have a machine with the user's files call the web service, where a page waits for it."""

    filesystem: Name
    call: SecretId


class SetShare(Message, frozen=True, tag="set-share"):
    """Change a user's or a group's share, or its recorded usage."""

    holder: Holder
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    share: Share = Share()
    recent_cpus: Amount | None = None
    total_cpu_s: Amount | None = None

    sent_by = "admin"


class PublishPinning(Message, frozen=True, tag="pinning-verified"):
    """Add what srun's flags led to on a machine outside the pool."""

    machine: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}\Z")]
    flags: Reason
    topology: Annotated[str, Meta(max_length=100_000)]
    seen: ObservedMasks = []
    refusal: Reason = ""

    sent_by = "admin"


class Drain(Message, frozen=True, tag="drain"):
    """Start no more jobs on a machine, and evict those that it still has after that long."""

    machine: Name
    within_s: Annotated[int, Meta(ge=0, le=LONGEST_DRAIN_S)] | None = None  # None: as they retire
    reason: Annotated[str, Meta(max_length=200)] = DRAIN_REASON
    resume: bool = False

    sent_by = "admin"


class CancelDrain(Message, frozen=True, tag="cancel-drain"):
    """Put a drained machine back in service."""

    machine: Name

    sent_by = "admin"


class Forget(Message, frozen=True, tag="forget"):
    """List a machine no more, until it advertises itself again."""

    machine: Name

    sent_by = "admin"


class Wake(Message, frozen=True, tag="wake"):
    """Wake a desktop that the pool has let sleep."""

    machine: Name


class AboutMembers(Message, frozen=True):
    """Only a shared pool takes these. Whoever asks for a token makes its secret, and keeps it."""

    sent_by: ClassVar[Sender] = "admin"


class AddUser(AboutMembers, frozen=True, tag="add-user"):
    """Accept the secret with this SHA-256 for a user, in place of an earlier one."""

    user: Name
    digest: Digest
    admin: bool | None = None  # None keeps the role


class RevokeUser(AboutMembers, frozen=True, tag="revoke-user"):
    """End all of a user's tokens, and hold their jobs."""

    user: Name


class Invite(AboutMembers, frozen=True, tag="invite"):
    """Let one machine join, or any number."""

    invitation: Name
    digest: Digest
    valid_s: Annotated[int, Meta(ge=1, le=366 * 86_400)]
    terms: Terms = Terms()
    machine: Name | None = None


class RevokeMachine(AboutMembers, frozen=True, tag="revoke-machine"):
    """End a machine's token and those that it fetched, or an invitation."""

    name: Name


class Join(AboutMembers, frozen=True, tag="join"):
    """A machine takes up an invitation."""

    machine: Name
    digest: Digest
    protocol: Count
    submit_only: bool = False

    sent_by = "invitation"


class Vouch(AboutMembers, frozen=True, tag="vouch"):
    """A managed machine fetches a token for one of its users."""

    user: Name
    digest: Digest
    uid: Count

    sent_by = "desktop"


class Retire(AboutMembers, frozen=True, tag="retire"):
    """A machine leaves the pool for good."""

    sent_by = "desktop"


class Question(Message, frozen=True):
    """Changes nothing, so a read-only token may ask it too."""

    sent_by: ClassVar[Sender] = "member"


class Why(Question, frozen=True, tag="why"):
    """Ask what a job is waiting for, or one node of a workflow."""

    job: JobId
    node: Reason | None = None


class ShowShares(Question, frozen=True, tag="show-shares"):
    """Ask for every user's and group's share."""


class ShowMembers(Question, frozen=True, tag="show-members"):
    """Ask for the pool's users, machines and invitations."""

    sent_by = "admin"


class Report(Message, frozen=True):
    sent_by = "desktop"


class Advertise(Report, frozen=True, tag="advertise"):
    """A desktop describes itself and its policy."""

    ad: dict[str, str]


class Heartbeat(Report, frozen=True, tag="heartbeat"):
    """A desktop is alive, and has these attempts, by job."""

    boot: Key
    clock_ms: Count
    sample: Sample
    attempts: Annotated[list[tuple[JobId, Count]], Meta(max_length=10_000)] = []
    # The jobs that the desktop's policy would give up if another machine were free for them.
    relocatable: Annotated[list[tuple[JobId, Count]], Meta(max_length=1000)] = []


class OwnerLeft(Report, frozen=True, tag="machine-idle"):
    """A desktop's owner has been away for this long."""

    idle_s: Annotated[float, Meta(ge=0, le=1e9)] = 0.0


class OwnerArrived(Report, frozen=True, tag="machine-busy"):
    """A desktop's owner is at the machine."""


class Leaving(Report, frozen=True, tag="machine-leaving"):
    """A desktop leaves the pool."""


class AskToSleep(Report, frozen=True, tag="ask-to-sleep"):
    """A desktop has no owner and no work, and asks whether it may sleep."""

    clock_ms: Count
    state: SleepState
    disk_kb: Count = 0
    utc_offset_s: Annotated[int, Meta(ge=-86400, le=86400)] = 0


class ChoresRan(Report, frozen=True, tag="chores-ran"):
    """A desktop has done a workflow's chores for somebody other than its owner."""

    workflow: Count
    attempt: Count
    user: Name
    group: Annotated[str, Meta(max_length=200)]
    name: Annotated[str, Meta(max_length=200)]
    usage: Usage


class Dated(Report, frozen=True, kw_only=True):
    clock_ms: Count | None = None  # when it happened, on the desktop's steady clock
    late_ms: Count = 0  # replaces `clock_ms` in the sent report: how long ago it happened


class AttemptReport(Dated, frozen=True):
    job: JobId
    attempt: Count


class Started(AttemptReport, frozen=True, tag="attempt-started"):
    """A job's program is running."""

    put_back: Reason = ""  # the user's files that a restore has rolled back


class Paused(AttemptReport, frozen=True, tag="attempt-paused"):
    """A job is frozen. Pauses are numbered from 1."""

    pause: Count
    cause: PauseCause = "policy"
    processes: Count = 0
    yield_us: Count | None = None  # from the owner's input to the freeze
    reason: Annotated[str, Meta(max_length=100)] | None = None  # a source's name, "load", ...


class Resumed(AttemptReport, frozen=True, tag="attempt-resumed"):
    """The pause of that number is over."""

    pause: Count
    paused_ms: Count | None = None


class Pinned(AttemptReport, frozen=True, tag="attempt-pinned"):
    """All the masks that a job's tasks have had so far. Reports are numbered from 1."""

    report: Count
    seen: ObservedMasks


class MemoryRaised(AttemptReport, frozen=True, tag="attempt-memory-raised"):
    """A job that named no amount of memory now has this much of its desktop's."""

    memory_mb: Count


class Checkpointed(AttemptReport, frozen=True, tag="attempt-checkpointed"):
    """The server has a job's state. Tries are numbered from 1."""

    number: Count
    digest: Digest
    size: Count
    usage: Usage
    reason: Reason
    is_image: bool = False
    in_place: bool = False


class CheckpointFailed(AttemptReport, frozen=True, tag="attempt-checkpoint-failed"):
    """A job's state could not be saved. It goes on as it was."""

    number: Count
    reason: Reason


class SetAttributes(Report, frozen=True, tag="set-attributes"):
    """A running job sets attributes of its own, each to ClassAd text."""

    job: JobId
    attempt: Count
    attributes: Annotated[dict[str, Reason], Meta(min_length=1, max_length=100)]


class GetAttribute(Report, frozen=True, tag="get-attribute"):
    """A running job asks for one of its attributes. The answer's message is its ClassAd text."""

    job: JobId
    attempt: Count
    name: Reason


class WriteToLog(Report, frozen=True, tag="write-to-log"):
    """A running job adds a line to its job log."""

    job: JobId
    attempt: Count
    text: Reason


class Exited(Struct, frozen=True, omit_defaults=True, tag_field="kind", tag="exited"):
    exit_code: Count | None = None
    signal: Count | None = None


class Stopped(Struct, frozen=True, tag_field="kind", tag="stopped"):
    reason: Reason


class Declined(Struct, frozen=True, tag_field="kind", tag="declined"):
    reason: Reason


class Unstartable(Struct, frozen=True, tag_field="kind", tag="unstartable"):
    reason: Reason
    code: Count  # HTCondor's HoldReasonCode
    subcode: Count


class OverMemory(Struct, frozen=True, tag_field="kind", tag="over_memory"):
    reason: Reason


class OverDisk(Struct, frozen=True, tag_field="kind", tag="over_disk"):
    reason: Reason


class DiskFull(Struct, frozen=True, tag_field="kind", tag="disk_full"):
    reason: Reason


class Unrestorable(Struct, frozen=True, tag_field="kind", tag="unrestorable"):
    reason: Reason
    is_lost: bool = False  # the checkpoint is damaged or gone, so no other machine need try


Outcome: TypeAlias = (
    Exited | Stopped | Declined | Unstartable | OverMemory | OverDisk | DiskFull | Unrestorable
)


class StoredOutput(Struct, frozen=True, omit_defaults=True):
    """What an attempt in a folder of its own has sent to the server."""

    digest: Digest
    size: Count
    saves: bool = False  # it is the whole folder, for the next attempt to start with


class CommandExited(AttemptReport, frozen=True, tag="attempt-command-exited"):
    """A job's PreCmd or PostCmd has ended."""

    stage: Literal["Pre", "Post"]
    exited: Exited


class Ended(AttemptReport, frozen=True, tag="attempt-ended"):
    """An attempt is over, and nothing of it is left on the desktop."""

    outcome: Outcome
    usage: Usage = Usage()
    # The end of the job's stderr, if the job asks for mail. It never enters the log.
    stderr: Annotated[str, Meta(max_length=STDERR_BYTES)] = ""
    output: StoredOutput | None = None
    at_checkpoint: bool = False  # the job has not run since its last one


class TookUp(Report, frozen=True, tag="took-up"):
    """A job that was queued ahead begins in a slot that another has just freed."""

    job: JobId
    attempt: Count
    slot: Count


class Returned(Report, frozen=True, tag="returned"):
    """A desktop will start no more of a batch of jobs that were queued ahead."""

    batch: Count
    reason: Reason = ""


class Together(Report, frozen=True, tag="together"):
    """Reports between which no job is matched, since one frees a slot and the next takes it."""

    reports: Annotated[list[Started | Ended | TookUp], Meta(max_length=1000)]


class Delivered(Message, frozen=True, tag="output-delivered"):
    """The files that an attempt returned are in the job's folder, or cannot be written there."""

    job: JobId
    attempt: Count
    trouble: Reason = ""
    notes: Annotated[list[Annotated[str, Meta(max_length=2**16)]], Meta(max_length=3000)] = []
    displaced: Annotated[str, Meta(max_length=2**16)] = ""

    sent_by = "home"


class AtHome(Message, frozen=True, tag="at-home"):
    """A desktop or an agent does workflows' chores on this file system, and is busy with these."""

    filesystem: Name
    chores: Annotated[list[ChoreId], Meta(max_length=1_000_000)] = []
    offer: tuple[HomeWanted, Count] | None = None  # and how well this machine suits
    declined: Annotated[list[Count], Meta(max_length=1000)] = []  # workflows that it gives up

    sent_by = "home"


class ChoreDone(Message, frozen=True, tag="chore-done"):
    """A workflow's home has run a script, read a node's file, or written a rescue file."""

    chore: ChoreId
    result: Annotated[int, Meta(ge=-2000, le=2**32)] = 0
    trouble: Reason = ""
    jobs: Submit | None = None

    sent_by = "home"


UserRequest: TypeAlias = (
    Submit | Reserve | Remove | Hold | Release | Preempt | Edit | SetShare | PublishPinning
)
DrainRequest: TypeAlias = Drain | CancelDrain | Forget
AttemptUpdate: TypeAlias = (
    Started
    | Paused
    | Resumed
    | Pinned
    | MemoryRaised
    | Checkpointed
    | CheckpointFailed
    | CommandExited
    | Ended
)
DesktopReport: TypeAlias = (
    Advertise
    | Heartbeat
    | OwnerLeft
    | OwnerArrived
    | Leaving
    | AskToSleep
    | ChoresRan
    | AttemptUpdate
    | SetAttributes
)
QueueReport: TypeAlias = TookUp | Returned | Together
DesktopRequest: TypeAlias = DesktopReport | QueueReport
MemberRequest: TypeAlias = AddUser | RevokeUser | Invite | RevokeMachine | Join | Vouch | Retire
Request: TypeAlias = (
    UserRequest
    | DrainRequest
    | Wake
    | MemberRequest
    | Why
    | ShowShares
    | ShowMembers
    | DesktopRequest
    | Delivered
    | AtHome
    | ChoreDone
    | OpenTunnel
    | CallHome
    | GetAttribute
    | WriteToLog
)

TYPES: dict[str, type[Request]] = {one.__struct_config__.tag: one for one in get_args(Request)}


@cache  # it is slow to make, and most commands only encode
def _decoder() -> msgspec.json.Decoder[Request]:
    return msgspec.json.Decoder(Request)


def encode(request: Request) -> bytes:
    try:
        payload = msgspec.json.encode(request)
    except UnicodeError:
        raise InputError("the request holds text that is not UTF-8", "Correct it.") from None
    _check_size(payload)
    return payload


def decode(payload: bytes) -> Request:
    _check_size(payload)
    try:
        return _decoder().decode(payload)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        advice = "'lull publish --help' lists the requests and their fields."
        if str(error).endswith("`$.type`"):
            advice = did_you_mean(str(error).split()[2].strip("'"), TYPES, advice)
        raise InputError(f"not a valid request: {str(error)[:300]}", advice) from None


def key_in(payload: bytes) -> str | None:
    """Extracts the key from a possibly invalid request, so that its sender gets the refusal."""
    try:
        return msgspec.json.decode(payload, type=_Keyed).key
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None


class _Keyed(Struct):
    key: Key | None = None


def _check_size(payload: bytes) -> None:
    if len(payload) > MAX_REQUEST_BYTES:
        cause = f"the request is larger than {MAX_REQUEST_BYTES // 2**20} MB"
        raise InputError(cause, "Submit the jobs in several parts.")
