"""Builds the ClassAds of jobs and machines, which expressions read and `-long` prints."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from lull_events.model import coarse, ids, job_attributes
from lull_events.model.ids import slot_name as slot_name
from lull_events.model.job_attributes import JOB_STATUS as JOB_STATUS
from lull_events.model.measures import Availability, Sample
from lull_events.model.records import Asleep, ClusterRecord, JobRecord, MachineRecord
from lull_formats import classad, policy, resources
from lull_formats.classad import quote
from lull_formats.classad.tree import Scalar
from lull_formats.slotless import FIRST_LOCAL_SLOT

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
    "MinHosts": "1",
    "MaxHosts": "1",
    "LeaveJobInQueue": "false",
}


# The attributes that only the pool sets. An edit may not change them.
_PROTECTED = (
    "MyType TargetType ClusterId ProcId Owner User QDate TotalSubmitProcs JobStatus "
    "EnteredCurrentStatus NumJobStarts NumJobCompletions NumHolds TotalSuspensions "
    "RemoteWallClockTime RemoteUserCpu RemoteSysCpu RemoteHost LastRemoteHost AssignedGPUs "
    "NumShadowStarts JobRunCount GlobalJobId CommittedTime CumulativeSuspensionTime "
    "NumCkpts NumRestarts CheckpointRequirements CheckpointInSandbox "
    "DAGManJobId DAGNodeName DAGFile LastJobStatus NumJobMatches NumVacates NumVacatesByReason "
    "NumHoldsByReason CpusProvisioned MemoryProvisioned DiskProvisioned GPUsProvisioned "
    "CumulativeRemoteUserCpu CumulativeRemoteSysCpu CumulativeSlotTime CommittedSlotTime "
    "CommittedSuspensionTime LastSuspensionTime CurrentHosts NumSystemHolds ExitStatus ExitBySignal"
)
PROTECTED_ATTRIBUTES = frozenset(_PROTECTED.lower().split())


def job_ad(cluster: ClusterRecord, job: JobRecord) -> dict[str, str]:
    """The job's ad. The pool's attributes win, so that a submitter cannot claim another Owner."""
    proc, submitted_s = ids.split_id(job.id)[1], cluster.submitted_ms // 1000
    known = {
        **job_attributes.INITIAL,
        "MyType": '"Job"',
        "TargetType": '"Machine"',
        "ClusterId": str(cluster.id),
        "ProcId": str(proc),
        "Owner": quote(cluster.owner),
        "User": quote(cluster.owner),
        "QDate": str(submitted_s),
        "TotalSubmitProcs": str(cluster.ads.count),
        "EnteredCurrentStatus": str((job.stats.status_since_ms or job.changed_ms) // 1000),
        "GlobalJobId": f'"lull#{job.id}#{submitted_s}"',
    }
    if job.attempts or job.holds or job.nodes or job.fate != "queued":
        known |= job_attributes.current(job)
    if first_ms := job.stats.first_matched_ms:
        known["InitialWaitDuration"] = str(max(first_ms // 1000 - submitted_s, 0))
    return _overlay(_JOB_DEFAULTS, cluster.ads.row(proc), known)


def _overlay(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merges ads. Later layers win, and names are compared without letter case."""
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


