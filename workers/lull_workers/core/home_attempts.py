"""Starts and steers a colleague's home work, as attempts of the `WorkerState`."""

from lull_events.model import ads, requests
from lull_events.model.measures import Sample
from lull_formats import classad
from lull_formats.submit import Launch
from lull_workers.base.protocol import Key, Stop
from lull_workers.core import gpus, home_work
from lull_workers.core.actions import Action, Begin, HomeWorkEnded
from lull_workers.core.attempt import Now
from lull_workers.core.worker_state import WorkerState

_LONG_GONE_S = 10**8


def is_in_use(state: WorkerState, now: Now) -> bool:
    """Whether the owner is using the desktop, so that a job would be frozen."""
    return home_work.would_freeze(state.machine(1, None, now), {}, now.wall_s)


def rank(state: WorkerState, user: str, now: Now) -> int | None:
    """How well this desktop suits as the home of a user who is not its owner."""
    if state.is_leaving:
        return None
    machine = state.machine(1, None, now)
    without_owner = ads.with_values(machine, ads.dynamic_values(_LONG_GONE_S, Sample(), now.wall_s))
    return home_work.rank(machine, without_owner, state.owner_is_present, user, now.wall_s)


def start(
    state: WorkerState,
    work: home_work.Work,
    key: Key,
    launch: Launch,
    environment: dict[str, str],
    lease_ms: int,
    now: Now,
) -> list[Action]:
    claimed_mb = sum(share.claim_mb for share in state.shares())
    limit_mb = home_work.memory_limit_mb(
        state.memory_lent_mb(now), claimed_mb, state.spare_memory_mb
    )
    assignment = home_work.assignment(work, key, limit_mb)
    if rank(state, work.user, now) is None:
        stopped = requests.Stopped("the desktop's owner has come")
        return [HomeWorkEnded(assignment, requests.Ended(*key, stopped))]
    state.add_attempt(assignment, classad.LazyAd(assignment.ad), now).lease_until_ms = lease_ms
    if work.script_paths is not None:
        opsys = str(classad.lookup("opsys", state.machine(1, None, now)))
        no_gpus = gpus.variables((), {}, opsys)
        environment = environment | no_gpus | {home_work.IMPOSED: " ".join(no_gpus)}
    return [Begin(assignment, launch, environment, lease_ms, {}, script_paths=work.script_paths)]


def extend_lease(state: WorkerState, key: Key, lease_ms: int, now: Now) -> None:
    """A lease that has ended stays ended, since another home may have taken the work."""
    if (attempt := state.attempts.get(key)) and now.steady_ms < attempt.lease_until_ms:
        attempt.lease_until_ms = max(attempt.lease_until_ms, lease_ms)


def retitle(state: WorkerState, key: Key, title: str) -> None:
    if attempt := state.attempts.get(key):
        attempt.assignment.ad["Cmd"] = classad.quote(title)


def stop(state: WorkerState, key: Key, reason: str) -> list[Action]:
    if not (attempt := state.attempts.get(key)):
        return []
    attempt.stop = Stop(reason, grace_ms=0)
    return state.instructions(attempt)
