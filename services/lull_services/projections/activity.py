"""Job timelines and the pool's utilisation, in one SQLite file for the status page."""

import sqlite3
from contextlib import suppress

from lull_events.model import keys
from lull_events.store.connection import Connection
from lull_events.store.log import LogDamaged
from lull_services.projections import timelines, utilisation
from lull_services.state.apply import Step
from lull_services.storage.archive import Archive
from lull_services.storage.folder import ServerFolder
from lull_services.storage.sqlite import SqliteProjection


class Activity(SqliteProjection):
    name = keys.ACTIVITY_VIEW
    gather_s = 0.25
    schema = timelines.SCHEMA + utilisation.SCHEMA
    _forgotten = 0  # the position up to which this process has deleted the timelines

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        timelines.record(database, steps)
        utilisation.record(database, steps)

    def stored_position(self, connection: Connection) -> int | None:
        """Also drops the timelines' copies of the facts that retention has deleted."""
        if (position := super().stored_position(connection)) is not None:
            with suppress(LogDamaged):
                start = Archive(ServerFolder(self._path.parent).archive).start()
                if start > self._forgotten:
                    with self._open() as database:
                        timelines.forget(database, start)
                    self._forgotten = start
        return position
