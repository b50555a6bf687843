"""The queue and the machines, in Redis, where every member can read them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from lull_events.model import coarse, facts, ids, keys
from lull_events.model.records import (
    THROTTLES,
    Alike,
    ClusterRecord,
    JobRecord,
    MachineRecord,
    PoolState,
    Status,
)
from lull_events.model.workflows import FILE
from lull_events.store import views
from lull_events.store.cluster_views import Totals
from lull_events.store.connection import Argument, Command, Connection, PoolDown
from lull_formats.table import Span
from lull_services.state.apply import Step
from lull_services.storage.base import Base

_MOST_CELLS_REWRITTEN = 10_000  # for an edit

_Key = TypeVar("_Key", int, str)


class _Changed(NamedTuple):
    """The fields to write in each hash. None deletes a field."""

    clusters: dict[int, ClusterRecord | None]
    procs: dict[int, ids.Ranges | None]
    jobs: dict[str, JobRecord | None]
    machines: dict[str, MachineRecord]
    alike: dict[int, list[Alike] | None]
    edits: dict[int, dict[str, list[Span]] | None]
    user_totals: dict[str, dict[Status, int] | None]
    totals: Totals


class _Tally:
    """Counts the queue's jobs step by step, since a count of the whole state may take seconds."""

    def __init__(self, state: PoolState) -> None:
        self.position = state.position
        self._jobs: Counter[Status] = Counter()
        self._by_user: defaultdict[str, Counter[Status]] = defaultdict(Counter)
        for number, tally in state.tallies().items():
            if not state.clusters[number].ads.has(FILE):
                self._jobs.update(tally)
                self._by_user[state.clusters[number].owner].update(tally)
        self._throttled = {n for n, cluster in state.clusters.items() if _is_throttled(cluster)}

    def follow(self, state: PoolState, steps: list[Step]) -> None:
        self.position = state.position
        for step in steps:
            if not (cluster := step.cluster) or cluster.ads.has(FILE):
                continue
            if isinstance(step.logged.fact, facts.JobsSubmitted):
                self._add(cluster.owner, "idle", cluster.ads.count)
            for (before, after), count in step.counted():
                self._add(cluster.owner, before.status, -count)
                if not after.has_left:
                    self._add(cluster.owner, after.status, count)
            if cluster.id not in state.clusters:
                self._throttled.discard(cluster.id)
            elif not step.changes and _is_throttled(cluster):
                self._throttled.add(cluster.id)

    def _add(self, user: str, status: Status, count: int) -> None:
        self._jobs[status] += count
        self._by_user[user][status] += count

    def of_users(self, names: Iterable[str]) -> dict[str, dict[Status, int] | None]:
        return {name: dict(sorted((+self._by_user[name]).items())) or None for name in names}

    def totals(self, state: PoolState) -> Totals:
        return Totals(dict(sorted((+self._jobs).items())), len(state.jobs), sorted(self._throttled))


def _is_throttled(cluster: ClusterRecord) -> bool:
    return any(map(cluster.ads.has, THROTTLES))


def _is_large(cluster: ClusterRecord) -> bool:
    return len(cluster.ads.columns) * cluster.ads.count > _MOST_CELLS_REWRITTEN


class QueueView:
    name = keys.QUEUE_VIEW
    gather_s = 0.005
    _progress = keys.progress(name)
    _tally: _Tally | None = None

    def stored_position(self, connection: Connection) -> int | None:
        return views.stored_progress(connection, self._progress)

    def clear(self, connection: Connection) -> None:
        hashes = (keys.CLUSTERS, keys.PROCS, keys.JOBS, keys.MACHINES, keys.ALIKE, keys.EDITS)
        views.reset_progress(connection, self._progress, 0, *hashes, keys.USER_TOTALS, keys.TOTALS)
        self._tally = None

    def load_base(self, connection: Connection, base: Base) -> None:
        tally = _Tally(state := base.state())
        everything = _Changed(
            dict(state.clusters),
            dict(state.procs),
            {name: coarse.job(job, state) for name, job in state.jobs.items()},
            {name: machine.for_members() for name, machine in state.machines.items()},
            dict(state.alike),
            {},
            tally.of_users(cluster.owner for cluster in state.clusters.values()),
            tally.totals(state),
        )
        self.write(connection, state.position, [], everything)

    def select(self, state: PoolState, steps: list[Step]) -> _Changed:
        jobs = {job.id for step in steps for (_, job), count in step.counted() if count == 1}
        touched = {step.cluster.id for step in steps if step.cluster}
        users = {step.cluster.owner for step in steps if step.cluster}
        regrouped = {step.cluster.id for step in steps if step.cluster and step.counts}
        logged = [step.logged.fact for step in steps]
        edited = {fact.cluster for fact in logged if isinstance(fact, facts.JobsEdited)}
        large = {n for n in edited if n in state.clusters and _is_large(state.clusters[n])}
        written = {f.cluster for f in logged if isinstance(f, facts.JobsSubmitted)} | edited - large
        jobs |= {ids.job_id(f.cluster, 0) for f in logged if isinstance(f, facts.AboutWorkflow)}
        machines = {fact.machine for fact in logged if isinstance(fact, facts.AboutMachine)}
        if any(isinstance(fact, facts.ClockSet) for fact in logged):
            written.update(state.clusters)
            jobs.update(state.jobs)
            regrouped.update(state.alike)
            machines.update(state.machines)
        gone = {cluster for cluster in touched if cluster not in state.clusters}
        if self._tally and self._tally.position == state.position - len(steps):
            self._tally.follow(state, steps)
        else:
            self._tally = _Tally(state)
            users.update(cluster.owner for cluster in state.clusters.values())
        return _Changed(
            {cluster: state.clusters.get(cluster) for cluster in written | gone},
            {n: list(state.procs[n]) if n in state.procs else None for n in touched},
            {j: coarse.job(state.jobs[j], state) if j in state.jobs else None for j in jobs},
            {name: state.machines[name].for_members() for name in machines},
            {cluster: state.alike.get(cluster) for cluster in regrouped | gone},
            {n: state.clusters[n].ads.edits for n in large} | dict.fromkeys(gone),
            self._tally.of_users(users),
            self._tally.totals(state),
        )

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: _Changed
    ) -> None:
        commands = [
            ("EXISTS", self._progress),
            *_update_hash(keys.CLUSTERS, selected.clusters),
            *_update_hash(keys.PROCS, selected.procs),
            *_update_hash(keys.JOBS, selected.jobs),
            *_update_hash(keys.MACHINES, selected.machines),
            *_update_hash(keys.ALIKE, selected.alike),
            *_update_hash(keys.EDITS, selected.edits),
            *_update_hash(keys.USER_TOTALS, selected.user_totals),
            ("SET", keys.TOTALS, msgspec.json.encode(selected.totals)),
            views.mark_progress(self._progress, position),
        ]
        if not connection.transaction(commands)[0]:
            self.clear(connection)
            raise PoolDown("the view was deleted, and is being rebuilt")


def _update_hash(key: str, records: Mapping[_Key, object]) -> Iterator[Command]:
    fields: list[Argument] = []
    for name, record in records.items():
        if record is not None:
            fields += (name, msgspec.json.encode(record))
    if fields:
        yield ("HSET", key, *fields)
    gone: list[Argument] = [name for name, record in records.items() if record is None]
    if gone:
        yield ("HDEL", key, *gone)
