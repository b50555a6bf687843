"""Keeps the folders that restores replace, and later erases the jobs' environments in them."""

import logging
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from lull.admin.pool.layout import Folders
from lull.admin.pool.processes import running
from lull_events.store.connection import LOCAL_POOL

KEPT_DAYS = 7
NOTICE = "REDIS-FILES-EXPIRE"
UNFINISHED = "unfinished-restore-"  # the prefix of the folder in which a restore works
_PREFIX = "before-restore-"
_NOTICE_TEXT = f"""\
The pool's folder beside this file has jobs' environments in redis/. The restored pool deletes that
subfolder when this file is {KEPT_DAYS} days old. Delete this file to keep it.
"""

logger = logging.getLogger(__name__)


def move(folders: Folders) -> Path:
    """Moves the pool's folder aside, and returns its new path."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    kept = Path(tempfile.mkdtemp(dir=home_of(folders), prefix=f"{_PREFIX}{stamp}-"))
    (kept / NOTICE).write_text(_NOTICE_TEXT)
    return folders.root.rename(kept / folders.root.name)


def erase_expired(present: Folders) -> None:
    for notice in home_of(present).glob(f"{_PREFIX}*/{NOTICE}"):
        earlier = Folders(notice.with_name(present.root.name))
        with suppress(FileNotFoundError):
            is_due = time.time() > notice.stat().st_mtime + KEPT_DAYS * 86_400
            if is_due and earlier.redis.exists() and not running(earlier):
                shutil.rmtree(earlier.redis)
                logger.info("%s is deleted, with the environments in it", earlier.redis)
    for left in home_of(present).glob(f"{UNFINISHED}*/pool"):  # by a restore that was killed
        with suppress(FileNotFoundError):
            if time.time() > left.stat().st_mtime + KEPT_DAYS * 86_400:
                shutil.rmtree(left.parent)


def home_of(folders: Folders) -> Path:
    return folders.root.parents[0 if folders.root.name == LOCAL_POOL else 1]
