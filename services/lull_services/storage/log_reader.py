"""Decodes and applies each fact once, and passes the steps to every subscribed projection.

The reader runs no projection's code, so a projection cannot stall it:

- Steps hold only frozen records, so they stay true while later facts are applied.
- The state does change. A projection borrows it together with its whole backlog, which puts both
  at the same position. If the projection keeps the state too long, the reader goes on with a copy.
- A backlog is bounded. Past the bound the reader cancels the subscription, and the projection
  catches up by itself.
"""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Condition, Event
from typing import NamedTuple, NoReturn

from lull_events.model import keys
from lull_events.model.records import PoolState
from lull_events.store import log
from lull_events.store.connection import Connection, PoolDown, StreamEntry, count_fitting, xread
from lull_services.state.apply import Step, apply
from lull_services.storage import high_water
from lull_services.storage.archive import Archive
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots, copy_of

IDLE_CHECK_S = 1.0
BYTES_PER_WRITE = 16 * 2**20  # of facts; Redis limits the size of a transaction
BACKLOG_FACTS = 20_000
BACKLOG_CHANGES = 200_000
BORROW_S = 0.25  # how long the reader waits for a borrowed state before it copies the state
_GATHER_S = 0.002
_START_S = 0.5  # how long a starting reader waits for the projections to subscribe

logger = logging.getLogger(__name__)


class Page(NamedTuple):
    """Steps that were read together."""

    steps: list[Step]
    size: int  # of the encoded facts, in bytes
    changes: int


class Subscription:
    """One projection's backlog. Only the reader changes it, under the reader's lock."""

    def __init__(self, name: str, after: int) -> None:
        self.name = name
        self.after = after  # the projection already has the facts up to this position
        self.backlog: list[Page] = []
        self.facts = self.size = self.changes = 0  # the backlog's totals
        self.is_cancelled = False
        self.ready = Event()  # set when there is something to take, or on cancellation

    def add(self, page: Page) -> None:
        self.backlog.append(page)
        self.facts += len(page.steps)
        self.size += page.size
        self.changes += page.changes

    def take(self) -> list[Step]:
        pages, self.backlog = self.backlog, []
        self.facts = self.size = self.changes = 0
        return [step for page in pages for step in page.steps]

    def is_overfull(self) -> bool:
        """The largest page does not count, since a single fact may be about a million jobs."""

        def exceeds(total: int, limit: int, parts: Iterator[int]) -> bool:
            return total > limit and total - max(parts) > limit

        return (
            self.facts > BACKLOG_FACTS
            or exceeds(self.size, BYTES_PER_WRITE, (page.size for page in self.backlog))
            or exceeds(self.changes, BACKLOG_CHANGES, (page.changes for page in self.backlog))
        )


