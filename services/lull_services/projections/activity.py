"""Job timelines and the pool's utilisation, in one SQLite file for the status page."""

import sqlite3
import time
from contextlib import suppress

from lull_events.model import keys
from lull_events.store import log
from lull_events.store.connection import Connection
from lull_services.projections import timelines, utilisation
from lull_services.state.apply import Step
from lull_services.storage.archive import Archive
from lull_services.storage.folder import ServerFolder
from lull_services.storage.sqlite import SqliteProjection

_SEEN_EVERY_S = 2.0


class Activity(SqliteProjection):
    name = keys.ACTIVITY_VIEW
    gather_s = 0.25
    schema = timelines.SCHEMA + utilisation.SCHEMA
    _forgotten = 0  # the position up to which this process has deleted the timelines
    _seen_at = 0.0

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        timelines.record(database, steps)
        utilisation.record(database, steps)

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: None
    ) -> None:
        super().write(connection, position, steps, selected)
        self._note_alive(connection, position)

    def _note_alive(self, connection: Connection, position: int) -> None:
        """Lets the public page, which cannot ask Redis, tell that its figures are current."""
        if time.monotonic() >= self._seen_at + _SEEN_EVERY_S:
            is_current = log.head(connection) - position < log.PAGE
            if is_current and connection.has_subscriber(keys.SCHEDULER_CHANNEL):
                self._seen_at = time.monotonic()
                ServerFolder(self._path.parent).activity_seen.touch()

    def stored_position(self, connection: Connection) -> int | None:
        """Also drops the timelines' copies of the facts that retention has deleted."""
        if (position := super().stored_position(connection)) is not None:
            self._note_alive(connection, position)
            with suppress(log.LogDamaged):
                start = Archive(ServerFolder(self._path.parent).archive).start()
                if start > self._forgotten:
                    with self._open() as database:
                        timelines.forget(database, start)
                    self._forgotten = start
        return position
