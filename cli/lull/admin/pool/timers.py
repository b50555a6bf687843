"""Says when the active server's keeper starts the programs that run now and then."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from lull.admin.pool.layout import Folders, Service
from lull_formats.config.upkeep import DAY_S
from lull_services.storage import backup_times
from lull_services.storage.folder import ServerFolder
from lull_workers.base.entry_points import command_for

BACKUP = Service("backup", "backup")
RETENTION = Service("retention", "retention")
_LOOK_S = 5.0
_RETENTION_S = 3600.0


class Timers:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._look_at = self._trim_at = time.monotonic() + _LOOK_S

    def due(self) -> Iterator[tuple[Service, list[str]]]:
        if time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_S
        server = ServerFolder(self._folders.server)
        settings, times, now_s = server.settings(), backup_times.read(server), time.time()
        if settings.backup_interval_s and times.is_due(settings.backup_interval_s, now_s):
            backup_times.write(server, replace(times, tried_s=now_s))
            if times.tried_s:  # a new pool has nothing to lose yet
                yield BACKUP, command_for("lull.admin.pool.timed_backup", str(self._folders.root))
        if (days := settings.upkeep.retention_days) and time.monotonic() >= self._trim_at:
            self._trim_at = time.monotonic() + min(_RETENTION_S, days * DAY_S)
            yield RETENTION, command_for("lull_services.projections.retention", str(server.path))
