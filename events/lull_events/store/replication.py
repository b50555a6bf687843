"""Holds an acknowledgement back until the standby has on its disk what is acknowledged."""

import time

import msgspec
from msgspec import Struct

from lull_events.model import keys
from lull_events.store import servers
from lull_events.store.connection import Argument, Connection, PoolDown, Script

_WAIT_MS = 250  # after which the standby may no longer be needed
_PATIENCE_S = 8.0


class Status(Struct, frozen=True):
    """What the active server knows of the other two machines."""

    active: str
    standby: str
    witness: str
    in_sync: bool
    witness_answers: bool


def read_status(connection: Connection) -> Status | None:
    """None if the pool has no standby."""
    stored = connection.call("GET", keys.STANDBY_STATUS)
    return msgspec.json.decode(stored, type=Status) if stored else None


def put(connection: Connection, key: str, value: Argument) -> None:
    """Sets a key, also when Redis is full."""
    Script("set").run(connection, [key], value)


def wait_for_standby(connection: Connection) -> None:
    """Returns once the standby has this connection's writes, or is recorded as behind.

    Call it after the write. A standby that is not needed by then gets the write while catching up.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while needed := int(connection.call("GET", keys.STANDBYS) or 0):
        here, there = connection.call("WAITAOF", 1, needed, _WAIT_MS, block_s=_WAIT_MS / 1000)
        if here and there >= needed:
            return
        if time.monotonic() > deadline:
            raise PoolDown(
                f"the server of pool '{connection.token.pool}' reaches neither its standby nor "
                "its witness. Tell its admin."
            )


def secure(connection: Connection) -> None:
    """Returns once all that a desktop has read or written would outlive its server."""
    if servers.has_standby(connection.token):
        connection.call("INCR", keys.BARRIER)
        wait_for_standby(connection)
