"""Finds the machines that fail every job, sets them aside, and tries them again.

Failures alone prove nothing, since the jobs may be broken. So a machine is judged by how the same
jobs do on the others. The counts are not in the log, so a restarted scheduler begins afresh.

Until there is a verdict, a job that fails to start is tried on another machine. That retry is
recorded as a fact.
"""

from collections import OrderedDict
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple, TypeVar

from lull_events.model import facts, ids, outcomes, requests
from lull_events.model.facts import Fact
from lull_events.model.measures import Usage
from lull_events.model.reason_codes import Code
from lull_events.model.records import Attempt, ClusterRecord, JobRecord, PoolState
from lull_formats.slotless import FIRST_LOCAL_SLOT
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part

STREAK = 5  # the fewest different jobs that must fail in a row
FIRST_RETRY_S, LAST_RETRY_S = 60, 3600
_CHANCE = 0.001  # the streak must be less likely than this by the jobs' own rate of failure
_QUICK_MS = 5000  # a machine that fails this fast gets no jobs until there is a verdict
_LONGEST_SLOWDOWN_S = 600
_TRIAL_MS = 10_000
_LONGEST_STREAK = 50
_REMEMBERED = 2000
_CANNOT_RUN = (126, 127)  # what a shell exits with if a program is missing, or not executable
_SAME_EVERYWHERE = (
    Code.TransferOutputError,  # it has run
    Code.PreScriptFailed,
    Code.PostScriptFailed,
    Code.MaxTransferInputSizeExceeded,
    Code.MaxTransferOutputSizeExceeded,
)
_STARTING_MS = 10_000  # such an exit after this long is the job's own

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Comparable jobs: a cluster, or one user's single jobs with the same program, as workflows submit.
Family = int | tuple[str, str | None]


class _Failure(NamedTuple):
    family: Family
    wall_ms: int
    how: str
    held_as: int | None  # the attempt, if it never started and so was held


class _Tally(NamedTuple):
    successes: int = 0
    failures: int = 0


class _Verdict(NamedTuple):
    finding: Literal["at fault", "too early", "unproven"]
    evidence: Container[Family] = ()  # the families that succeed elsewhere


_UNPROVEN = _Verdict("unproven")


def _family(cluster: ClusterRecord) -> Family:
    return cluster.id if cluster.ads.count > 1 else (cluster.owner, cluster.ads.cell("Cmd", 0))


def _how_it_failed(cluster: ClusterRecord, job: JobRecord, outcome: requests.Outcome) -> str | None:
    match outcome:
        case requests.Unstartable(reason):
            return reason
        case requests.Exited(code, signal) if code or signal:  # no broken machine gives exit 0
            if not outcomes.is_success(cluster, job.id, code, signal):
                return f"signal {signal}" if signal else f"exit {code}"
    return None


def _machines_to_try(outcome: requests.Outcome, usage: Usage) -> int:
    """On how many machines a job may end in this way before that is its result."""
    match outcome:
        case requests.Unstartable(code=code) if code not in _SAME_EVERYWHERE:
            return STREAK if code == Code.IwdError else 2  # few machines may have its folder
        case requests.Exited(code) if code in _CANNOT_RUN and usage.wall_ms < _STARTING_MS:
            return 2
    return 1


