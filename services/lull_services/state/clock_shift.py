"""How setting the server's clock changes the pool's state. It is a part of `state.apply`.

Every timestamp moves with the clock, so no duration changes: charged time, an owner's absence, a
job's age, the time until a deadline. If the jump corrects a clock that was ahead since the
machine booted, the timestamps from before the boot were right, and stay.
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

LEAST_ERROR_MS = 60_000  # a smaller jump is drift
CORRECTED_WITHIN_MS = 7 * 86_400_000  # after that, a jump or a boot's time is taken to be right

_Key = TypeVar("_Key")
_Record = TypeVar("_Record", bound=Struct)


def corrects_boot(by_ms: int, gap_ms: int, age_ms: int) -> bool:
    """Whether a jump takes back some of the gap of a reboot that is that old."""
    return LEAST_ERROR_MS <= -by_ms <= gap_ms and age_ms <= CORRECTED_WITHIN_MS


def move(state: PoolState, by_ms: int, at_ms: int) -> None:
    booted_ms, gap_ms = state.reboot or (0, 0)
    since_ms = booted_ms if corrects_boot(by_ms, gap_ms, at_ms - by_ms - booted_ms) else None
    state.reboot = (booted_ms + by_ms, gap_ms) if gap_ms and abs(by_ms) < LEAST_ERROR_MS else None

    def moved(record: _Record) -> _Record:
        changes = {}
        for name in record.__struct_fields__:
            value = getattr(record, name)
            if name in TIMESTAMPS[type(record)] and value:
                changes[name] = value + by_ms if since_ms is None or value >= since_ms else value
            elif type(value) in TIMESTAMPS:
                changes[name] = moved(value)
        return replace(record, **changes) if changes else record

    def move_all(records: dict[_Key, _Record]) -> None:
        records.update({key: moved(record) for key, record in records.items()})

    move_all(state.users)
    move_all(state.groups)
    move_all(state.clusters)
    move_all(state.jobs)
    for cluster, alike in state.alike.items():
        state.alike[cluster] = [(first, stop, moved(job)) for first, stop, job in alike]
    move_all(state.machines)
    move_all(state.members.invitations)
