"""Reading the views that the projections keep in Redis, and waiting for them to catch up."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from lull_events.model import ads, ids, keys
from lull_events.model.measures import Sample
from lull_events.model.records import Alike, ClusterRecord, JobRecord, MachineRecord, PoolState
from lull_events.store import log
from lull_events.store.connection import (
    Command,
    Connection,
    PoolDown,
    how_to_start,
    position_of,
    xread,
)
from lull_formats.errors import LullError
from lull_formats.table import Span

CATCH_UP_S = 2.2
STUCK_S = 120
SERVER_STATS_MS = 15_000

_Record = TypeVar("_Record")
Notify = Callable[[str], None]


def mark_progress(key: str, position: int) -> Command:
    return ("XADD", key, "MAXLEN", 1, f"{position}-*", "", "")


def reset_progress(connection: Connection, key: str, position: int, *also_deleted: str) -> None:
    """Sets a progress stream to any position. `mark_progress` can only move it forwards."""
    connection.transaction([("DEL", key, *also_deleted), mark_progress(key, position)])


def stored_progress(connection: Connection, key: str) -> int | None:
    entries = connection.read_stream(key, 0, 1)
    return position_of(entries[0][0]) if entries else None


def reaches(connection: Connection, key: str, position: int, timeout_s: float) -> bool:
    """Blocks until a progress stream is at the position. False if the time runs out first."""
    just_before = f"{position - 1}-{2**64 - 1}" if position else "0-0"
    return bool(connection.read_stream(key, just_before, 1, timeout_s))


def catch_up(connection: Connection, view: str, notify: Notify | None = None) -> int:
    """Waits until the view holds everything that was acknowledged before this call.

    With `notify`, it waits as long as the projection makes progress. Without, it raises after
    CATCH_UP_S.
    """
    head, progress, pool = log.head(connection), keys.progress(view), connection.token.pool
    behind = f"the {view} view of pool '{pool}' is behind the log"
    reached, stuck_at_s = None, None
    while not reaches(connection, progress, head, CATCH_UP_S):
        if not connection.has_subscriber(keys.projection_channel(view)):
            raise PoolDown(f"{behind}: its projection is not running. Run {how_to_start(pool)}.")
        if notify is None:
            raise PoolDown(f"{behind}: its projection is busy. Try again in a moment.")
        if stuck_at_s is None:
            notify(f"waiting for the {view} view to catch up with a large change...")
        if (now_at := stored_progress(connection, progress)) != reached or stuck_at_s is None:
            reached, stuck_at_s = now_at, time.monotonic() + STUCK_S
        elif time.monotonic() > stuck_at_s:
            raise LullError(f"{behind}, and has not moved for {STUCK_S} s. Restart the pool.")
    return head


class PoolView(NamedTuple):
    state: PoolState
    samples: dict[str, Sample]

    def machine_ads(self) -> list[dict[str, str]]:
        jobs, now_ms = self.state.jobs_by_machine(), time.time_ns() // 10**6
        return [
            ads.machine_ad(machine, self.samples.get(name, Sample()), jobs[name], now_ms)
            for name, machine in sorted(self.state.machines.items())
            if machine.is_in_pool
        ]


def read_pool(connection: Connection, notify: Notify | None = None) -> PoolView:
    """Reads the queue and the machines, with every change acknowledged before this call."""
    while True:
        needed = catch_up(connection, keys.QUEUE_VIEW, notify)
        view = read_stored_pool(connection)
        if view and view.state.position >= needed:  # otherwise a rebuild began in between
            return view


def stored_job(connection: Connection, job: str) -> JobRecord | None:
    stored = connection.call("HGET", keys.JOBS, job)
    return msgspec.json.decode(stored, type=JobRecord) if stored else None


def read_stored_pool(connection: Connection) -> PoolView | None:
    """Reads the queue and the machines without waiting for the view. None during a rebuild."""
    hashes: tuple[str, ...] = (keys.CLUSTERS, keys.PROCS, keys.JOBS, keys.MACHINES, keys.SAMPLES)
    hashes += (keys.ALIKE, keys.EDITS)
    marker = xread({keys.progress(keys.QUEUE_VIEW): 0}, 1)
    progress, clusters, procs, jobs, machines, samples, alike, edits = connection.transaction(
        [marker, *(("HGETALL", key) for key in hashes)]
    )
    if not progress:
        return None
    state = PoolState(
        position=position_of(progress[0][1][0][0]),
        clusters={int(k): v for k, v in _decode_hash(clusters, ClusterRecord).items()},
        procs={int(k): v for k, v in _decode_hash(procs, ids.Ranges).items()},
        jobs=_decode_hash(jobs, JobRecord),
        machines=_decode_hash(machines, MachineRecord),
        alike={int(k): v for k, v in _decode_hash(alike, list[Alike]).items()},
    )
    for number, stored in zip(map(int, edits[::2]), edits[1::2], strict=True):
        state.clusters[number] = with_edits(state.clusters[number], stored)
    _leave_out_forgotten(state)
    view = PoolView(state, _decode_hash(samples, Sample))
    for machine, sample in view.samples.items():
        for job_id in {job_id for job_id, _, _ in (*sample.attempts, *sample.stopping)}:
            if (job := state.jobs.get(job_id)) and job.attempt and job.attempt.machine == machine:
                state.jobs[job_id] = job.measured(sample)
    is_coarse = any(sample.availability for sample in view.samples.values())
    if is_coarse and connection.token.principal.role == "admin":
        _make_exact(view, connection)
    return view


def _leave_out_forgotten(state: PoolState) -> None:
    """A forgotten machine stays listed until the lease of its last job has run out."""
    if forgotten := {name for name, machine in state.machines.items() if machine.forgotten}:
        for name in forgotten - {job.attempt.machine for job in state.jobs.values() if job.attempt}:
            del state.machines[name]


def with_edits(cluster: ClusterRecord, stored: bytes | None) -> ClusterRecord:
    if stored is None:
        return cluster
    edits = msgspec.json.decode(stored, type=dict[str, list[Span]])
    return replace(cluster, ads=replace(cluster.ads, edits=edits))


def _make_exact(view: PoolView, connection: Connection) -> None:
    machines, exact = view.state.machines, connection.call("HGETALL", keys.EXACT_SAMPLES)
    for name, sample in _decode_hash(exact, Sample).items():
        if name in machines:
            view.samples[name] = sample
            machines[name] = replace(machines[name], away_since_ms=sample.away_since_ms)


class ServerStats(msgspec.Struct, frozen=True):
    at_ms: int
    lag_ms: int  # the longest that a request waited, since the previous figures
    redis_bytes: int
    redis_limit_bytes: int


def read_server_stats(connection: Connection) -> ServerStats | None:
    stored = connection.call("GET", keys.SERVER_STATS)
    return msgspec.json.decode(stored, type=ServerStats) if stored else None


def _decode_hash(flat: list[bytes], record_type: type[_Record]) -> dict[str, _Record]:
    decode = msgspec.json.Decoder(record_type).decode
    return {name.decode(): decode(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}
