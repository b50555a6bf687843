"""Moves the facts before the oldest snapshot from Redis to disk, to bound Redis's memory."""

import time
from typing import NoReturn

from lull_events.model import keys
from lull_events.model.access import Token
from lull_events.store.connection import Connection, PoolDown
from lull_formats.errors import LullError
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots

POLL_S = 2.0


def archive_forever(token: Token, snapshots: Snapshots) -> NoReturn:
    connection, archived = Connection(token, timeout_s=30), 0
    errors = ErrorLog("the log stays in Redis")
    while True:
        time.sleep(POLL_S)
        try:
            if (oldest := min(snapshots.positions(), default=0)) != archived:
                move_to_disk(connection, snapshots, oldest)
                archived = oldest
                errors.clear()
        except PoolDown:
            continue
        except (LullError, OSError) as error:
            errors.warn(error)


def move_to_disk(connection: Connection, snapshots: Snapshots, kept: int) -> None:
    """Archive the facts before `kept`. That fact stays, since a snapshot's checksum includes it."""
    if snapshots.is_intact(kept, connection):  # otherwise the snapshot may be of another log
        snapshots.archive.copy_from(connection, kept - 1)
        if (folder := ServerFolder(snapshots.archive.folder.parent)).standing.exists():
            from lull_services.storage.standby import copies

            # The standby's Redis is trimmed with this one.
            copies.secure(folder, [*folder.archive.glob("*"), *folder.snapshots.glob("*")])
        connection.call("XTRIM", keys.LOG, "MINID", kept)
