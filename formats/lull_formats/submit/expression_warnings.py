"""Warns of expressions that are valid, but probably mistaken."""

from collections.abc import Collection, Iterator

from lull_formats import classad, policy
from lull_formats.classad import tree
from lull_formats.errors import did_you_mean, excerpt

_OF_A_JOB = """
    AccountingGroup AcctGroup AcctGroupUser AllowGuest AllowedExecuteDuration AllowedJobDuration
    Args Arguments AssignedGPUs ClusterId Cmd CommittedTime CompletionDate ConcurrencyLimits
    CumulativeSuspensionTime CurrentTime EmailAttributes EnteredCurrentStatus Err ExitBySignal
    ExitCode ExitSignal FileSystemDomain GlobalJobId HoldReason HoldReasonCode HoldReasonSubCode
    ImageSize In Iwd JobBatchName JobCurrentStartDate JobCurrentStartExecutingDate JobDescription
    JobMaterializeLimit JobMaterializeMaxIdle JobMaxRetries JobMaxVacateTime JobNotification JobPrio
    JobRunCount JobStartDate JobStatus JobSuccessExitCode JobUniverse KillSig LastRemoteHost
    LeaveJobInQueue MemoryUsage NotifyUser NumHolds NumJobCompletions NumJobStarts NumShadowStarts
    OnExitHold OnExitHoldReason OnExitHoldSubCode OnExitRemove Out Owner PeriodicHold
    PeriodicHoldReason PeriodicHoldSubCode PeriodicRelease PeriodicReleaseReason PeriodicRemove
    PeriodicRemoveReason ProcId QDate Rank RemoteHost RemoteSysCpu RemoteUserCpu RemoteWallClockTime
    RequestCpus RequestDisk RequestGPUs RequestMemory Requirements ResidentSetSize StreamErr
    StreamOut TotalSubmitProcs TotalSuspensions User UserLog
    PreExitBySignal PreExitCode PreExitSignal PostExitBySignal PostExitCode PostExitSignal
"""
_OF_A_MACHINE = """
    Cpus Memory GPUs MachineGroup IsGuest OpSysAndVer OpSysMajorVer OpSysName UidDomain
    KeyboardIdle ConsoleIdle
"""
JOB_ATTRIBUTES = tuple(_OF_A_JOB.split())
_MACHINE_ATTRIBUTES = (*_OF_A_MACHINE.split(), *policy.LIVE_ATTRIBUTES, *policy.SLOT_ATTRIBUTES)
_NAMES_CHECKED = 20  # of one expression; looking for a near miss is slow

# The commands that are checked, with their attributes.
CHECKED = {
    "rank": "Rank",
    "retry_until": "OnExitRemove",
    "on_exit_remove": "OnExitRemove",
    "on_exit_hold": "OnExitHold",
    "periodic_hold": "PeriodicHold",
    "periodic_release": "PeriodicRelease",
    "periodic_remove": "PeriodicRemove",
    "leave_in_queue": "LeaveJobInQueue",
}


def warnings_about(attribute: str, text: str, own: Collection[str]) -> Iterator[str]:
    """Warnings about an expression. `own` are the further attributes that the job has."""
    node = classad.parse(text).tree
    if isinstance(node, tree.Constant) and isinstance(node.value, str):
        yield f"{excerpt(text)} is a string, and has no effect. Leave out the quotes."
    known = [*JOB_ATTRIBUTES, *own, *(_MACHINE_ATTRIBUTES if attribute == "Rank" else ())]
    unknown = classad.names_in(classad.parse(text)) - {name.lower() for name in known}
    written = (one.name for one in tree.walk(node) if isinstance(one, tree.Name | tree.Select))
    for name in [*dict.fromkeys(n for n in written if n.lower() in unknown)][:_NAMES_CHECKED]:
        if advice := did_you_mean(name, known):
            yield f"Lull knows no attribute {excerpt(name)}. {advice}"
