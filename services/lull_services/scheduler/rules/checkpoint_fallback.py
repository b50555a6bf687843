"""Decides when a job resumes from a checkpoint, and when it drops one.

A failed restore is tried on other machines, then with the older checkpoint, and then the job starts
afresh. A job waits for a machine that can restore it only as long as redoing the work would take.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from lull_events.model import facts, requests
from lull_events.model.checkpoints import Resume
from lull_events.model.facts import Fact
from lull_events.model.records import Attempt, JobRecord, PoolState
from lull_formats import policy
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.scheduler.rules.checks import Refusal
from lull_services.state.apply import Step

MACHINES_TRIED = 3


def resume_of(job: JobRecord) -> Resume | None:
    if not job.checkpoints:
        return None
    one = job.checkpoints[0]
    where = (one.attempt, one.number, one.digest, one.size)
    return Resume(*where, one.is_image, one.in_place, job.ran_on)


def started(job: JobRecord, attempt: Attempt, put_back: str = "") -> list[Fact]:
    about = (job.id, attempt.number, attempt.machine)
    if attempt.started:
        return []
    decided: list[Fact] = [facts.JobStarted(*about)]
    for newest in job.checkpoints[:1]:
        decided.append(facts.JobRestored(*about, newest.machine, newest.holds_ms, put_back))
    return decided


def reported(
    state: PoolState, attempt: Attempt, report: requests.Checkpointed | requests.CheckpointFailed
) -> list[Fact]:
    about = (report.job, attempt.number, attempt.machine, report.number)
    if report.number <= attempt.checkpoints or not attempt.started:
        return []
    if isinstance(report, requests.CheckpointFailed):
        return [facts.JobCheckpointFailed(*about, report.reason)]
    enrolled = state.members.machines.get(attempt.machine)
    if report.is_image and enrolled and enrolled.terms.guest:
        raise Refusal("forbidden", "other machines would run a guest's image with CRIU's rights.")
    stored = (*about, report.digest, report.size, report.usage, report.reason)
    return [facts.JobCheckpointed(*stored, report.is_image, report.in_place)]


def failed(job: JobRecord, attempt: Attempt, outcome: requests.Unrestorable) -> list[Fact]:
    about = (job.id, attempt.number, attempt.machine)
    if attempt.started or not job.checkpoints:
        raise Refusal("wrong_state", f"job {job.id} was not being restored.")
    decided: list[Fact] = [facts.JobRestoreFailed(*about, outcome.reason)]
    if outcome.is_lost:
        decided.append(_dropped(job, outcome.reason))
    elif len(job.checkpoints[0].failed_on) + 1 >= MACHINES_TRIED:
        decided.append(_dropped(job, f"it failed on {MACHINES_TRIED} machines"))
    return [*decided, facts.JobNotStarted(*about, "it could not be restored")]


def _dropped(job: JobRecord, why: str) -> facts.JobCheckpointDropped:
    newest, *older = job.checkpoints
    instead = "goes back to the one before" if older else "starts from the beginning"
    reason = f"Its checkpoint was given up, since {why}. It {instead}"
    return facts.JobCheckpointDropped(job.id, newest.attempt, newest.machine, newest.number, reason)


class Fallbacks(Part):
    """Drops the checkpoints of jobs that have waited too long for a machine to restore them."""

    def __init__(self, state: PoolState, matchmaker: Matchmaker) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._waiting = {job.id: None for job in state.jobs.values() if _waits(job)}  # in turn
        self._is_due = False

    def follow(self, step: Step, now: Now) -> None:
        for before, after in step.changes:
            if _waits(after):
                self._waiting[after.id] = None
            elif before.checkpoints:
                self._waiting.pop(after.id, None)

    def tick(self, now: Now) -> list[Fact]:
        self._is_due = True
        return []

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> Iterator[Fact]:
        """Yields the checkpoints to drop, once a tick. Call it when nothing more can be matched."""
        if not self._is_due:
            return
        self._is_due = False
        for job_id in list(self._waiting):
            if time_is_up():
                return
            self._waiting[job_id] = self._waiting.pop(job_id)
            newest, *older = (job := self._state.jobs[job_id]).checkpoints
            at_stake_ms = newest.holds_ms - (older[0].holds_ms if older else 0)
            if now_ms - job.changed_ms > at_stake_ms and (why := self._why_not_wait(job, now_ms)):
                yield _dropped(job, why)

    def _why_not_wait(self, job: JobRecord, now_ms: int) -> str | None:
        cluster = self._state.cluster_of(job)
        restored = JobClass.of(cluster, job)
        afresh = JobClass.of(cluster, replace(job, checkpoints=()))
        known = [one for one in self._matchmaker.desktops.values() if one.record.is_in_pool]
        unfit = [desktop for desktop in known if not policy.can_restore(restored.ad, desktop.ad)]
        if len(unfit) == len(known) and self._matchmaker.could_run_elsewhere(afresh, set(), now_ms):
            return "no machine is left that could restore it"
        if not self._matchmaker.limits.allow(afresh.needs):
            return None
        for offer in (desktop.offer for desktop in unfit if desktop.offer):
            if (
                (match := offer.match_now(afresh))
                and offer.machine.name not in self._matchmaker.chooser.reserved
                and self._matchmaker.limits.allow_computed(match.limits)
                and self._matchmaker.shares(now_ms).allow(afresh, match.request.cpus)
            ):
                return "it had waited for longer than the work takes, and another machine is free"
        return None


def _waits(job: JobRecord) -> bool:
    return bool(job.checkpoints) and job.status == "idle"
