"""Puts the worker's state into words for the desktop's owner."""

from msgspec.structs import replace

from lull_events.model import ads, coarse
from lull_events.model.measures import Sample
from lull_formats import classad, clauses, policy
from lull_formats.classad import tree
from lull_workers.base.control_messages import JobRun, JobStatus, Status, Summary
from lull_workers.base.job_history import run_of, user_of
from lull_workers.core.attempt import Attempt, Now
from lull_workers.core.policy_check import first_second, goes_on, span
from lull_workers.core.worker_state import WorkerState

_FROZEN_BY = {
    "owner pause": "you paused this desktop",
    "fat drive": "a FAT drive is plugged in, which Windows cannot keep jobs from writing to",
    "allowed hours": "it is outside the hours that the administrator allows (ALLOWED_HOURS)",
    "owner hours": "it is outside the hours that you have chosen",
    "gpu": "the owner is using the GPU",
    "battery": "the machine is on battery",
    "program": "one of OWNER_PROGRAMS is running",
    "load": "other programs are using the CPU",
    "unseen": "no source can see whether you are here",
}
# By the attributes that a clause of START reads.
_AWAITED = {
    frozenset({"loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg", "state"}): (
        "other programs use less CPU"
    ),
    frozenset({"onbattery"}): "the machine is plugged in",
    frozenset({"ownerprogramrunning"}): "none of OWNER_PROGRAMS is running",
}


def status(state: WorkerState, now: Now, no_orders: str = "", is_coarse: bool = False) -> Status:
    """The status as far as the core knows it. The loop adds the pause, sources and weaknesses."""
    objection = f"it cannot receive orders: {no_orders}" if no_orders else why_no_jobs(state, now)
    idle_s = state.idle_ms(now) // 1000
    sample = coarse.load(state.sample) if is_coarse else state.sample
    return Status(
        machine=state.name,
        idle_s=coarse.idle_s(idle_s, now.wall_s) if is_coarse else idle_s,
        last_source=None if is_coarse else state.last_source,
        takes_jobs=objection is None,
        why=objection or "",
        cpus=state.cpus_lent(now),
        owner_load=round(sample.load - sample.jobs_load, 2),
        paused_until_s=None,
        jobs=[job_status(state, attempt, now, is_coarse) for attempt in state.attempts.values()],
        sources=[],
        weaknesses=[],
        unseen=state.sample.unseen,
        confined_to=state.confined_to,
        no_orders=no_orders,
        is_coarse=is_coarse,
    )


def summary(state: WorkerState, pool: str, now: Now) -> Summary:
    """The summary as far as the core knows it."""
    users: dict[bool, list[str]] = {True: [], False: []}
    for attempt in state.attempts.values():
        users[_is_frozen(attempt)].append(user_of(attempt.assignment))
    closed = policy.closed_by(state.machine(1, None, now), now.wall_s)
    return Summary(
        state.name,
        pool,
        running=tuple(sorted(users[False])),
        frozen=tuple(sorted(users[True])),
        is_outside_hours=closed in ("allowed hours", "owner hours"),
    )


def _is_frozen(attempt: Attempt) -> bool:
    return attempt.why_frozen is not None and not (attempt.stop and attempt.stop.thaw)


def run_so_far(attempt: Attempt, now: Now) -> JobRun:
    """The attempt's entry in the history. An adopted job may know only the pool's start time."""
    known_since_s = now.wall_s_at(attempt.timers.began_ms)
    matched_s = policy.amount("jobcurrentstartdate", attempt.ad, None, now.wall_s)
    return run_of(attempt.assignment, min(matched_s or known_since_s, known_since_s))


def coarse_run(run: JobRun) -> JobRun:
    """Rounds a run's end for other users, since a job may have left because the owner came."""
    ended_s = max(coarse.moment_s(run.ended_s or 0), run.began_s)
    return replace(run, ended_s=ended_s, usage=replace(run.usage, wall_ms=0, energy=None))


def job_status(
    state: WorkerState, attempt: Attempt, now: Now, is_coarse: bool = False
) -> JobStatus:
    if attempt.stop:
        why = f"it is being ended: {attempt.stop.reason}"
    elif attempt.why_frozen and is_coarse:  # the time to resume would reveal the last input
        why = "it gives way to the owner"
    elif attempt.why_frozen == "policy":
        machine = state.machine(attempt.assignment.slot, attempt, now)
        why = policy.why_frozen(machine, attempt.ad, now.wall_s) or "the policy froze it"
        why += _outlook(state, attempt, now)
    elif attempt.why_frozen:
        why = _FROZEN_BY.get(attempt.why_frozen, f"there was input on {attempt.why_frozen}")
        why += _outlook(state, attempt, now)
    else:
        why = "the policy sees no reason to pause it"
    return JobStatus(run_so_far(attempt, now), _is_frozen(attempt), why)


def _outlook(state: WorkerState, attempt: Attempt, now: Now) -> str:
    """When the policy will let the job go on, if nothing but the time changes."""

    def thaws(after_s: int) -> bool:
        then = Now(now.wall_s + after_s, now.steady_ms + after_s * 1000)
        machine = state.machine(attempt.assignment.slot, attempt, then)
        return goes_on(machine, attempt.ad, then.wall_s)

    if state.sample.unseen or policy.closed_by(state.machine(1, None, now), now.wall_s):
        return ""
    wait_s = first_second(thaws)
    return "" if wait_s is None else f"; with no more input it goes on in {span(wait_s)}"


def why_no_jobs(state: WorkerState, now: Now) -> str | None:
    machine = state.machine(1, None, now)
    if closed := policy.closed_by(machine, now.wall_s):
        return _FROZEN_BY[closed] + f" ({state.sample.fat_drives})" * (closed == "fat drive")
    if policy.barred_by(machine, now.wall_s) == "low memory":
        return "memory is low"
    if not policy.kept_for_owner(machine, now.wall_s):
        return None
    if state.sample.unseen:
        return f"the owner counts as present: {state.sample.unseen}"
    if classad.lookup("start", machine, None, now.wall_s) != 0:
        return policy.why_kept(machine, now.wall_s)
    unmet = (
        _awaited(clause, machine, now)
        for clause in clauses.split(machine["start"].tree)
        if classad.evaluate(classad.compile_tree(clause), machine, None, now.wall_s) == 0
    )
    return f"it waits until {' and '.join(dict.fromkeys(unmet))}"


def _awaited(clause: tree.Node, machine: classad.Ad, now: Now) -> str:
    """What a common clause waits for, in plain words, if an idle machine would meet it."""
    expr = classad.compile_tree(clause)

    def holds_after(idle_s: int) -> bool:
        quiet = ads.with_values(machine, ads.dynamic_values(idle_s, Sample(), now.wall_s))
        return classad.is_true(classad.evaluate(expr, quiet, None, now.wall_s))

    names, idle_s = classad.names_in(expr), first_second(holds_after)
    if idle_s and names <= policy.PRESENCE:
        return f"there has been no input for {span(idle_s)}"
    usual = (words for about, words in _AWAITED.items() if idle_s == 0 and names <= about)
    return next(usual, classad.unparse(clause))
