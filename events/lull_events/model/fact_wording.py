"""Puts facts into words, for `lull events` and for the timeline on a job's page."""

from datetime import datetime
from itertools import pairwise
from typing import assert_never

import msgspec

from lull_events.model import facts, ids
from lull_events.model.facts import Fact
from lull_events.model.job_status import ending
from lull_events.model.measures import Usage
from lull_formats import classad

_MOST_LISTED = 8
_MOST_NOTES = 20
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_PAUSE_CAUSES = {
    "policy": "for the owner",
    "lease_ended": "because its lease ran out",
    "worker_silent": "because its worker fell silent",
}


def in_words(fact: Fact) -> str:
    """The fact's subject and its details, on one line."""
    late_ms = fact.late_ms if isinstance(fact, facts.Dated) else 0
    text = ": ".join(filter(None, (_subject(fact), details(fact))))
    return f"{text} (reported {duration(late_ms)} later)" if late_ms else text


def duration(ms: float) -> str:
    """A duration in its two largest units."""
    seconds = max(ms, 0) / 1000
    for (unit, size), (smaller, step) in pairwise(_UNITS):
        if seconds >= size:
            rest = int(seconds % size // step)
            return f"{int(seconds // size)} {unit}" + f" {rest} {smaller}" * bool(rest)
    return f"{seconds:.1f} s" if seconds < 10 else f"{int(seconds)} s"


def _subject(fact: Fact) -> str:
    match fact:
        case facts.ClusterReserved(cluster, owner):
            return f"{cluster} for {owner}"
        case facts.JobsSubmitted(cluster, owner, ads):
            program = classad.string_in(ads.cell("Cmd", 0))
            return f"{_jobs(cluster, [(0, ads.count)])} by {owner} {program}".rstrip()
        case facts.JobsEdited() | facts.AboutJobs():
            return _jobs(fact.cluster, fact.procs)
        case facts.JobsQueuedAhead() | facts.JobsReturned():
            return f"{_jobs(fact.cluster, fact.procs)} on {fact.machine}"
        case facts.NodeAdvanced():
            return f"{fact.cluster} {fact.name}"
        case facts.JobsDeferred() | facts.JobsUnblocked() | facts.AboutWorkflow():
            return str(fact.cluster)
        case facts.ChoresBilled():
            return f"{fact.cluster} on {fact.machine}"
        case facts.AboutAttempt():
            return f"{fact.job} on {fact.machine}"
        case facts.MachineDraining():
            return f"{fact.machine}, by {_local_time(fact.deadline_ms)}"
        case facts.AboutMachine() | facts.PinningVerified():
            return fact.machine
        case facts.ShareSet():
            return f"{fact.holder} {fact.name}"
    return ""


def details(fact: Fact) -> str:
    """What the fact says beyond its type and its subject. May be empty."""
    match fact:
        case facts.AboutAttempt():
            return _attempt_details(fact)
        case facts.AboutWorkflow():
            return _workflow_details(fact)
        case facts.ClusterReserved() | facts.JobsSubmitted() | facts.MachineAdvertised():
            return ""
        case facts.JobsEdited(attributes=edits):  # a timeline stores only the names
            return ", ".join(f"{name} = {text}" if text else name for name, text in edits.items())
        case facts.JobsDeferred(after=after):
            return f"after {_first_few(after, ', ')}"
        case facts.JobsUnblocked():
            return "the jobs that it waited for have succeeded"
        case facts.ChoresBilled():
            return f"{duration(fact.usage.wall_ms)} of chores"
        case facts.MachineIdle():
            return f"no input since {_local_time(fact.since_ms)}"
        case facts.MachineAsleep():
            return f"in state {fact.state}"
        case facts.MachineWakeable():
            return "a desktop on its subnet is awake again"
        case facts.MachineBusy():
            return "the owner is at the machine"
        case facts.JobsSkipped(signal=signal):
            return f"{fact.reason}, and completes with {ending(fact.exit_code, signal)}"
        case facts.JobsQueuedAhead():
            return "to follow the short jobs that run there"
        case facts.AboutJobs() | facts.AboutMachine() | facts.JobsReturned():
            return fact.reason
        case facts.ShareSet():
            given = msgspec.to_builtins(fact)
            given = given.pop("share", {}) | given
            return ", ".join(f"{name} {n:g}" for name, n in given.items() if type(n) is not str)
        case facts.PinningVerified():
            return fact.flags
        case facts.PoolRestored():
            return f"from the backup of {_local_time(fact.backed_up_ms)}"
        case facts.MachinesInvited():
            ends = f"until {_local_time(fact.expires_ms)}"
            return f"{fact.invitation} for {fact.machine or 'any machine'} ({fact.terms}), {ends}"
        case facts.AboutMembers():
            fields = msgspec.structs.asdict(fact).items()
            return ", ".join(f"{k} {value}" for k, value in fields if k != "digest")
        case facts.TimeZoneSet(zone):
            return zone
        case facts.ClockSet(by_ms):
            return f"by {by_ms / 1000:+.0f} s"
        case facts.ServerRebooted(gap_ms):
            return f"{gap_ms / 1000:.0f} s after the last fact"
        case facts.HalfLifeSet(seconds):
            return f"{seconds:g} s"
        case _:
            assert_never(fact)


def _workflow_details(fact: facts.WorkflowFact) -> str:
    match fact:
        case facts.WorkflowBegan(graph=graph):
            return f"{len(graph.names):,} nodes" if graph.names else ""  # a feed has no graph
        case facts.WorkflowHomed(machine=machine):
            return f"its files are read on {machine}" if machine else "its home is silent"
        case facts.NodeAdvanced(now=now):
            jobs = f" as {now.cluster}" * (now.phase == "queued")
            retry, why = f", retry {now.retry}" * bool(now.retry), f": {now.reason}"
            return f"{now.phase}{jobs}{retry}{why * bool(now.reason)}"
        case facts.WorkflowStopping(stop=stop):
            return stop.reason
        case facts.WorkflowEnded(exit_code=code, reason=reason):
            return f"exit {code}{f', {reason}' * bool(reason)}"
        case _:
            assert_never(fact)


def _attempt_details(fact: facts.AttemptFact) -> str:
    match fact:
        case facts.JobMatched():
            size = f"{fact.cpus} CPU{'s' * (fact.cpus != 1)} and {fact.memory_mb:,} MB"
            return f"slot {fact.slot}, attempt {fact.attempt}, with {size}"
        case facts.JobStarted():
            return ""
        case facts.JobPaused():
            delay = f", {fact.yield_us / 1000:.1f} ms after it was noticed" if fact.yield_us else ""
            return f"{_PAUSE_CAUSES[fact.cause]}{f' ({fact.reason})' if fact.reason else ''}{delay}"
        case facts.JobResumed():
            return "" if fact.paused_ms is None else f"after {duration(fact.paused_ms)}"
        case facts.JobNoted():
            return fact.text
        case facts.JobMemoryRaised():
            return f"to {fact.memory_mb:,} MB"
        case facts.JobPinned():
            return "; ".join(f"task {s.tasks} on CPUs {s.cpus}" for s in fact.seen[:_MOST_LISTED])
        case facts.JobOutputStored():
            return f"{fact.size:,} bytes"
        case facts.JobOutputDelivered():
            failure = [f"not written, since {fact.trouble}"] * bool(fact.trouble)
            return _first_few(failure + fact.notes, ". ", _MOST_NOTES)
        case facts.JobCheckpointed():
            return f"{fact.reason} ({fact.size:,} bytes)"
        case facts.JobRestored():
            put_back = fact.put_back and f". It put back {fact.put_back}"
            return f"from {fact.origin}, with {duration(fact.holds_ms)} of work{put_back}"
        case facts.JobPreempted():
            return f"{fact.reason} ({_usage(fact.usage)})"
        case facts.JobExited() | facts.JobCompleted():
            outcome = ending(None, fact.signal) if fact.signal else f"exit {fact.exit_code or 0}"
            stays = f", and stays: {fact.reason}" if isinstance(fact, facts.JobExited) else ""
            return f"{outcome} ({_usage(fact.usage)}){stays}"
    return fact.reason


def _jobs(cluster: int, procs: ids.Ranges) -> str:
    spans = [str(start) if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in procs]
    return f"{cluster}.{_first_few(spans, ',')}"


def _first_few(items: list[str], separator: str, most: int = _MOST_LISTED) -> str:
    return separator.join(items[:most] + ["..."] * (len(items) > most))


def _usage(usage: Usage) -> str:
    cpu_ms = usage.user_cpu_ms + usage.system_cpu_ms
    return f"{duration(usage.wall_ms)} running, {duration(cpu_ms)} of CPU"


def _local_time(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms // 1000)
