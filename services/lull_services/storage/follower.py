"""Keeps one projection up to date, in a thread of its own.

A follower normally takes its steps from the shared `LogReader`. If the reader has already passed
the projection's position, the follower catches up with a state of its own, and then rejoins.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from threading import Thread
from typing import Any, NoReturn, Protocol, TypeVar, runtime_checkable

from lull_events.model import keys
from lull_events.model.records import PoolState
from lull_events.store import log
from lull_events.store.connection import Connection
from lull_services.state.apply import Step, apply
from lull_services.storage import high_water, log_reader
from lull_services.storage.base import Base
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.log_reader import LogReader, Subscription
from lull_services.storage.snapshots import Snapshots

# While jobs stream through and no client waits, fewer and larger writes save CPU and syncs.
_FACTS_UNTIL_SLOW = 30
_SLOW_FACTOR, _SLOW_LEAST_S, _SLOW_MOST_S = 8, 0.08, 0.6
# A projection that gathers this long does so before it writes, so a new job gets the CPU first.
_LONG_GATHER_S = 0.1

_Selected = TypeVar("_Selected")


class Projection(Protocol[_Selected]):
    name: str
    gather_s: float  # how long to let facts gather, to write fewer times

    def stored_position(self, connection: Connection) -> int | None:
        """None if nothing is stored."""

    def clear(self, connection: Connection) -> None:
        """Delete what is stored, and start again at position 0."""

    def select(self, state: PoolState, steps: list[Step]) -> _Selected:
        """Pick what `write` needs from the state, which is as after the last step.

        The state is shared, and changes afterwards. So change nothing, do no I/O, and return only
        frozen records and copies.
        """

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: _Selected
    ) -> None:
        """Store the result of the steps together with its position, whole or in parts."""


@runtime_checkable
class View(Protocol):
    """A projection that holds something of every fact. The others skip what has been deleted."""

    def load_base(self, connection: Connection, base: Base) -> None:
        """Store what the facts up to the base have led to, right after `clear`."""


def follow_all_forever(projections: Sequence[Projection[Any]], folder: ServerFolder) -> NoReturn:
    """Start a thread for each projection, and run their reader in this one."""
    reader = LogReader(Snapshots.of(folder))
    for projection in projections:
        Thread(target=follow_forever, args=(projection, reader, folder), daemon=True).start()
    log_reader.read_forever(reader, folder, len(projections))


def follow_forever(
    projection: Projection[Any], reader: LogReader, folder: ServerFolder
) -> NoReturn:
    token, errors = folder.token(), ErrorLog(projection.name)
    while True:
        try:
            with Connection(token, timeout_s=30) as connection, Connection(token) as liveness:
                high_water.checked_head(folder, connection)  # never rebuild from a truncated log
                liveness.call("SUBSCRIBE", keys.projection_channel(projection.name))
                with closing(Follower(projection, connection, reader)) as follower:
                    while follower.advance(log_reader.IDLE_CHECK_S):
                        if follower.has_written:
                            errors.clear()
        except Exception as error:  # whatever it is, the other projections go on
            log_reader.wait_after(error, errors)


class Follower:
    def __init__(
        self, projection: Projection[Any], connection: Connection, reader: LogReader
    ) -> None:
        self._projection = projection
        self._connection = connection
        self._reader = reader
        self._since_asked = 0  # facts since the last that a client waited for
        self.has_written = False  # at least one step
        self._position = self._starting_position()
        self._subscription = reader.subscribe(projection.name, self._position)
        self._own_state = None if self._subscription else self._load_state()

    @property
    def is_catching_up(self) -> bool:
        return self._own_state is not None

    def close(self) -> None:
        if self._subscription:
            self._reader.cancel(self._subscription)
        self._own_state = None

    def advance(self, timeout_s: float) -> bool:
        """Write what arrives within that time. False if the projection needs a new follower."""
        if self._own_state is not None:
            return self._catch_up(self._own_state, timeout_s)
        assert self._subscription
        return self._keep_up(self._subscription, timeout_s)

    def _starting_position(self) -> int:
        """The stored position, or the log's start for a projection that has to be rebuilt."""
        connection, replay_key = self._connection, keys.replay(self._projection.name)
        archive, projection = self._reader.snapshots.archive, self._projection
        if not connection.call("EXISTS", replay_key):
            position = self._projection.stored_position(connection)
            if position is not None and position <= log.head(connection):
                if archive.has_facts_after(position):
                    return position
                if not isinstance(projection, View):
                    return archive.start()
        with archive.base() as base:
            projection.clear(connection)
            if base.position and isinstance(projection, View):
                projection.load_base(connection, base)
        connection.call("DEL", replay_key)
        return base.position

    def _load_state(self) -> PoolState:
        snapshots = self._reader.snapshots
        state = snapshots.load(self._connection, at_most=self._position)
        if state.position > self._position:
            raise log.LogDamaged("the log's base has just moved, so the view starts from there.")
        for page in snapshots.archive.pages(self._connection, state.position):
            for logged in page[: self._position - state.position]:
                apply(state, logged)
            if state.position == self._position:
                break
        return state

    def _catch_up(self, state: PoolState, timeout_s: float) -> bool:
        name, archive = self._projection.name, self._reader.snapshots.archive
        entries, replays = log_reader.fetch(
            self._connection, archive, state.position, [name], timeout_s
        )
        if replays:
            return False
        # Subscribe before the slow part, or the reader of a busy pool would always be ahead.
        self._subscription = self._reader.subscribe(name, state.position + len(entries))
        if self._subscription:
            self._own_state = None
        if not entries:
            return self._is_intact()
        steps = [apply(state, logged) for logged in log.decode_page(entries, state.position)]
        self._write(state.position, steps, self._projection.select(state, steps))
        return True

    def _keep_up(self, subscription: Subscription, timeout_s: float) -> bool:
        if not subscription.ready.wait(timeout_s):
            return self._is_intact()
        gathers_first = self._projection.gather_s >= _LONG_GATHER_S
        if gathers_first and timeout_s and 0 < subscription.facts < log.PAGE:
            time.sleep(self._gather_s())
        with self._reader.borrow(subscription) as borrowed:
            if borrowed is None:
                return False
            position, steps = borrowed[0].position, borrowed[1]
            selected = self._projection.select(*borrowed)
        del borrowed  # or a write that hangs would keep a state that the reader has replaced
        self._write(position, steps, selected)
        if not gathers_first and 0 < len(steps) < log.PAGE:
            time.sleep(self._gather_s())
        return True

    def _write(self, position: int, steps: list[Step], selected: object) -> None:
        self._projection.write(self._connection, position, steps, selected)
        self._position = position
        self.has_written |= bool(steps)
        was_asked = any(step.logged.key for step in steps)
        self._since_asked = 0 if was_asked else self._since_asked + len(steps)

    def _is_intact(self) -> bool:
        """False if the projection's store was deleted or damaged since the last write."""
        return self._projection.stored_position(self._connection) == self._position

    def _gather_s(self) -> float:
        usual_s = self._projection.gather_s
        if self._since_asked <= _FACTS_UNTIL_SLOW:
            return usual_s
        return min(max(usual_s * _SLOW_FACTOR, _SLOW_LEAST_S), _SLOW_MOST_S)
