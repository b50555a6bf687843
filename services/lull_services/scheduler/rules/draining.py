"""Takes machines out of service, and back. A drain is in the log, so a restart keeps it."""

from collections.abc import Iterator

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.records import PoolState
from lull_formats import policy
from lull_formats.errors import did_you_mean
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal


def decide(
    state: PoolState,
    matchmaker: Matchmaker,
    sender: Principal,
    request: requests.DrainRequest,
    now_ms: int,
) -> list[Fact]:
    name, by = request.machine, f"(by user {sender.name})"
    if name not in state.machines or state.machines[name].forgotten:
        advice = did_you_mean(name, state.machines, "See 'lull status'.")
        raise Refusal("not_found", f"there is no machine '{name}'. {advice}")
    if isinstance(request, requests.Forget):
        return [facts.MachineGone(name, f"forgotten {by}", forgotten=True)]
    if isinstance(request, requests.CancelDrain):
        if not state.machines[name].drain:
            raise Refusal("wrong_state", f"{name} is not being drained.")
        return [facts.MachineUndrained(name, f"cancelled {by}")]
    if request.within_s is None:
        deadline_ms = max([now_ms, *_retirements_ms(state, matchmaker, name, now_ms)])
    else:
        deadline_ms = now_ms + request.within_s * 1000
    return [facts.MachineDraining(name, f"{request.reason} {by}", deadline_ms, request.resume)]


def _retirements_ms(
    state: PoolState, matchmaker: Matchmaker, name: str, now_ms: int
) -> Iterator[int]:
    """Yields the time at which each job's MaxJobRetirementTime ends."""
    machine = matchmaker.desktops[name].offer_at(now_ms).ad
    for job in matchmaker.jobs_on(name):
        ad = JobClass.of(state.cluster_of(job), job).ad
        promised_s = policy.amount("maxjobretirementtime", machine, ad, now_ms // 1000) or 0
        if job.attempt:
            yield job.attempt.matched_ms + min(promised_s, requests.LONGEST_DRAIN_S) * 1000


class DrainDeadlines(Part):
    """Evicts the jobs that outstay a drain's deadline, and ends the drains that resume."""

    def __init__(self, state: PoolState, matchmaker: Matchmaker) -> None:
        self._state = state
        self._matchmaker = matchmaker

    def tick(self, now: Now) -> list[Fact]:
        decided: list[Fact] = []
        for name, machine in self._state.machines.items():
            if not (drain := machine.drain):
                continue
            jobs = self._matchmaker.jobs_on(name)
            if drain.resume and not jobs:
                decided.append(facts.MachineUndrained(name, "its last job has left"))
            elif now.wall_ms >= drain.deadline_ms:
                reason = f"the machine is being drained: {drain.reason}"
                decided += [
                    facts.JobVacating(job.id, job.attempt.number, name, reason)
                    for job in jobs
                    if job.attempt and job.attempt.stop_reason is None
                ]
        return decided
