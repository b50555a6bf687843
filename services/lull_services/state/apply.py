"""How each fact changes the pool's state.

This never refuses, and reads no clock and no settings, so an old log always replays the same.
The scheduler and every projection run it.
"""

from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from lull_events.model import facts, ids
from lull_events.model.facts import Logged
from lull_events.model.measures import Usage
from lull_events.model.records import (
    Ahead,
    Alike,
    Asleep,
    Attempt,
    ClusterRecord,
    Drain,
    JobRecord,
    JobStats,
    MachineRecord,
    PoolState,
    SetAside,
    StoredOutput,
    each_of,
)
from lull_formats.transfer import plans
from lull_services.state import accounts, checkpoints, clock_shift, job_stats, members, workflows


class Change(NamedTuple):
    before: JobRecord
    after: JobRecord


class Step(NamedTuple):
    """A fact and what it did."""

    logged: Logged
    cluster: ClusterRecord | None = None  # of the jobs that it is about
    # Of neighbours that are alike and have never been matched, this may have only the first.
    changes: tuple[Change, ...] = ()
    counts: tuple[int, ...] = ()  # the jobs that each change stands for; empty if always one

    @property
    def job_count(self) -> int:
        return sum(self.counts) or len(self.changes)

    def counted(self) -> Iterator[tuple[Change, int]]:
        return zip(self.changes, self.counts or repeat(1), strict=False)

    def each_change(self) -> Iterator[Change]:
        """A change for every single job, of which there may be a million."""
        if not self.counts:
            return iter(self.changes)
        return chain.from_iterable(
            map(Change, each_of(before, count), each_of(after, count))
            for (before, after), count in self.counted()
        )


_ENDS_A_PAUSE = (facts.JobResumed, facts.JobPreempted, facts.JobExited, facts.JobCompleted)


def apply(state: PoolState, logged: Logged) -> Step:
    state.position = logged.position
    fact, at_ms = logged.fact, logged.at_ms
    match fact:
        case facts.AboutAttempt():  # first, since nearly all facts are about an attempt
            return _about_attempt(state, logged, fact)
        case facts.ClusterReserved(cluster, owner):
            state.last_cluster = cluster
            state.reserved[cluster] = owner
            return Step(logged)
        case facts.JobsSubmitted(cluster, owner, ads, group):
            state.last_cluster = max(state.last_cluster, cluster)
            state.reserved.pop(cluster, None)
            state.clusters[cluster] = ClusterRecord(
                cluster, owner, at_ms, ads, group, fact.for_others
            )
            state.procs[cluster] = [(0, ads.count)]
            return Step(logged, state.clusters[cluster])
        case facts.JobsEdited(cluster, procs, attributes):
            record = state.clusters[cluster]
            state.clusters[cluster] = replace(record, ads=record.ads.edited(procs, attributes))
            return Step(logged, state.clusters[cluster])
        case facts.JobsDeferred(cluster):
            state.awaited[cluster] = fact.after
            return Step(logged, state.clusters[cluster])
        case facts.JobsUnblocked(cluster):
            del state.awaited[cluster]
            return Step(logged, state.clusters[cluster])
        case facts.JobsQueuedAhead(cluster, procs, machine, attempt, cpus, memory_mb, disk_kb):
            ahead = Ahead(logged.position, machine, attempt, cpus, memory_mb, disk_kb)
            state.ahead.update((ids.job_id(cluster, proc), ahead) for proc in ids.members(procs))
            return Step(logged)
        case facts.JobsReturned(cluster, procs):
            for proc in ids.members(procs):
                del state.ahead[ids.job_id(cluster, proc)]
            return Step(logged)
        case facts.AboutWorkflow(cluster):
            (job,) = state.jobs_of(cluster)
            if not isinstance(fact, facts.WorkflowEnded):  # only that one changes the job's fate
                _keep(state, workflows.apply(state, fact, job))
                return Step(logged, state.clusters[cluster])
            change = Change(job, workflows.apply(state, fact, _stamped(job, logged)))
            return _changed(state, Step(logged, state.clusters[cluster], (change,)))
        case facts.ShareSet() | facts.HalfLifeSet():
            accounts.apply(state, fact, at_ms)
            return Step(logged)
        case facts.PoolRestored():
            state.last_cluster, state.last_attempt = fact.last_cluster, fact.last_attempt
            state.reserved.clear()
            return Step(logged)
        case facts.AboutMembers():
            members.apply(state.members, fact)
            return Step(logged)
        case facts.TimeZoneSet(zone):
            state.time_zone = zone
            return Step(logged)
        case facts.ClockSet(by_ms):
            clock_shift.move(state, by_ms, at_ms)
            return Step(logged)
        case facts.ServerRebooted(gap_ms):
            state.reboot = (at_ms, gap_ms)
            return Step(logged)
        case facts.PinningVerified() | facts.ChoresBilled():
            return Step(logged)
        case facts.AboutMachine():
            state.machines[fact.machine] = _machine(state.machines.get(fact.machine), fact, at_ms)
            return Step(logged)
        case facts.AboutJobs():
            return _about_jobs(state, logged, fact)
        case _:
            assert_never(fact)


