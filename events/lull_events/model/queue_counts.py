"""Which jobs of the queue are listed and counted. The rules are `condor_q`'s."""

from collections import Counter

from msgspec.structs import replace

from lull_events.model import ids
from lull_events.model.records import THROTTLES, JobRecord, PoolState, Status
from lull_events.model.workflows import FILE


def materialized(state: PoolState) -> PoolState:
    """The queue without the jobs that `max_idle` and `max_materialize` hold back."""
    throttled: dict[int, list[JobRecord]] = {
        number: [] for number, one in state.clusters.items() if any(map(one.ads.has, THROTTLES))
    }
    if not throttled:
        return state
    procs, listed = dict(state.procs), dict(state.jobs)
    for job in state.jobs.values():
        if (number := ids.split_id(job.id)[0]) in throttled:
            throttled[number].append(job)
    for number, jobs in throttled.items():
        stop = state.first_held_back(number, sum(job.attempt is not None for job in jobs))
        stop = max([stop, *(job.proc + 1 for job in jobs if job.attempts)])
        procs[number] = ids.between(procs[number], 0, stop)
        for job in jobs:
            if job.proc >= stop:
                del listed[job.id]
    return replace(state, procs=procs, jobs=listed)


def by_user(state: PoolState, with_workflows: bool = False) -> dict[str, Counter[Status]]:
    """Each user's jobs by status, in the order of their names.

    `condor_q` lists a workflow, but counts only its nodes' jobs.
    """
    users: dict[str, Counter[Status]] = {}
    for number, tally in materialized(state).tallies().items():
        cluster = state.clusters[number]
        is_counted = with_workflows or not cluster.ads.has(FILE)
        users.setdefault(cluster.owner, Counter()).update(tally if is_counted else ())
    return dict(sorted(users.items()))
