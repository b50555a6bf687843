"""Records as the ads that expressions see and that `-long` prints."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

from lull_events import ids
from lull_events.checkpoints import Checkpoint
from lull_events.measures import Sample
from lull_events.records import ClusterRecord, JobRecord, MachineRecord, Status
from lull_formats import classad, policy
from lull_formats.classad import quote
from lull_formats.classad.tree import Scalar

JOB_STATUS: dict[Status, int] = {
    "idle": 1,
    "running": 2,
    "removed": 3,
    "completed": 4,
    "held": 5,
    "suspended": 7,
}
# An expression that reads one of these may change its value although nothing has happened.
CLOCK_ATTRIBUTES = policy.PRESENCE | {"clockmin", "clockday", "currenttime"}

_JOB_DEFAULTS = {
    "JobUniverse": "5",
    "JobPrio": "0",
    "Requirements": "true",
    "Rank": "0.0",
    "RequestCpus": "1",
    "RequestMemory": "128",
    "ImageSize": "0",
    "TransferInputSizeMB": "0",
}


# What the pool itself says about a job, in lower case. No edit may touch these.
_ITS_OWN = (
    "MyType TargetType ClusterId ProcId Owner User QDate TotalSubmitProcs JobStatus "
    "EnteredCurrentStatus NumJobStarts NumJobCompletions NumHolds TotalSuspensions "
    "RemoteWallClockTime RemoteUserCpu RemoteSysCpu RemoteHost LastRemoteHost AssignedGPUs "
    "NumShadowStarts JobRunCount GlobalJobId CommittedTime CumulativeSuspensionTime "
    "NumCkpts NumRestarts CheckpointRequirements CheckpointInSandbox "
    "DAGManJobId DAGNodeName DAGFile"
)
KEPT_BY_THE_POOL = frozenset(_ITS_OWN.lower().split())


def slot_name(machine: str, slot: int) -> str:
    return f"slot{slot}@{machine}"


def job_ad(cluster: ClusterRecord, job: JobRecord) -> dict[str, str]:
    """What the pool knows comes last, so that a submitter cannot claim another Owner."""
    proc = ids.split_id(job.id)[1]
    saved_ms = job.checkpoints[0].holds_ms if job.checkpoints else 0  # lost again if it is dropped
    known = {
        "MyType": '"Job"',
        "TargetType": '"Machine"',
        "ClusterId": str(cluster.id),
        "ProcId": str(proc),
        "Owner": quote(cluster.owner),
        "User": quote(cluster.owner),
        "QDate": str(cluster.submitted_ms // 1000),
        "TotalSubmitProcs": str(cluster.ads.count),
        "JobStatus": str(JOB_STATUS[job.status]),
        "EnteredCurrentStatus": str(job.changed_ms // 1000),
        "NumJobStarts": str(job.starts),
        "NumShadowStarts": str(job.starts),
        "JobRunCount": str(job.starts),
        "GlobalJobId": quote(f"lull#{job.id}#{cluster.submitted_ms // 1000}"),
        "CommittedTime": str((job.committed_ms + saved_ms) // 1000),
        "NumJobCompletions": str(job.exits + (job.fate == "completed")),
        "NumHolds": str(job.holds),
        "TotalSuspensions": str(job.pauses),
        "RemoteWallClockTime": str(job.occupied_ms / 1000),
        "CumulativeSuspensionTime": str(job.frozen_ms // 1000),
        "RemoteUserCpu": str(job.usage.user_cpu_ms / 1000),
        "RemoteSysCpu": str(job.usage.system_cpu_ms / 1000),
    }
    if job.attempts or job.fate != "queued":
        known |= _story_so_far(job)
    if nodes := job.nodes:
        counts = {"Total": nodes.total, "Done": nodes.done, "Failed": nodes.failed}
        known |= {f"DAG_Nodes{n}": str(c) for n, c in (counts | {"Queued": nodes.queued}).items()}
    return _overlay(_JOB_DEFAULTS, cluster.ads.row(proc), known)


def _story_so_far(job: JobRecord) -> dict[str, str]:
    ad = {}
    if job.last_matched_ms:
        ad["JobCurrentStartDate"] = str(job.last_matched_ms // 1000)
    if job.attempt:
        ad["RemoteHost"] = quote(slot_name(job.attempt.machine, job.attempt.slot))
        ad["JobCurrentStartDate"] = str(job.attempt.matched_ms // 1000)
        if job.attempt.gpus:
            ad["AssignedGPUs"] = quote(",".join(job.attempt.gpus))
        if job.attempt.started_ms:
            ad["JobCurrentStartExecutingDate"] = str(job.attempt.started_ms // 1000)
    if job.last_place:
        ad["LastRemoteHost"] = quote(slot_name(*job.last_place))
    if job.first_started_ms:
        ad["JobStartDate"] = str(job.first_started_ms // 1000)
    if job.usage.peak_memory_kb:
        ad["ImageSize"] = ad["ResidentSetSize"] = str(job.usage.peak_memory_kb)
        ad["MemoryUsage"] = str(-(-job.usage.peak_memory_kb // 1024))
    if job.checkpoints_made:
        ad["NumCkpts"], ad["NumRestarts"] = str(job.checkpoints_made), str(job.restores)
    if job.checkpoints:
        ad["CheckpointRequirements"] = _to_restore(job.checkpoints[0])
        ad |= {} if job.checkpoints[0].in_place else {"CheckpointInSandbox": "true"}
    if job.reason is not None:
        names = {"held": "HoldReason", "completed": "ExitReason"}
        ad[names.get(job.fate, "RemoveReason")] = quote(job.reason)
    if job.hold_code:
        ad["HoldReasonCode"], ad["HoldReasonSubCode"] = map(str, job.hold_code)
    if job.fate == "completed":
        ad["CompletionDate"] = str(job.changed_ms // 1000)
        ad |= _exit(job.exit_code, job.signal)
    elif job.last_exit:
        ad |= _exit(*job.last_exit)
    return ad


def _to_restore(checkpoint: Checkpoint) -> str:
    """A program picks its vector instructions when it starts, so the CPU must have them all."""
    clauses = [f"TARGET.Machine =!= {quote(name)}" for name in checkpoint.failed_on]
    if checkpoint.in_place:
        clauses.append("(MY.FileSystemDomain == TARGET.FileSystemDomain) =!= false")
    if checkpoint.is_image:
        platform, features = (
            quote(classad.string_in(text))
            for text in (checkpoint.platform, checkpoint.cpu_features)
        )
        clauses += (
            "TARGET.HasCheckpointing =?= true",
            f"TARGET.CheckpointPlatform =?= {platform}",
            f"stringListSubsetMatch({features}, TARGET.CpuFeatures)",
        )
    return " && ".join(clauses) or "true"


def _exit(code: int | None, signal: int | None) -> dict[str, str]:
    if signal:
        return {"ExitBySignal": "true", "ExitSignal": str(signal)}
    return {"ExitBySignal": "false", "ExitCode": str(code or 0)}


def _overlay(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later layers win, whatever the letter case."""
    merged: dict[str, str] = {}
    for layer in layers:
        merged.update(layer)
    if _are_distinct(tuple(merged)):
        return merged
    entries = {name.lower(): (name, text) for layer in layers for name, text in layer.items()}
    return dict(entries.values())


