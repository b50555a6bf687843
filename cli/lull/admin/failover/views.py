"""The standby's views: python -m lull.admin.failover.views FOLDER

The queue's view is in Redis, and so replicated. The history, the bills and the others in SQLite are
computed here from the standby's own copy of the log, so a takeover does not have to rebuild them.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from lull.admin.failover import own_redis
from lull.admin.pool.layout import Folders, PoolLayout
from lull_events.store import log
from lull_events.store.connection import Command, Connection, PoolDown
from lull_services.projections.accounting import Accounting
from lull_services.projections.activity import Activity
from lull_services.projections.history import History
from lull_services.projections.pinning import Pinning
from lull_services.projections.statistics import Statistics
from lull_services.projections.workflows import Workflows
from lull_services.storage import high_water
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.follower import Follower, Projection
from lull_services.storage.log_reader import LogReader
from lull_services.storage.process import start_service
from lull_services.storage.snapshots import Snapshots

_GATHER_S = 2.0


class _Reading(Connection):
    """Drops the views' notes of their progress, since Redis has those of the active server."""

    def __init__(self, redis: Connection) -> None:
        super().__init__(redis.token)
        self._redis = redis

    def pipeline(self, commands: Sequence[Command], block_s: float = 0.0) -> list[Any]:
        if any(command[0] in ("XADD", "DEL") for command in commands):
            return [[] for _ in commands]
        return self._redis.pipeline(commands, block_s)


def _follow(folder: ServerFolder, redis: Connection) -> None:
    """Returns when a view needs a new follower."""
    views: list[Projection[Any]] = [
        History(folder.history),
        Accounting(folder.accounting),
        Statistics(folder.statistics),
        Activity(folder.activity),
        Pinning(folder.pinning),
        Workflows(folder.workflows),
    ]
    high_water.checked_head(folder, redis)
    reader = LogReader(Snapshots.of(folder))
    reader.load(redis)  # first, so that a view that is behind the snapshot catches up by itself
    with ExitStack() as stack:
        followers = [stack.enter_context(closing(Follower(one, redis, reader))) for one in views]
        while True:
            if reader.advance(redis, 0) < log.PAGE and not any(f.is_catching_up for f in followers):
                time.sleep(_GATHER_S)
            if not all(follower.advance(0) for follower in followers):
                return


def main() -> None:
    folder, errors = start_service("projections"), ErrorLog("the standby's views")
    folders = Folders(folder.path.parent)
    redis = _Reading(own_redis.connect(folders, PoolLayout.read(folders)))
    while True:
        try:
            _follow(folder, redis)
        except Exception as error:  # whatever it is, the active server's views take over from here
            errors.warn(error, with_traceback=not isinstance(error, PoolDown | log.LogDamaged))
        time.sleep(_GATHER_S)


if __name__ == "__main__":
    main()
