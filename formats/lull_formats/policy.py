"""What a desktop's START, SUSPEND, CONTINUE and PREEMPT mean.

The scheduler and the desktop both ask here, so they agree on which jobs may start.
"""

from typing import Literal

from lull_formats import classad, clauses
from lull_formats.classad import Ad, tree
from lull_formats.transfer.plans import can_reach, takes_urls

PRESENCE = frozenset({"keyboardidle", "consoleidle"})
LIVE_ATTRIBUTES = (
    "KeyboardIdle",
    "ConsoleIdle",
    "LoadAvg",
    "CondorLoadAvg",
    "TotalLoadAvg",
    "TotalCondorLoadAvg",
    "OnBattery",
    "OwnerProgramRunning",
    "OwnerPaused",
    "MemoryIsLow",
    "ClockMin",
    "ClockDay",
    "CurrentTime",
    "Machine",
    "Arch",
    "OpSys",
    "Disk",
    "Mips",
    "KFlops",
    "DetectedCpus",
    "DetectedMemory",
)
# A desktop is one slot, whose amounts stay whole while it has jobs. So these are other names.
TOTALS = {
    f"{prefix}{amount}": amount
    for prefix in ("Total", "TotalSlot")
    for amount in ("Cpus", "Memory", "Disk")
}
SLOT_ATTRIBUTES = (
    "Name",
    "SlotID",
    "State",
    "Activity",
    "EnteredCurrentState",
    "EnteredCurrentActivity",
    "JobStart",
    "JobRunTime",
    "JobUnsavedTime",
    "LastPeriodicCheckpoint",
    "CpuBusyValue",
    "CpuBusyTime",
)
# The attributes that decide whether a job may start, and how matches are ranked.
MACHINE_ROOTS = (
    "requirements",
    "rank",
    "suspend",
    "preempt",
    "want_suspend",
    "ownerpaused",
    "fatdrives",
    "memoryislow",
    "is_owner",
    "inallowedhours",
    "inownerhours",
    "isguest",
    "allowguest",
    "refused",
    "filesystemdomain",
)
JOB_ROOTS = (
    *("requirements", "rank", "requestcpus", "requestmemory", "requestgpus"),
    "checkpointrequirements",
)

# Of the job, by `admits` itself and not by the machine's expressions.
READ_FOR_ADMISSION = ("allowguest", "filesystemdomain", "inputsstaged", "checkpointrequirements")

LONGEST_PRESENCE_S = 10
_CLOSED_REASONS = {
    "owner pause": "its owner has paused it",
    "allowed hours": "it is outside its ALLOWED_HOURS",
    "owner hours": "it is outside the hours that its owner has chosen",
    "fat drive": "it has a FAT drive, on which a job could write anywhere",
    "low memory": "it is low on memory",
}

Step = Literal["suspend", "continue", "preempt"]
Closure = Literal["owner pause", "fat drive", "owner hours", "allowed hours"]


def next_step(machine: Ad, job: Ad, suspended: bool, now_s: int) -> Step | None:
    def holds(name: str) -> bool:
        return classad.is_true(classad.lookup(name, machine, job, now_s))

    # As in HTCondor, a WANT_SUSPEND picks which one of the two applies to a running job.
    chosen = holds("want_suspend") if "want_suspend" in machine else None
    if (suspended or chosen is not True) and holds("preempt"):
        return "preempt"
    must_freeze = chosen is not False and holds("suspend")
    if suspended:
        return "continue" if holds("continue") and not must_freeze else None
    return "suspend" if must_freeze else None


def closed_by(machine: Ad, now_s: int) -> Closure | None:
    """What keeps every job from running, whatever the policy says."""
    if classad.lookup("ownerpaused", machine) is True:
        return "owner pause"
    if "fatdrives" in machine:
        return "fat drive"
    if "inownerhours" in machine and classad.lookup("inownerhours", machine, None, now_s) is False:
        return "owner hours"
    is_outside = classad.lookup("inallowedhours", machine, None, now_s) is False
    return "allowed hours" if is_outside else None


def barred_by(machine: Ad, now_s: int) -> Literal["low memory", "IS_OWNER"] | None:
    """What keeps new jobs out whatever START says, but lets running jobs continue."""
    if classad.lookup("memoryislow", machine) is True:
        return "low memory"
    is_owner = "is_owner" in machine and classad.lookup("is_owner", machine, None, now_s)
    return "IS_OWNER" if classad.is_true(is_owner) else None


def trusts(job: Ad, machine: Ad) -> bool:
    """Whether the job may run on this machine. A guest's owner can read it, so it has to opt in."""
    is_guest = "isguest" in machine and classad.lookup("isguest", machine) is True
    return not is_guest or classad.lookup("allowguest", job) is True