class MachineHealth(Part):
    def __init__(self, state: PoolState, matchmaker: Matchmaker) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._streaks: dict[str, dict[str, _Failure]] = {}  # since the machine's last success
        self._tallies: OrderedDict[Family, dict[str, _Tally]] = OrderedDict()
        self._excused: OrderedDict[str, str] = OrderedDict()  # by job: the machine to blame
        self._undecided: set[str] = set()
        # The ticks until a set-aside machine gets a trial job. After a restart it gets one at once.
        self._trial_in = {name: 0 for name, machine in state.machines.items() if machine.set_aside}
        for name in self._trial_in:
            matchmaker.limit_jobs(name, 1)

    def review(
        self, job: JobRecord, attempt: Attempt, outcome: requests.Outcome, usage: Usage, now_ms: int
    ) -> tuple[list[Fact], requests.Outcome]:
        """Returns the facts that an attempt's end implies for its machine, and its outcome.

        If the machine may be to blame, the outcome becomes a stop, so that the job runs again.
        """
        cluster, name = self._state.cluster_of(job), attempt.machine
        if attempt.stop_reason or not isinstance(outcome, requests.Exited | requests.Unstartable):
            return [], outcome
        if attempt.slot >= FIRST_LOCAL_SLOT:  # it has no other machine to be compared with
            return [], outcome
        how = _how_it_failed(cluster, job, outcome)
        self._count(_family(cluster), name, failed=how is not None)
        self._matchmaker.avoided.by_cluster.pop(cluster.id, None)
        blamed = self._excused.pop(job.id, None)
        if how is None:
            return self._restore(name, f"job {job.id} succeeded there"), outcome
        if blamed:  # a job is excused only once, so that a broken one gets its result
            too = f"job {job.id} failed on {name} too"
            return ([] if blamed == name else self._restore(blamed, too)), outcome
        held_as = attempt.number if isinstance(outcome, requests.Unstartable) else None
        streak = self._streaks.setdefault(name, {})
        streak[job.id] = _Failure(_family(cluster), usage.wall_ms, how[:300], held_as)
        if len(streak) > _LONGEST_STREAK:
            del streak[next(iter(streak))]
        decided = list(self._judge(name, now_ms))
        tried = {*job.failed_on, name}
        has_a_try_left = len(job.failed_on) + 1 < _machines_to_try(outcome, usage)
        retry = facts.JobStartFailed(job.id, attempt.number, name, how[:300])
        if not (decided or self._state.machines[name].set_aside):
            self._slow_down(cluster, job, name, now_ms)
            if has_a_try_left and self._has_another_machine(job, tried, now_ms):
                return [retry], requests.Stopped(f"it failed to start on {name} ({how[:300]})")
            return [], outcome
        _remember(self._excused, job.id, name)
        decided += [retry] * has_a_try_left
        return decided, requests.Stopped(f"it failed on {name}, which is set aside ({how[:300]})")

    def _has_another_machine(self, job: JobRecord, tried: set[str], now_ms: int) -> bool:
        job_class = JobClass.of(self._state.cluster_of(job), job)
        return self._matchmaker.could_run_elsewhere(job_class, tried, now_ms)

    def _slow_down(self, cluster: ClusterRecord, job: JobRecord, name: str, now_ms: int) -> None:
        """Slows down a cluster that has only failed, and only on this machine.

        In a full pool the one free machine may be the broken one, with nothing to compare it to.
        """
        tallies = self._tallies[_family(cluster)]
        successes, failures = tallies[name]
        is_quick = self._streaks[name][job.id].wall_ms < _QUICK_MS
        if not (len(tallies) == 1 and successes == 0 and failures >= STREAK and is_quick):
            return
        if self._has_another_machine(job, {name}, now_ms):
            ticks = min(2 ** min(failures - STREAK + 1, 20), _LONGEST_SLOWDOWN_S)
            self._matchmaker.avoided.by_cluster[cluster.id] = {name: ticks}

    def tick(self, now: Now) -> list[Fact]:
        """Judges every machine against the same state, before any verdict is recorded."""
        return list(self._review_machines(now.wall_ms))

    def _review_machines(self, now_ms: int) -> Iterator[Fact]:
        for name in sorted(self._undecided):
            yield from self._judge(name, now_ms)
        for name, ticks in list(self._trial_in.items()):
            self._trial_in[name] = max(ticks - 1, 0)
            if ticks == 1:
                self._matchmaker.limit_jobs(name, 1)
            lasts_ms = max(self._outlasting_ms(name), _TRIAL_MS)
            for job in self._matchmaker.jobs_on(name) if ticks == 0 else ():
                if job.attempt and _has_run(job.attempt, lasts_ms, now_ms):
                    yield from self._restore(name, f"job {job.id} is running well there")

    def _count(self, family: Family, machine: str, failed: bool) -> None:
        tallies = self._tallies.pop(family, {})
        successes, failures = tallies.get(machine, _Tally())
        tallies[machine] = _Tally(successes + (not failed), failures + failed)
        _remember(self._tallies, family, tallies)

    def _restore(self, name: str, reason: str) -> list[Fact]:
        self._streaks.pop(name, None)
        self._undecided.discard(name)
        self._matchmaker.limit_jobs(name, None)
        was_aside = self._trial_in.pop(name, None) is not None
        return [facts.MachineRestored(name, reason)] if was_aside else []

    def _judge(self, name: str, now_ms: int) -> Iterator[Fact]:
        streak, aside = self._streaks[name], self._state.machines[name].set_aside
        last = next(reversed(streak.values())).how
        if aside:
            if self._trial_in[name] == 0:
                reason = f"it was tried again, and the job failed: {last}"
                yield self._set_aside(name, reason, min(2 * aside.retry_s, LAST_RETRY_S))
            return
        verdict, evidence = self._verdict(name, now_ms) if len(streak) >= STREAK else _UNPROVEN
        (self._undecided.add if verdict == "too early" else self._undecided.discard)(name)
        self._matchmaker.limit_jobs(name, 0 if verdict == "too early" else None)
        if verdict == "at fault":
            failures = [failure for failure in streak.values() if failure.family in evidence]
            failed = f"{len(failures)} jobs in a row failed there, but not elsewhere"
            reason = f"{failed}. Last: {failures[-1].how}"
            yield self._set_aside(name, reason, FIRST_RETRY_S)
            yield from self._release_held(name)

    def _set_aside(self, name: str, reason: str, retry_s: int) -> Fact:
        self._trial_in[name] = retry_s
        self._matchmaker.limit_jobs(name, 0)
        return facts.MachineSetAside(name, reason, retry_s)

    def _release_held(self, name: str) -> Iterator[Fact]:
        for job_id, failure in self._streaks[name].items():
            job = self._state.jobs.get(job_id)
            if job and job.fate == "held" and job.attempts == failure.held_as:
                cluster, proc = ids.split_id(job_id)
                _remember(self._excused, job_id, name)
                yield facts.JobsReleased(cluster, [(proc, proc + 1)], f"{name} is set aside")

    def _outlasting_ms(self, name: str) -> int:
        """How long a job must run to have clearly outlasted the machine's failed ones."""
        failures = self._streaks.get(name, {}).values()
        return 1000 + 2 * max((failure.wall_ms for failure in failures), default=0)

    def _verdict(self, name: str, now_ms: int) -> _Verdict:
        """Weighs the machine's streak of failures against the same families' results elsewhere."""
        streak = self._streaks[name].values()
        lasts_ms = self._outlasting_ms(name)
        chance, evidence, awaited = 1.0, set(), set()
        for family in {failure.family for failure in streak}:
            tallies = {m: t for m, t in self._tallies.get(family, {}).items() if m != name}
            running = [attempt for attempt in self._running(family) if attempt.machine != name]
            lasting = [attempt for attempt in running if _has_run(attempt, lasts_ms, now_ms)]
            failing = {
                machine
                for machine, tally in tallies.items()
                if not tally.successes or len(self._streaks.get(machine, ())) > 1
            }
            working = ({*tallies} | {attempt.machine for attempt in lasting}) - failing
            if len(working) > len(failing):
                counted = [tallies[machine] for machine in working & tallies.keys()]
                tried = sum(map(sum, counted)) + len(lasting)
                rate = (sum(tally.failures for tally in counted) + 0.5) / (tried + 1)
                # The more jobs there are, the more chances for a streak.
                if (own := tried * rate ** sum(f.family == family for f in streak)) < 1:
                    chance *= own
                    evidence.add(family)
            if any(attempt.machine not in tallies.keys() | working for attempt in running):
                awaited.add(family)
        if chance <= _CHANCE and sum(failure.family in evidence for failure in streak) >= STREAK:
            return _Verdict("at fault", evidence)
        is_quick = all(failure.wall_ms < _QUICK_MS for failure in streak)
        may_count = sum(failure.family in evidence | awaited for failure in streak) >= STREAK
        return _Verdict("too early") if awaited and is_quick and may_count else _UNPROVEN

    def _running(self, family: Family) -> Iterator[Attempt]:
        running = self._matchmaker.running
        clusters = [family] if isinstance(family, int) else running
        for cluster in clusters:
            if cluster in running and _family(self._state.clusters[cluster]) == family:
                attempts = (self._state.jobs[job].attempt for job in running[cluster])
                yield from (attempt for attempt in attempts if attempt and not attempt.pauses)


def _remember(memory: OrderedDict[_Key, _Value], key: _Key, value: _Value) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)


def _has_run(attempt: Attempt, at_least_ms: int, now_ms: int) -> bool:
    return attempt.started_ms is not None and now_ms - attempt.started_ms >= at_least_ms
