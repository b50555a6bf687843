"""Makes one backup, checks it, and thins out the older ones.

The keeper runs it as: python -m lull.admin.pool.timed_backup FOLDER
"""

import logging
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from lull.admin.pool import backup, restore, set_aside, thinning
from lull.admin.pool.layout import Folders
from lull.admin.pool.thinning import Backup
from lull_formats.durability import sync_folder
from lull_formats.errors import LullError
from lull_services.storage import backup_times
from lull_services.storage.folder import ServerFolder

_STAMP = "%Y%m%d-%H%M%S"  # in UTC

logger = logging.getLogger(__name__)


def make(folders: Folders) -> Path:
    """Only a file that has passed its check gets a backup's name, or replaces older ones."""
    server, now_s = ServerFolder(folders.server), time.time()
    upkeep, prefix = server.settings().upkeep, f"{folders.root.name}-timed-"
    folder = Path(upkeep.backup_folder or set_aside.home_of(folders) / "backups")
    if not upkeep.backup_folder:  # a missing BACKUP_DIR may be a disk that is not mounted
        folder.mkdir(mode=0o700, exist_ok=True)
    elif not folder.is_dir():
        raise LullError(f"there is no folder {folder}. Create it, or change BACKUP_DIR.")
    scratch = folder / f".{prefix}unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    _make_room(folders, folder, _backups_in(folder, prefix), now_s)
    target = folder / f"{prefix}{datetime.fromtimestamp(now_s, UTC):{_STAMP}}.tar"
    scratch.mkdir(mode=0o700)
    try:
        backup.write(folders, draft := scratch / target.name)
        restore.verify(draft, scratch / "check")
        draft.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    sync_folder(folder)
    backup_times.write(server, backup_times.BackupTimes(now_s, now_s))
    _delete(thinning.outdated(_backups_in(folder, prefix), now_s, upkeep.backup_keep_days))
    return target


def _backups_in(folder: Path, prefix: str) -> list[Backup]:
    found = []
    for path in folder.glob(f"{prefix}*.tar"):
        with suppress(ValueError):  # somebody else's file
            taken = datetime.strptime(path.stem.removeprefix(prefix), _STAMP).replace(tzinfo=UTC)
            found.append(Backup(taken.timestamp(), path.stat().st_size, path))
    return found


def _make_room(folders: Folders, folder: Path, backups: list[Backup], now_s: float) -> None:
    server, disk = ServerFolder(folders.server), shutil.disk_usage(folder)
    # The log counts twice, since the check unpacks it.
    needed = _size(server.files) + 2 * (_size(server.archive) + _size(folders.redis))
    is_pools_disk = folder.stat().st_dev == folders.root.stat().st_dev
    held = sum(one.size for one in backups)
    allowed = thinning.budget(disk.total, disk.free, held, is_pools_disk)
    if (unwanted := thinning.in_the_way(backups, now_s, needed, allowed)) is None:
        cause = f"{needed / 2**20:.0f} MB more would leave too little room in {folder}"
        raise LullError(f"{cause}. Free some, or set BACKUP_DIR to a folder on another disk.")
    _delete(unwanted)


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def _delete(backups: list[Backup]) -> None:
    for one in backups:
        one.path.unlink(missing_ok=True)
        logger.info("%s is deleted", one.path)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which deletes the unfinished files
    if sys.platform == "linux":
        os.nice(10)
    try:
        logger.info("%s is made and checked", make(Folders(Path(sys.argv[1]))))
    except (LullError, OSError) as error:
        logger.error("the backup has failed: %s", error)
