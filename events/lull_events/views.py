"""Reading the views that the projections keep in Redis, and waiting for them to catch up."""

import time
from typing import NamedTuple, TypeVar

import msgspec

from lull_events import ads, ids, keys, log
from lull_events.connection import Command, Connection, PoolDown, how_to_start, position_of, xread
from lull_events.measures import Sample
from lull_events.records import ClusterRecord, JobRecord, MachineRecord, PoolState

CATCH_UP_S = 2.2
VITALS_MS = 15_000

_Record = TypeVar("_Record")


def mark_progress(key: str, position: int) -> Command:
    return ("XADD", key, "MAXLEN", 1, f"{position}-*", "", "")


def stored_progress(connection: Connection, key: str) -> int | None:
    entries = connection.read_stream(key, 0, 1)
    return position_of(entries[0][0]) if entries else None


def reaches(connection: Connection, key: str, position: int, timeout_s: float) -> bool:
    """Wait for a progress stream. Redis wakes the caller, so there is no polling."""
    just_before = f"{position - 1}-{2**64 - 1}" if position else "0-0"
    return bool(connection.read_stream(key, just_before, 1, timeout_s))


def catch_up(connection: Connection, view: str) -> int:
    """Whatever was acknowledged to anybody before this call is in the view after it."""
    head = log.head(connection)
    if not reaches(connection, keys.progress(view), head, CATCH_UP_S):
        raise PoolDown(
            f"the {view} view of pool '{connection.token.pool}' is behind the log: its projection "
            "is not running, or is rebuilding. "
            f"Try again, or run {how_to_start(connection.token.pool)}."
        )
    return head


class PoolView(NamedTuple):
    state: PoolState
    samples: dict[str, Sample]

    def machine_ads(self) -> list[dict[str, str]]:
        jobs, now_ms = self.state.jobs_by_machine(), time.time_ns() // 10**6
        return [
            ads.machine_ad(machine, self.samples.get(name, Sample()), jobs[name], now_ms)
            for name, machine in sorted(self.state.machines.items())
            if machine.online
        ]


def read_pool(connection: Connection) -> PoolView:
    """The queue and the machines, as of one log position that is not before this call."""
    while True:
        needed = catch_up(connection, keys.QUEUE_VIEW)
        view = read_stored_pool(connection)
        if view and view.state.position >= needed:  # otherwise a rebuild began in between
            return view


def read_stored_pool(connection: Connection) -> PoolView | None:
    """However far behind the log it is."""
    hashes = (keys.CLUSTERS, keys.PROCS, keys.JOBS, keys.MACHINES, keys.SAMPLES)
    marker = xread({keys.progress(keys.QUEUE_VIEW): 0}, 1)
    progress, clusters, procs, jobs, machines, samples = connection.transaction(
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
    )
    return PoolView(state, _decode_hash(samples, Sample))


class Vitals(msgspec.Struct, frozen=True):
    at_ms: int
    lag_ms: int  # the longest that a request waited, since the last vitals
    redis_bytes: int
    redis_limit_bytes: int


def read_vitals(connection: Connection) -> Vitals | None:
    stored = connection.call("GET", keys.VITALS)
    return msgspec.json.decode(stored, type=Vitals) if stored else None


def _decode_hash(flat: list[bytes], kind: type[_Record]) -> dict[str, _Record]:
    decode = msgspec.json.Decoder(kind).decode
    return {name.decode(): decode(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}
