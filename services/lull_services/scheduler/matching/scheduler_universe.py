"""Limits how many workflows and jobs of the scheduler universe one user may run at once.

A workflow's nodes are left out, since their workflow could otherwise wait for them for ever.
"""

from collections.abc import Collection, Mapping

from lull_events.model import ids, workflows
from lull_events.model.records import ClusterRecord, PoolState
from lull_formats.slotless import LOCAL_UNIVERSES


class SchedulerUniverse:
    def __init__(self, state: PoolState, running: Mapping[int, Collection[str]], most: int) -> None:
        self._state, self._running, self._most = state, running, most

    def reason_for(self, number: int, proc: int = 0) -> str:
        """Why that job or workflow may not start now. Empty if it may, or if it has."""
        cluster = self._state.clusters[number]
        if number in self._state.workflows:
            is_limited = not (cluster.ads.has(workflows.PARENT) or self._has_begun(number))
        else:
            is_limited = _is_counted(cluster, proc)
        if not is_limited or self.room_for(cluster.owner) > 0:
            return ""
        return (
            "its user runs as many workflows and scheduler jobs as "
            f"MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER ({self._most:,}) allows"
        )

    def room_for(self, owner: str) -> int:
        """At least so many more may start."""
        state = self._state
        if (room := self._most - len(state.jobs)) > 0:  # as by default, so nothing is counted
            return room
        owned = (n for n in (*state.workflows, *self._running) if state.clusters[n].owner == owner)
        return self._most - sum(map(self._count_in, owned))

    def _count_in(self, number: int) -> int:
        cluster = self._state.clusters[number]
        if number not in self._state.workflows:
            return sum(_is_counted(cluster, ids.split_id(job)[1]) for job in self._running[number])
        is_held = self._state.jobs[ids.job_id(number, 0)].fate == "held"
        return self._has_begun(number) and not (is_held or cluster.ads.has(workflows.PARENT))

    def _has_begun(self, number: int) -> bool:
        workflow, job = self._state.workflows[number], self._state.jobs[ids.job_id(number, 0)]
        assert job.nodes
        return bool(workflow.nodes) or job.nodes.done > len({*workflow.graph.done})


def _is_counted(cluster: ClusterRecord, proc: int) -> bool:
    is_in_universe = cluster.ads.cell("JobUniverse", proc) == LOCAL_UNIVERSES["scheduler"]
    return is_in_universe and not cluster.ads.has(workflows.PARENT)
