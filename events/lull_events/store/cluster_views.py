"""Reading a few clusters of the queue view, at a cost that does not depend on the others."""

from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from lull_events.model import ids, keys
from lull_events.model.measures import Sample
from lull_events.model.records import THROTTLES, Alike, ClusterRecord, JobRecord, PoolState, Status
from lull_events.store import views
from lull_events.store.connection import Command, Connection, position_of, xread

_BY_CLUSTER = (keys.CLUSTERS, keys.PROCS, keys.ALIKE, keys.EDITS)


class Totals(msgspec.Struct, frozen=True):
    """What a reader of a few clusters needs to know about the whole queue."""

    jobs: dict[Status, int]  # without workflows
    records: int  # how many jobs have a record
    throttled: list[int]  # the clusters that have `max_idle` or `max_materialize`


def totals(connection: Connection, users: Collection[str] = ()) -> Totals | None:
    """Given users, it counts only their jobs. None until the view is first written."""
    asked: list[Command] = [("HGET", keys.USER_TOTALS, user) for user in users]
    stored, *of_users = connection.transaction([("GET", keys.TOTALS), *asked])
    whole = msgspec.json.decode(stored, type=Totals) if stored else None
    if not (whole and users):
        return whole
    jobs = Counter[Status]()
    for one in filter(None, of_users):
        jobs.update(msgspec.json.decode(one, type=dict[Status, int]))
    return replace(whole, jobs=dict(jobs))


def read(
    connection: Connection,
    targets: Collection[tuple[int, int | None]],
    notify: views.Notify | None = None,
) -> PoolState:
    """Reads these clusters and jobs, with every change acknowledged before this call.

    The state has no machines. Of a cluster that is named by single jobs, it may lack the others'
    records.
    """
    wanted: dict[int, set[int | None]] = {}
    for cluster, proc in targets:
        wanted.setdefault(cluster, set()).add(proc)
    while True:
        needed = views.catch_up(connection, keys.QUEUE_VIEW, notify)
        first, _ = _snapshot(connection, wanted, [])
        position, clusters, procs = first.position, first.clusters, first.procs
        if position < needed:  # a rebuild began in between
            continue
        for number in clusters:  # which of such a cluster's jobs count depends on all of them
            if any(map(clusters[number].ads.has, THROTTLES)):
                wanted[number].add(None)
        # A cluster only loses jobs, so these names still cover it when it is read again below.
        named = {
            number: queued if None in wanted[number] else ids.ranges_of(_sorted(wanted[number]))
            for number, queued in procs.items()
        }
        if not named:
            return PoolState(position)
        state = _with_records(connection, named)
        if state.position >= position:
            return _measured(connection, state)


def _sorted(procs: set[int | None]) -> list[int]:
    return sorted(proc for proc in procs if proc is not None)


def _with_records(connection: Connection, named: dict[int, ids.Ranges]) -> PoolState:
    """Asks for each job's record, or for all records if there are fewer of those."""
    count, whole = sum(map(ids.size, named.values())), totals(connection)
    if count > 1 and (whole is None or whole.records < count):
        state, (flat,) = _snapshot(connection, named, [("HGETALL", keys.JOBS)])
        pairs = zip(flat[::2], flat[1::2], strict=True)
        found = [record for job, record in pairs if int(job.partition(b".")[0]) in named]
    else:
        jobs = (ids.job_id(n, proc) for n, procs in named.items() for proc in ids.members(procs))
        asked: list[Command] = [("HGET", keys.JOBS, job) for job in jobs]
        state, found = _snapshot(connection, named, asked)
    records = map(msgspec.json.Decoder(JobRecord).decode, filter(None, found))
    state.jobs.update({job.id: job for job in records})
    return state


def _snapshot(
    connection: Connection, numbers: Collection[int], further: list[Command]
) -> tuple[PoolState, list[Any]]:
    """The clusters without their jobs' own records, and the further commands' replies."""
    marker = xread({keys.progress(keys.QUEUE_VIEW): 0}, 1)
    asked = [("HGET", key, number) for number in numbers for key in _BY_CLUSTER]
    progress, *replies = connection.transaction([marker, *asked, *further])
    state, rest = PoolState(position_of(progress[0][1][0][0]) if progress else -1), iter(replies)
    for number in numbers:
        record, queued, alike, edits = islice(rest, len(_BY_CLUSTER))
        if record and queued:
            cluster = msgspec.json.decode(record, type=ClusterRecord)
            state.clusters[number] = views.with_edits(cluster, edits)
            state.procs[number] = msgspec.json.decode(queued, type=ids.Ranges)
            if alike:
                state.alike[number] = msgspec.json.decode(alike, type=list[Alike])
    return state, list(rest)


def _measured(connection: Connection, state: PoolState) -> PoolState:
    """Adds the running jobs' usage, from their machines' samples."""
    machines = list({job.attempt.machine for job in state.jobs.values() if job.attempt})
    stored = connection.pipeline([("HGET", keys.SAMPLES, m) for m in machines]) if machines else []
    decode = msgspec.json.Decoder(Sample).decode
    samples = {name: decode(one) for name, one in zip(machines, stored, strict=True) if one}
    for job in state.jobs.values():
        if job.attempt:
            state.jobs[job.id] = job.measured(samples.get(job.attempt.machine))
    return state