class LogReader:
    """One thread calls `load` and `advance`. The projections' threads call the other methods."""

    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._lock = Condition()
        self._state = PoolState()
        self._is_loaded = False
        self._is_broken = False
        self._subscriptions: set[Subscription] = set()
        self._borrowers: set[Subscription] = set()

    def subscribe(self, name: str, after: int) -> Subscription | None:
        """Queue the steps after that position. None if the reader has already passed it."""
        with self._lock:
            if self._is_broken or after < self._state.position:
                return None
            self._subscriptions.add(subscription := Subscription(name, after))
            if self._is_loaded and after == self._state.position:
                subscription.ready.set()
            self._lock.notify_all()
            return subscription

    def cancel(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.discard(subscription)
            subscription.is_cancelled = True
            subscription.take()
            subscription.ready.set()

    @contextmanager
    def borrow(self, subscription: Subscription) -> Iterator[tuple[PoolState, list[Step]] | None]:
        """Take a ready backlog, with the state after its last step. None if it was cancelled.

        The state does not change inside the block, and must not be used after it.
        """
        with self._lock:
            borrowed = None if subscription.is_cancelled else (self._state, subscription.take())
            subscription.ready.clear()
            self._borrowers.add(subscription)
        try:
            yield borrowed
        finally:
            with self._lock:
                self._borrowers.discard(subscription)
                self._lock.notify_all()

    def load(self, connection: Connection, subscribers: int = 0) -> None:
        """Start from the latest snapshot, and wait briefly for that many subscribers.

        A projection that subscribes before the first `advance` needs no state of its own.
        """
        state = self.snapshots.load(connection)
        with self._lock:
            self._state, self._is_loaded = state, True
            for subscription in list(self._subscriptions):
                if subscription.after < state.position:
                    self.cancel(subscription)
                elif subscription.after == state.position:
                    subscription.ready.set()
            self._lock.wait_for(lambda: len(self._subscriptions) >= subscribers, _START_S)

    def unload(self, is_broken: bool) -> None:
        """Drop the state and every subscription after an error.

        A broken reader refuses subscriptions until it has reached the log's end again. Meanwhile
        each projection reads the log by itself, as far as it can.
        """
        with self._lock:
            self._state, self._is_loaded, self._is_broken = PoolState(), False, is_broken
            for subscription in list(self._subscriptions):
                self.cancel(subscription)

    def advance(self, connection: Connection, timeout_s: float) -> int:
        """Apply the facts that arrive within that time, and return their number."""
        with self._lock:
            position, watched = self._state.position, list(self._subscriptions)
        names = {subscription.name for subscription in watched}
        entries, replays = fetch(connection, self.snapshots.archive, position, names, timeout_s)
        for subscription in watched:
            if subscription.name in replays:
                self.cancel(subscription)
        if entries:
            self._apply(entries, position)
        if self._is_broken and self._state.position >= log.head(connection):
            self._is_broken = False
        return len(entries)

    def _apply(self, entries: list[StreamEntry], after: int) -> None:
        facts = log.decode_page(entries, after)
        with self._lock:
            if not self._lock.wait_for(lambda: not self._borrowers, BORROW_S):
                self._state = copy_of(self._state)
                self._borrowers.clear()
            try:
                steps = [apply(self._state, logged) for logged in facts]
            except Exception:
                self.unload(is_broken=True)  # before anybody borrows the half-changed state
                raise
            self._publish(steps, sum(len(fields[1]) for _, fields in entries))

    def _publish(self, steps: list[Step], size: int) -> None:
        position, changes = self._state.position, sum(len(step.changes) for step in steps)
        for subscription in list(self._subscriptions):
            if subscription.after > position:
                continue
            known = max(subscription.after - (position - len(steps)), 0)
            subscription.add(Page(steps[known:], size, changes))
            if subscription.is_overfull():
                logger.info("%s has fallen behind, and will catch up by itself", subscription.name)
                self.cancel(subscription)
            elif not subscription.ready.is_set():
                subscription.ready.set()


def read_forever(reader: LogReader, folder: ServerFolder, subscribers: int) -> NoReturn:
    token, errors = folder.token(), ErrorLog("the log's reader")
    while True:
        try:
            with Connection(token, timeout_s=30) as connection:
                high_water.checked_head(folder, connection)
                reader.load(connection, subscribers)
                while True:
                    if reader.advance(connection, IDLE_CHECK_S) < log.PAGE:
                        errors.clear()
                        time.sleep(_GATHER_S)
        except Exception as error:
            reader.unload(is_broken=not isinstance(error, PoolDown))
            wait_after(error, errors)


def wait_after(error: Exception, errors: ErrorLog) -> None:
    """Log a failure to follow the log, and pause before the next try."""
    errors.warn(error, with_traceback=not isinstance(error, PoolDown | log.LogDamaged))
    time.sleep(0.1 if isinstance(error, PoolDown) else 1)


def fetch(
    connection: Connection, archive: Archive, after: int, names: Collection[str], timeout_s: float
) -> tuple[list[StreamEntry], set[str]]:
    """Wait for the next page of the log, or for a request to replay one of the named projections.

    Returns the page, and the names whose replay is requested.
    """
    command = xread({keys.LOG: after, **{keys.replay(n): 0 for n in names}}, log.PAGE, timeout_s)
    streams = dict(connection.call(*command, block_s=timeout_s) or ())
    entries = archive.completed(streams.get(keys.LOG.encode(), []), after)
    fitting = count_fitting((len(fields[1]) for _, fields in entries), BYTES_PER_WRITE)
    return entries[:fitting], {name for name in names if keys.replay(name).encode() in streams}