def dynamic_values(idle_s: int, sample: Sample, now_s: int) -> dict[str, Scalar]:
    """The machine attributes that follow from its owner's idle time, its sample and the clock."""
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
        **({"FatDrives": sample.fat_drives} if sample.fat_drives else {}),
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
    values = dynamic_values(idle_ms // 1000, sample, now_ms // 1000)
    return values | slot(machine.name, number, "Unclaimed", "Idle", machine.changed_ms // 1000)


def coarse_values(machine: classad.Ad, sample: Sample, now_s: int) -> dict[str, Scalar]:
    """The rounded values that everybody but a shared desktop's own policy sees."""
    idle_s, cpus, memory_mb = _coarse_amounts(machine, now_s)
    return dynamic_values(idle_s, coarse.load(sample), now_s) | {"Cpus": cpus, "Memory": memory_mb}


def _coarse_amounts(machine: classad.Ad, now_s: int) -> tuple[int, int, int]:
    """The rounded idle seconds, and the CPUs and memory on offer at the true idle time."""
    names = ("keyboardidle", "cpus", "memory")
    idle_s, cpus, memory_mb = (policy.amount(name, machine, None, now_s) or 0 for name in names)
    return coarse.idle_s(idle_s, now_s), cpus, memory_mb


def sample_for_members(machine: classad.Ad, sample: Sample, now_s: int) -> Sample:
    """The sample that members see. `machine` is the desktop's ad with its true values."""
    idle_s, cpus, memory_mb = _coarse_amounts(machine, now_s)
    known = Availability(idle_s, policy.kept_for_owner(machine, now_s), cpus, memory_mb)
    return replace(coarse.load(sample), availability=known, stays_awake="")


_literal = lru_cache(maxsize=1024, typed=True)(classad.literal)


def with_values(ad: classad.Ad, values: Mapping[str, Scalar]) -> classad.Ad:
    return {**ad, **{name.lower(): _literal(value) for name, value in values.items()}}


def with_texts(ad: Mapping[str, str], values: Mapping[str, Scalar]) -> dict[str, str]:
    return _overlay(ad, {name: classad.show_value(value) for name, value in values.items()})


def machine_ad(
    machine: MachineRecord, sample: Sample, jobs: Sequence[JobRecord], now_ms: int
) -> dict[str, str]:
    """The whole machine as one ad, in the way of HTCondor's partitionable slot."""
    if machine.asleep:
        sample = replace(sample, load=0, jobs_load=0, no_orders="")
    values, known = free_slot(machine, sample, 1, now_ms), sample.availability
    if known:
        values |= dynamic_values(known.idle_s, sample, now_ms // 1000)
        values |= {"Cpus": known.cpus, "Memory": known.memory_mb}
    free = with_values(classad.parse_attributes(machine.ad), values)
    jobs = [job for job in jobs if job.attempt and job.attempt.slot < FIRST_LOCAL_SLOT]
    attempts = [job.attempt for job in jobs if job.attempt]
    is_kept = known.is_kept if known else policy.kept_for_owner(free, now_ms // 1000)
    values["TakesJobs"] = not (is_kept or machine.set_aside or machine.drain or sample.no_orders)
    if attempts:
        since_s = max(job.changed_ms for job in jobs) // 1000  # jobs change as the owner moves
        since_s = coarse.moment_s(since_s) if known else since_s
        values |= slot(machine.name, 1, "Claimed", "Busy", since_s)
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
    for name in resources.own_resources(free):
        held = (one for attempt in attempts for one in attempt.resources)
        in_use[name] = sum(amount for resource, _, amount in held if resource == name)
    for name, used in in_use.items():
        total = policy.amount(name, free, None, now_ms // 1000) or 0
        values |= {name: total, f"Total{name}": total, f"Free{name}": max(total - used, 0)}
    values |= totals(values)
    values |= {"NumJobs": len(attempts), "LastHeardFrom": sample.heard_ms // 1000}
    if machine.set_aside:
        values["SetAside"] = machine.set_aside.reason
    if drain := machine.drain:
        values |= {"Draining": True, "DrainReason": drain.reason}
        values["DrainDeadline"] = drain.deadline_ms // 1000
    if sample.no_orders:
        values["NoOrders"] = sample.no_orders
    if (machine.set_aside or machine.drain or sample.no_orders) and not attempts:
        values["State"] = "Drained"
    if sample.unseen:
        values["OwnerUnseen"] = sample.unseen
    if machine.asleep:
        values |= _while_asleep(machine.asleep)
    elif sample.stays_awake:
        values["StaysAwake"] = sample.stays_awake
    return with_texts(machine.ad, values)


def totals(values: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """The totals as numbers, for an ad that people and scripts read."""
    return {total: values[amount] for total, amount in policy.TOTALS.items()}


def _while_asleep(asleep: Asleep) -> dict[str, Scalar]:
    """The first three are HTCondor's."""
    values: dict[str, Scalar] = {
        "Offline": True,
        "HibernationState": asleep.state,
        "HibernationLevel": int(asleep.state[1]),
        "Activity": "Waking" if asleep.is_waking else "Asleep",
        "TakesJobs": False,
    }
    return values | {"WakeFailed": asleep.trouble} if asleep.trouble else values