def records_for(count: int, alike_from: int) -> int:
    """How many records so many alike neighbours get."""
    return 1 if 0 < alike_from <= count else count


def _about_jobs(state: PoolState, logged: Logged, fact: facts.JobsFact) -> Step:
    with_fate, changes, counts = _fate_of(fact, logged.at_ms), [], []
    for first, count in state.groups_of(fact.cluster, fact.procs):
        records = records_for(count, logged.alike_from)
        for job in each_of(first, records):
            changes.append(Change(job, with_fate(_stamped(job, logged))))
            counts.append(count // records)
    shared = tuple(counts) if sum(counts) > len(counts) else ()
    return _changed(state, Step(logged, state.clusters[fact.cluster], tuple(changes), shared))


def _about_attempt(state: PoolState, logged: Logged, fact: facts.AttemptFact) -> Step:
    cluster, proc = ids.split_id(fact.job)
    record = state.clusters[cluster]
    before = state.job(cluster, proc) or JobRecord(fact.job, record.submitted_ms)
    after = _after(state, _stamped(before, logged), fact)
    if before.undelivered and _runs_in_place(state, fact):
        # The new attempt writes its streams in place, and the old files must not overwrite them.
        after = replace(after, undelivered=None)
    if (stats := job_stats.after_attempt_fact(before, after, fact)) is not after.stats:
        after = replace(after, stats=stats)
    return _changed(state, Step(logged, record, (Change(before, after),)))


def _changed(state: PoolState, step: Step) -> Step:
    logged, cluster, changes, _ = step
    assert cluster
    for before, after in changes:
        if before.attempt is not after.attempt:
            accounts.charge(state, cluster, before, after)
    _store(state, cluster.id, step)
    workflows.note_failures(state, logged.fact, cluster, changes)
    return step


def _runs_in_place(state: PoolState, fact: facts.AttemptFact) -> bool:
    cluster, proc = ids.split_id(fact.job)
    ads = state.clusters[cluster].ads
    if not isinstance(fact, facts.JobMatched) or ads.cell(plans.REASON, proc):
        return False
    home = ads.cell("FileSystemDomain", proc)
    return home == state.machines[fact.machine].ad.get("FileSystemDomain")


def _runs_by_transfer(state: PoolState, job: JobRecord, machine: str) -> bool:
    cluster, proc = state.cluster_of(job), job.proc
    if not cluster.ads.cell(plans.STAGED, proc):
        return False
    return (
        cluster.string("ShouldTransferFiles", proc) == "YES"
        or cluster.ads.cell("FileSystemDomain", proc)
        != state.machines[machine].ad.get("FileSystemDomain")
        or any(not one.in_place for one in job.checkpoints[:1])
    )


def _delivered(job: JobRecord, fact: facts.JobOutputDelivered) -> JobRecord:
    job = replace(job, displaced=fact.displaced or job.displaced)
    if not (job.undelivered and job.undelivered.attempt.number == fact.attempt):
        return job  # a later attempt's files have taken the place of these
    if fact.trouble:
        return replace(job, undelivered=replace(job.undelivered, trouble=fact.trouble))
    runs_again = bool(job.attempt and job.attempt.started)
    return replace(job, undelivered=None, output_is_away=job.output_is_away and runs_again)


def _store(state: PoolState, cluster: int, step: Step) -> None:
    left: ids.Ranges = []
    alike: list[Alike] = []
    for (_, job), count in step.counted():
        if job.has_left:
            ids.append(left, proc := job.proc, proc + count)
            if job.id in state.jobs:
                ids.discard(state.recorded[cluster], proc)
                del state.jobs[job.id]
        elif count > 1:
            alike.append((job.proc, job.proc + count, job))
        else:
            _keep(state, job)
    if alike:
        state.alike[cluster] = _laid_over(state.alike.get(cluster, []), alike)
    if not left:
        return
    queued = state.procs[cluster]
    ids.take_out(queued, left)
    if not queued:
        del state.procs[cluster], state.clusters[cluster]
        state.alike.pop(cluster, None)
        state.recorded.pop(cluster, None)


def _keep(state: PoolState, job: JobRecord) -> None:
    if job.id not in state.jobs:
        cluster, proc = ids.split_id(job.id)
        ids.add(state.recorded.setdefault(cluster, []), proc)
    state.jobs[job.id] = job


def _laid_over(old: list[Alike], new: list[Alike]) -> list[Alike]:
    """A new list, since a projection may still be writing the old one."""
    covered = ids.ranges_from((first, stop - first) for first, stop, _ in new)
    kept = (
        (*piece, job) for first, stop, job in old for piece in ids.without([(first, stop)], covered)
    )
    return sorted([*kept, *new], key=lambda one: one[0])


def _machine(known: MachineRecord | None, fact: facts.MachineFact, at_ms: int) -> MachineRecord:
    machine = replace(known or MachineRecord(fact.machine, {}, at_ms), changed_ms=at_ms)
    if known and known.is_shared and isinstance(fact, facts.MachineIdle | facts.MachineBusy):
        machine = known  # keep changed_ms, which would show members when the owner came or left
    match fact:
        case facts.MachineAdvertised():
            return replace(
                machine, ad=fact.ad, online=True, silent=False, asleep=None, forgotten=False
            )
        case facts.MachineGone(forgotten=True):
            return MachineRecord(fact.machine, machine.ad, at_ms, online=False, forgotten=True)
        case facts.MachineIdle():
            return replace(machine, away_since_ms=fact.since_ms)
        case facts.MachineBusy():
            return replace(machine, away_since_ms=None)
        case facts.MachineGone():
            return replace(machine, online=False, silent=fact.silent, asleep=None)
        case facts.MachineAsleep():
            asleep = Asleep(fact.state, fact.disk_kb, fact.utc_offset_s)
            return replace(machine, online=False, asleep=asleep)
        case facts.MachineWaking():
            return replace(
                machine, asleep=machine.asleep and replace(machine.asleep, is_waking=True)
            )
        case facts.MachineWakeFailed():
            failed = machine.asleep and replace(
                machine.asleep, is_waking=False, trouble=fact.reason
            )
            return replace(machine, asleep=failed)
        case facts.MachineWakeable():
            return replace(machine, asleep=machine.asleep and replace(machine.asleep, trouble=""))
        case facts.MachineSetAside():
            return replace(machine, set_aside=SetAside(fact.reason, fact.retry_s))
        case facts.MachineRestored():
            return replace(machine, set_aside=None)
        case facts.MachineDraining():
            return replace(machine, drain=Drain(fact.reason, fact.deadline_ms, fact.resume))
        case facts.MachineUndrained():
            return replace(machine, drain=None)
        case _:
            assert_never(fact)


def _stamped(job: JobRecord, logged: Logged) -> JobRecord:
    changed_ms = job.changed_ms if job.is_over else logged.at_ms  # keep the time of completion
    return replace(job, changed_ms=changed_ms, position=logged.position)


def _fate_of(fact: facts.JobsFact, at_ms: int) -> Callable[[JobRecord], JobRecord]:
    """What the fact does to each job. It is worked out once, since there may be a million."""
    if isinstance(fact, facts.JobsCleared):
        return lambda job: replace(job, lingers=False, undelivered=None)
    known: dict[object, JobStats] = {}  # jobs with the same past share their statistics

    def stats(job: JobRecord) -> JobStats:
        if (key := (id(job.stats), job.status, job.hold_code, job.reason)) not in known:
            known[key] = job_stats.after_new_fate(job, fact, at_ms)
        return known[key]

    if isinstance(fact, facts.JobsSkipped):
        code, signal = fact.exit_code, fact.signal
        return lambda job: replace(
            job, fate="completed", exit_code=code, signal=signal, stats=stats(job)
        )
    if isinstance(fact, facts.JobsReleased):
        return lambda job: replace(
            job, fate="queued", reason=None, hold_code=None, failed_on=(), stats=stats(job)
        )
    hold_code = (fact.code, fact.subcode) if isinstance(fact, facts.JobsHeld) else None
    return lambda job: replace(
        job,
        fate="held" if hold_code else "removed",
        holds=job.holds + bool(hold_code),
        reason=fact.reason,
        hold_code=hold_code,
        attempt=job.attempt and replace(job.attempt, stop_reason=fact.reason),
        stats=stats(job),
    )


def _after(state: PoolState, job: JobRecord, fact: facts.AttemptFact) -> JobRecord:
    at_ms = job.changed_ms
    if isinstance(fact, facts.JobMatched):
        place = (fact.machine, fact.slot, fact.cpus, fact.memory_mb)
        matched = Attempt(
            fact.attempt,
            *place,
            at_ms,
            disk_kb=fact.disk_kb,
            gpus=fact.gpus,
            pinned=fact.pinned,
            resources=fact.resources,
            ports=fact.ports,
            limits=fact.limits,
        )
        state.ahead.pop(job.id, None)
        return replace(job, attempt=matched, attempts=fact.attempt)
    if isinstance(fact, facts.CheckpointFact):
        return checkpoints.apply(job, fact, state.machines[fact.machine])
    if isinstance(fact, facts.JobOutputDelivered):
        return _delivered(job, fact)
    attempt = job.attempt
    assert attempt, "the scheduler records nothing about an attempt that is not live"
    happened_ms = at_ms - fact.late_ms
    if attempt.paused_since_ms is not None and isinstance(fact, _ENDS_A_PAUSE):
        measured_ms = fact.paused_ms if isinstance(fact, facts.JobResumed) else None
        length_ms = happened_ms - attempt.paused_since_ms if measured_ms is None else measured_ms
        job = replace(job, frozen_ms=job.frozen_ms + max(length_ms, 0))
    match fact:
        case facts.JobStarted():
            return replace(
                job,
                attempt=replace(attempt, started=True, started_ms=at_ms),
                starts=job.starts + 1,
                output_is_away=_runs_by_transfer(state, job, fact.machine),
                first_started_ms=job.first_started_ms or at_ms,
            )
        case facts.JobPaused():
            why = fact.reason if fact.cause == "policy" else fact.cause
            paused = replace(
                attempt,
                paused=True,
                pauses=fact.pause,
                pause_reason=why,
                paused_since_ms=happened_ms,
            )
            return replace(job, attempt=paused, pauses=job.pauses + 1)
        case facts.JobResumed():
            thawed = replace(attempt, paused=False, pause_reason=None, paused_since_ms=None)
            return replace(job, attempt=thawed)
        case facts.JobPinned():
            return replace(job, attempt=replace(attempt, pinning_reports=fact.report))
        case facts.JobMemoryRaised():
            return replace(job, attempt=replace(attempt, memory_mb=fact.memory_mb))
        case facts.JobNoted():
            return job
        case facts.JobVacating():
            return replace(job, attempt=replace(attempt, stop_reason=fact.reason))
        case facts.JobOutputStored():
            output = StoredOutput(fact.digest, fact.size, fact.saves, attempt)
            return replace(job, undelivered=output, saved=output if fact.saves else job.saved)
        case facts.JobStartFailed():
            return replace(job, failed_on=(*job.failed_on, fact.machine))
        case facts.JobNotStarted():
            return replace(job, attempt=None)
        case facts.JobPreempted():
            ended = _ended(job, attempt, fact.usage, at_ms)
            return replace(ended, ran_on=False) if fact.at_checkpoint else ended
        case facts.JobExited():
            ended = replace(_exited(job, attempt, fact.usage, at_ms), saved=None)
            return replace(ended, exits=job.exits + 1, last_exit=(fact.exit_code, fact.signal))
        case facts.JobCompleted():
            ended = _exited(job, attempt, fact.usage, at_ms)
            ended = replace(ended, exit_code=fact.exit_code, signal=fact.signal)
            return replace(ended, fate="completed", lingers=fact.lingers)
        case _:
            assert_never(fact)


def _exited(job: JobRecord, attempt: Attempt, usage: Usage, at_ms: int) -> JobRecord:
    ended = _ended(job, attempt, usage, at_ms)
    kept_ms = attempt.restored_ms + ended.occupied_ms - job.occupied_ms
    return replace(ended, committed_ms=job.committed_ms + kept_ms, checkpoints=())


def _ended(job: JobRecord, attempt: Attempt, usage: Usage, at_ms: int) -> JobRecord:
    if job.undelivered and job.undelivered.attempt.number == attempt.number:
        job = replace(job, undelivered=replace(job.undelivered, usage=usage))
    return replace(
        job,
        attempt=None,
        last_place=(attempt.machine, attempt.slot),
        last_matched_ms=attempt.matched_ms,
        occupied_ms=job.occupied_ms + max(at_ms - attempt.matched_ms, 0),
        usage=job.usage + usage,
    )
