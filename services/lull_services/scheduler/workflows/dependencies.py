"""Jobs that start after others have succeeded, and are removed if one of those does not."""

from collections import deque
from collections.abc import Iterator

from lull_events.model import facts, ids
from lull_events.model.facts import Fact
from lull_events.model.records import PoolState
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.workflows import node_jobs
from lull_services.state.apply import Step
from lull_services.state.workflows import failed_by


def _first_of(target: str, failed: ids.Ranges) -> str | None:
    cluster, proc = ids.split_target(target)
    for start, stop in failed:
        if proc is None or start <= proc < stop:
            return ids.job_id(cluster, start if proc is None else proc)
    return None


def checked(state: PoolState, targets: list[str]) -> list[str]:
    """Checks the targets of `after`, and returns those that have yet to end."""
    for target in targets:
        cluster, proc = ids.split_target(target)
        if cluster not in state.clusters or (proc or 0) >= state.clusters[cluster].ads.count:
            raise Refusal("not_found", f"there is no job {target} in the queue to wait for.")
        if failed := _first_of(target, state.failed.get(cluster, [])):
            cause = f"job {failed} has failed or was removed, so nothing can run after it"
            raise Refusal("wrong_state", f"{cause}. See 'lull history {failed}'.")
    return pending(state, list(dict.fromkeys(targets)))


def pending(state: PoolState, targets: list[str]) -> list[str]:
    return [target for target in targets if not _is_final(state, target)]


def _is_final(state: PoolState, target: str) -> bool:
    cluster, proc = ids.split_target(target)
    if proc is None:
        return node_jobs.are_final(state, cluster)
    return (job := state.job(cluster, proc)) is None or job.is_final


class Dependents(Part):
    """Notes in `follow` which waiting clusters can start or never will, for `propose`."""

    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._of: dict[int, dict[int | None, set[int]]] = {}  # by the awaited cluster and proc
        self._left: dict[int, set[tuple[int, int | None]]] = {}  # what each still waits for
        self._doomed: deque[tuple[int, str]] = deque()
        self._free: deque[int] = deque()
        for cluster in state.awaited:
            self._watch(cluster)

    def _watch(self, waiting: int) -> None:
        targets = pending(self._state, self._state.awaited[waiting])
        self._left[waiting] = set(map(ids.split_target, targets))
        for cluster, proc in self._left[waiting]:
            self._of.setdefault(cluster, {}).setdefault(proc, set()).add(waiting)
        if not targets:
            self._free.append(waiting)

    def follow(self, step: Step, now: Now) -> None:
        fact, cluster = step.logged.fact, step.cluster
        if isinstance(fact, facts.JobsDeferred):
            self._watch(fact.cluster)
        if not (cluster and (watchers := self._of.get(cluster.id))):
            return
        failed = failed_by(fact, cluster, step.changes)
        for (_, job), count in step.counted():
            proc = job.proc
            if ids.contains(failed, proc):
                how = "was removed" if isinstance(fact, facts.Removal) else "has failed"
                others = [p for p in watchers if p and proc < p < proc + count] if count > 1 else []
                for one in (proc, *sorted(others)):
                    why = f"it was to run after {ids.job_id(cluster.id, one)}, which {how}"
                    doomed = sorted({*watchers.pop(one, ()), *watchers.pop(None, ())})
                    self._doomed += ((waiting, why) for waiting in doomed)
            elif job.is_final:
                self._met(cluster.id, proc)
        if None in watchers and node_jobs.are_final(self._state, cluster.id):
            self._met(cluster.id, None)
        if not watchers:
            del self._of[cluster.id]

    def _met(self, cluster: int, proc: int | None) -> None:
        for waiting in sorted(self._of[cluster].pop(proc, ())):
            if left := self._left.get(waiting):
                left.discard((cluster, proc))
                self._free += [waiting] * (not left)

    def propose(self) -> Iterator[Fact]:
        while self._doomed or self._free:
            if self._doomed:
                cluster, reason = self._doomed.popleft()
                yield from node_jobs.removed(self._state, cluster, reason)
            elif (cluster := self._free.popleft()) in self._state.awaited:
                yield facts.JobsUnblocked(cluster)
            self._left.pop(cluster, None)