@lru_cache(maxsize=64)
def _are_distinct(names: tuple[str, ...]) -> bool:
    return len({*map(str.lower, names)}) == len(names)


def situation(idle_s: int, sample: Sample, now_s: int) -> dict[str, Scalar]:
    """The attributes of a machine that change by themselves."""
    local = time.gmtime(now_s + sample.utc_offset_s)
    return {
        "KeyboardIdle": idle_s,
        "ConsoleIdle": idle_s,
        "LoadAvg": sample.load,
        "TotalLoadAvg": sample.load,
        "CondorLoadAvg": sample.jobs_load,
        "TotalCondorLoadAvg": sample.jobs_load,
        "Disk": sample.disk_kb,
        "OnBattery": sample.on_battery,
        "OwnerProgramRunning": sample.owner_program,
        "OwnerPaused": sample.paused,
        "MemoryIsLow": sample.memory_is_low,
        "ClockMin": local.tm_hour * 60 + local.tm_min,
        "ClockDay": (local.tm_wday + 1) % 7,
    }


def slot(machine: str, number: int, state: str, activity: str, since_s: int) -> dict[str, Scalar]:
    return {
        "Name": slot_name(machine, number),
        "SlotID": number,
        "State": state,
        "Activity": activity,
        "EnteredCurrentState": since_s,
        "EnteredCurrentActivity": since_s,
    }


def free_slot(
    machine: MachineRecord, sample: Sample, number: int, now_ms: int
) -> dict[str, Scalar]:
    idle_ms = 0 if machine.away_since_ms is None else max(now_ms - machine.away_since_ms, 0)
    values = situation(idle_ms // 1000, sample, now_ms // 1000)
    return values | slot(machine.name, number, "Unclaimed", "Idle", machine.changed_ms // 1000)


_literal = lru_cache(maxsize=1024, typed=True)(classad.literal)


def with_values(ad: classad.Ad, values: Mapping[str, Scalar]) -> classad.Ad:
    return {**ad, **{name.lower(): _literal(value) for name, value in values.items()}}


def machine_ad(
    machine: MachineRecord, sample: Sample, jobs: Sequence[JobRecord], now_ms: int
) -> dict[str, str]:
    """The whole machine as one ad, in the way of HTCondor's partitionable slot."""
    values = free_slot(machine, sample, 1, now_ms)
    free = with_values(classad.parse_attributes(machine.ad), values)
    attempts = [job.attempt for job in jobs if job.attempt]
    is_kept = policy.kept_for_owner(free, now_ms // 1000)
    values["TakesJobs"] = not (is_kept or machine.set_aside or machine.drain)
    if attempts:
        values |= slot(machine.name, 1, "Claimed", "Busy", max(j.changed_ms for j in jobs) // 1000)
        if all(attempt.stop_reason is not None for attempt in attempts):
            values |= {"State": "Preempting", "Activity": "Vacating"}
        elif all(attempt.paused for attempt in attempts):
            values["Activity"] = "Suspended"
        elif machine.drain:
            values["Activity"] = "Retiring"
    elif is_kept:
        values["State"] = "Owner"
    in_use = {"Cpus": sum(a.cpus for a in attempts), "Memory": sum(a.memory_mb for a in attempts)}
    if "GPUs" in machine.ad:
        in_use["GPUs"] = sum(len(attempt.gpus) for attempt in attempts)
    for name, used in in_use.items():
        total = policy.amount(name, free, None, now_ms // 1000) or 0
        values |= {name: total, f"Total{name}": total, f"Free{name}": max(total - used, 0)}
    values |= {"NumJobs": len(attempts), "LastHeardFrom": sample.heard_ms // 1000}
    if machine.set_aside:
        values["SetAside"] = machine.set_aside.reason
    if drain := machine.drain:
        values |= {"Draining": True, "DrainReason": drain.reason}
        values["DrainDeadline"] = drain.deadline_ms // 1000
    if (machine.set_aside or machine.drain) and not attempts:
        values["State"] = "Drained"
    if sample.unseen:
        values["OwnerUnseen"] = sample.unseen
    return _overlay(machine.ad, {name: classad.show_value(value) for name, value in values.items()})
