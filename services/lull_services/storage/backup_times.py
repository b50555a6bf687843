"""When this server last tried a timed backup, and when one last passed its check."""

from contextlib import suppress

import msgspec

from lull_events.host.files import write_private
from lull_services.storage.folder import ServerFolder

RETRY_S = 3600  # also the wait for a server's first backup


class BackupTimes(msgspec.Struct, frozen=True):
    tried_s: float = 0
    made_s: float = 0

    def is_due(self, interval_s: float, now_s: float) -> bool:
        """A time in the future counts for nothing, since the clock has been set back."""
        is_fresh = 0 <= now_s - self.made_s < interval_s
        return not (is_fresh or 0 <= now_s - self.tried_s < min(interval_s, RETRY_S))


def read(folder: ServerFolder) -> BackupTimes:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(folder.backups.read_bytes(), type=BackupTimes)
    return BackupTimes()


def write(folder: ServerFolder, times: BackupTimes) -> None:
    write_private(folder.backups, msgspec.json.encode(times))
