"""How setting the server's clock changes the pool's state. It is a part of `state.apply`.

Every timestamp moves with the clock, so no duration changes: charged time, an owner's absence, a
job's age, the time until a deadline.
"""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lull_events.model.accounts import Account
from lull_events.model.members import Invitation
from lull_events.model.records import (
    Attempt,
    ClusterRecord,
    Drain,
    JobRecord,
    JobStats,
    MachineRecord,
    PoolState,
)

TIMESTAMPS: dict[type, tuple[str, ...]] = {
    Account: ("first_ms", "at_ms", "last_used_ms"),
    Attempt: ("matched_ms", "started_ms", "paused_since_ms"),
    ClusterRecord: ("submitted_ms",),
    Drain: ("deadline_ms",),
    Invitation: ("expires_ms",),
    JobRecord: ("changed_ms", "first_started_ms", "last_matched_ms"),
    JobStats: (
        "status_since_ms",
        "first_matched_ms",
        "previous_matched_ms",
        "last_ended_ms",
        "last_vacate_ms",
    ),
    MachineRecord: ("changed_ms", "away_since_ms"),
}

_Key = TypeVar("_Key")
_Record = TypeVar("_Record", bound=Struct)


def move(state: PoolState, by_ms: int) -> None:
    _move_all(state.users, by_ms)
    _move_all(state.groups, by_ms)
    _move_all(state.clusters, by_ms)
    _move_all(state.jobs, by_ms)
    for cluster, alike in state.alike.items():
        state.alike[cluster] = [(first, stop, _moved(job, by_ms)) for first, stop, job in alike]
    _move_all(state.machines, by_ms)
    _move_all(state.members.invitations, by_ms)


def _move_all(records: dict[_Key, _Record], by_ms: int) -> None:
    records.update({key: _moved(record, by_ms) for key, record in records.items()})


def _moved(record: _Record, by_ms: int) -> _Record:
    changes = {}
    for name in record.__struct_fields__:
        value = getattr(record, name)
        if name in TIMESTAMPS[type(record)] and value:
            changes[name] = value + by_ms
        elif type(value) in TIMESTAMPS:
            changes[name] = _moved(value, by_ms)
    return replace(record, **changes) if changes else record