def can_restore(job: Ad, machine: Ad) -> bool:
    """Whether the machine can restore the job's checkpoint. True if it has none."""
    name = "checkpointrequirements"
    return name not in job or classad.lookup(name, job, machine) is True


def admits(machine: Ad, job: Ad, now_s: int) -> bool:
    """Whether START allows the job, and the desktop would not stop it again at once."""
    if "refused" in machine or not (trusts(job, machine) and can_reach(job, machine)):
        return False
    if not takes_urls(job, machine):
        return False
    if closed_by(machine, now_s) or barred_by(machine, now_s) or not can_restore(job, machine):
        return False
    return classad.accepts(machine, job, now_s) and not next_step(machine, job, False, now_s)


def refusal(machine: Ad, job: Ad, now_s: int) -> str:
    """Why `admits` is false: the setting and its deciding clause. Empty if it is true."""
    if "refused" in machine:
        return "its worker is of a version that the server does not know"
    if not trusts(job, machine):
        return "it is a guest, and the job does not say allow_guest = true"
    if not can_reach(job, machine):
        return "its FILESYSTEM_DOMAIN is not the job's, and the job's files were not sent"
    if not takes_urls(job, machine):
        return "its worker is too old to transfer URLs"
    if not can_restore(job, machine):
        clause = clauses.first_failing("checkpointrequirements", job, machine, now_s)
        return f"the job's checkpoint demands {clause}"
    if shut := closed_by(machine, now_s) or barred_by(machine, now_s):
        return _CLOSED_REASONS.get(shut) or why_kept(machine, now_s)
    if not classad.accepts(machine, job, now_s):
        if clause := clauses.first_failing("start", machine, job, now_s):
            return f"START demands {clause}"
        clause = clauses.first_failing("requirements", machine, job, now_s)
        return f"REQUIREMENTS demands {clause or 'a value'}"
    return _why_stopped_at_once(machine, job, now_s)


def why_kept(machine: Ad, now_s: int) -> str:
    """What besides START keeps a machine for its owner."""
    if barred_by(machine, now_s) == "IS_OWNER":
        return _holding("IS_OWNER", machine, {}, now_s)
    return _why_stopped_at_once(machine, {}, now_s)


def _why_stopped_at_once(machine: Ad, job: Ad, now_s: int) -> str:
    if not (step := next_step(machine, job, False, now_s)):
        return ""
    verb = "freeze" if step == "suspend" else "evict"
    return f"it would {verb} a job at once: {_holding(step.upper(), machine, job, now_s)}"


def why_frozen(machine: Ad, job: Ad, now_s: int) -> str:
    """The setting and the clause that keep a job frozen. Empty if none does any more."""
    if classad.is_true(classad.lookup("suspend", machine, job, now_s)):
        return _holding("SUSPEND", machine, job, now_s)
    clause = clauses.first_failing("continue", machine, job, now_s)
    return clause and f"CONTINUE demands {clause}"


def _holding(setting: str, machine: Ad, job: Ad, now_s: int) -> str:
    return f"{setting} holds by {clauses.first_holding(setting.lower(), machine, job, now_s)}"


def kept_for_owner(machine: Ad, now_s: int) -> bool:
    """Whether no job at all may start. A START that depends on the job does not count."""
    start = classad.lookup("start", machine, None, now_s)
    is_shut = "refused" in machine or closed_by(machine, now_s) or barred_by(machine, now_s)
    return start == 0 or bool(is_shut or next_step(machine, {}, False, now_s))


def amount(name: str, ad: Ad, other: Ad | None, now_s: int) -> int | None:
    """A count of CPUs or megabytes, rounded up; None if the attribute gives none."""
    value = classad.lookup(name, ad, other, now_s)
    if isinstance(value, int | float) and 0 <= value < 2**62:
        return -int(-value // 1)
    return None


def presence_lasts_s(machine: Ad) -> int:
    """For how long after the last input a desktop still reports its owner as present.

    Readers take KeyboardIdle as 0 until then. A longer time hides the owner's typing rhythm from
    the log, but it must not exceed the shortest idle time that the policy tests.
    """
    limits = [LONGEST_PRESENCE_S]
    for expr in machine.values():
        for node in tree.walk(expr.tree):
            if not (isinstance(node, tree.Chain) and node.rest[0][0] in ("<", "<=", ">", ">=")):
                continue
            sides = [classad.compile_tree(side) for side in (node.first, node.rest[0][1])]
            for idle, limit in (sides, sides[::-1]):
                seconds = amount("limit", {**machine, "limit": limit}, None, 0)
                if classad.names_in(idle) & PRESENCE and seconds is not None:
                    limits.append(max(seconds, 1))
    return min(limits)
