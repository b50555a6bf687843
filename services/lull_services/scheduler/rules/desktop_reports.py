"""The rules for what desktops report. A report that is repeated or late changes nothing."""

from collections.abc import Sequence
from typing import assert_never

from msgspec.structs import astuple, replace

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.members import PROTOCOL
from lull_events.model.records import Attempt, ClusterRecord, JobRecord, PoolState
from lull_formats.classad import quote
from lull_formats.table import Table
from lull_services.scheduler.rules import attempt_ends, checkpoint_fallback, pinning
from lull_services.scheduler.rules.checks import Refusal, check_attributes
from lull_services.scheduler.rules.machine_health import MachineHealth
from lull_services.scheduler.rules.membership import unknown_protocol
from lull_services.scheduler.rules.memory_requests import MemoryRequests

# A desktop says "idle for 90 s", which is a slightly different moment each time it arrives.
_SAME_MOMENT_MS = 2000
_SET_BY_THE_POOL = (
    *("machine", "isguest", "machinegroup", "refused"),
    *("draining", "drainreason", "draindeadline"),
)

MachineReport = requests.Advertise | requests.OwnerLeft | requests.OwnerArrived | requests.Leaving


def decide_machine(state: PoolState, name: str, report: MachineReport, now_ms: int) -> list[Fact]:
    machine = state.machines.get(name)
    if isinstance(report, requests.Advertise):
        check_attributes(Table(common=report.ad))
        known = _pool_attributes(state, name, report.ad)
        ad = {key: text for key, text in report.ad.items() if key.lower() not in _SET_BY_THE_POOL}
        ad |= known
        unchanged = machine and machine.online and machine.ad == ad
        return [] if unchanged else [facts.MachineAdvertised(name, ad)]
    if machine is None:
        raise Refusal("not_found", f"desktop {name} has not advertised itself yet.")
    match report:
        case requests.OwnerArrived():
            return [] if machine.away_since_ms is None else [facts.MachineBusy(name)]
        case requests.OwnerLeft():
            since_ms, known_ms = now_ms - int(report.idle_s * 1000), machine.away_since_ms
            unchanged = known_ms is not None and abs(since_ms - known_ms) < _SAME_MOMENT_MS
            return [] if unchanged else [facts.MachineIdle(name, since_ms)]
        case requests.Leaving():
            return [facts.MachineGone(name, "its worker was stopped")] if machine.online else []
        case _:
            assert_never(report)


def _pool_attributes(state: PoolState, name: str, ad: dict[str, str]) -> dict[str, str]:
    """The attributes that the pool sets, whatever a desktop says about itself."""
    known = {"Machine": quote(name)}
    if enrolled := state.members.machines.get(name):
        if enrolled.terms.submit_only:
            raise Refusal("forbidden", f"{name} has joined only to submit jobs.")
        known["IsGuest"] = "true" if enrolled.terms.guest else "false"
        known |= {"MachineGroup": quote(enrolled.terms.group)} if enrolled.terms.group else {}
    protocol = ad.get("LullProtocol", str(PROTOCOL))
    version = int(protocol) if protocol.isdecimal() and len(protocol) < 9 else "?"
    if complaint := unknown_protocol(version):
        known["Refused"] = quote(complaint)
    return known


def decide_attempt(
    state: PoolState,
    health: MachineHealth,
    memory: MemoryRequests,
    name: str,
    report: requests.AttemptUpdate,
    now_ms: int,
) -> list[Fact]:
    job = state.jobs.get(report.job)
    attempt = job and job.attempt
    if not (job and attempt and (attempt.number, attempt.machine) == (report.attempt, name)):
        raise Refusal(
            "not_found", f"attempt {report.attempt} of {report.job} is not live on {name}."
        )
    decided = _facts_of(state, health, memory, job, attempt, report, now_ms)
    if late_ms := min(report.late_ms, max(now_ms - attempt.matched_ms, 0)):
        return [replace(f, late_ms=late_ms) if isinstance(f, facts.Dated) else f for f in decided]
    return decided


def _facts_of(
    state: PoolState,
    health: MachineHealth,
    memory: MemoryRequests,
    job: JobRecord,
    attempt: Attempt,
    report: requests.AttemptUpdate,
    now_ms: int,
) -> list[Fact]:
    about = (job.id, attempt.number, attempt.machine)
    match report:
        case requests.Started():
            return checkpoint_fallback.started(job, attempt, report.put_back)
        case requests.Paused():
            if report.pause <= attempt.pauses:
                return []
            how = (report.pause, report.cause, report.processes, report.yield_us, report.reason)
            return [facts.JobPaused(job.id, attempt.number, attempt.machine, *how)]
        case requests.Resumed():
            is_current = attempt.paused and report.pause == attempt.pauses
            return [facts.JobResumed(*about, report.paused_ms)] if is_current else []
        case requests.Pinned():
            return pinning.reported(state.cluster_of(job), job, attempt, report)
        case requests.MemoryRaised(memory_mb=memory_mb):
            return [facts.JobMemoryRaised(*about, memory_mb)] * (memory_mb > attempt.memory_mb)
        case requests.Checkpointed() | requests.CheckpointFailed():
            return checkpoint_fallback.reported(state, attempt, report)
        case requests.CommandExited():
            return _exit_attributes(state.cluster_of(job), job, report)
        case requests.Ended():
            about_machines, outcome = health.review(
                job, attempt, report.outcome, report.usage, now_ms
            )
            sent = report.output
            stored = [facts.JobOutputStored(*about, *astuple(sent))] if sent else []
            end = attempt_ends.decide(
                state, memory, job, attempt, replace(report, outcome=outcome), now_ms
            )
            return [*about_machines, *stored, *end]
        case _:
            assert_never(report)


def _exit_attributes(
    cluster: ClusterRecord, job: JobRecord, report: requests.CommandExited
) -> list[Fact]:
    code, signal = astuple(report.exited)
    values = {"BySignal": "true" if signal else "false", "Code": code, "Signal": signal}
    texts = {
        f"{report.stage}Exit{part}": "undefined" if value is None else str(value)
        for part, value in values.items()
    }
    changed = {
        n: t for n, t in texts.items() if (cluster.ads.cell(n, job.proc) or "undefined") != t
    }
    return [facts.JobsEdited(cluster.id, [(job.proc, job.proc + 1)], changed)] if changed else []


def bill_chores(
    state: PoolState, name: str, report: requests.ChoresRan, unix_groups: Sequence[str], now_ms: int
) -> list[Fact]:
    """Bills the chores that a managed machine reports, even if the workflow has ended."""
    enrolled = state.members.machines.get(name)
    if not enrolled or enrolled.terms.guest:
        raise Refusal("forbidden", f"{name} is not a managed machine, so it cannot bill chores.")
    group = report.group or next(iter(unix_groups), "")
    started_ms = max(now_ms - report.usage.wall_ms, 0)
    workflow = (report.workflow, report.user, group, report.name)
    return [facts.ChoresBilled(*workflow, name, started_ms, report.usage)]


def decide_delivery(state: PoolState, sender: Principal, report: requests.Delivered) -> list[Fact]:
    job = state.jobs.get(report.job)
    waits = job and job.undelivered and job.undelivered.attempt.number == report.attempt
    # A later attempt may have overtaken the report, whose displaced files must still be named.
    is_overtaken = job and report.displaced and report.attempt < job.attempts
    if not (job and (waits or is_overtaken)):
        raise Refusal(
            "not_found", f"attempt {report.attempt} of {report.job} has no files waiting."
        )
    if sender.role == "desktop":
        enrolled = state.members.machines.get(sender.name)
        is_allowed = not (enrolled and enrolled.terms.guest)
    else:
        is_allowed = sender.name == state.cluster_of(job).owner
    if not is_allowed:
        raise Refusal("forbidden", f"the files of job {job.id} cannot be delivered by {sender}.")
    machine = job.undelivered.attempt.machine if job.undelivered else (job.last_place or ("",))[0]
    result = (report.trouble, report.notes, report.displaced)
    return [facts.JobOutputDelivered(job.id, report.attempt, machine, *result)]
