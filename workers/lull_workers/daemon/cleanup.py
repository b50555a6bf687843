"""Removes the folders of attempts that have ended, and what the caches need no longer keep."""

import base64
import os
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from lull_formats import classad
from lull_workers.base import disk_limit
from lull_workers.base.setup import Setup
from lull_workers.hooks.scratch import KEY_SUFFIX
from lull_workers.supervisor.journal import Journal
from lull_workers.system import IS_LINUX, disk, rights
from lull_workers.transfer.cache import CACHE
from lull_workers.transfer.software import cache as software_cache

CHECKPOINT_SUFFIX = ".checkpoint"  # of the folder through which a job's checkpoints pass
KEPT_S = 600  # after a user's last job here, since their next may want the same files
LONGEST_KEPT_S = 86_400  # without being used

cleanup_is_due = threading.Event()


def sandbox_name(job: str, attempt: int) -> str:
    """A name for the attempt's folder that other users cannot guess. They cannot list it either."""
    return f"{job}-{attempt}-{base64.b32encode(os.urandom(5)).decode().lower()}"


def link_to_short_path(link: Path) -> None:
    """Makes `link` lead to a private folder in /var/tmp, if there can be one.

    A socket's path has at most 107 bytes, and programs make sockets in TMPDIR. A personal pool's
    own folder lies too deep for that, and may be on NFS.
    """
    with suppress(OSError):
        if link.is_symlink():
            if link.exists() and link.stat().st_uid == link.lstat().st_uid:
                return
            link.unlink()
        elif link.exists():
            link.rmdir()
        if disk.SHORT_TMP:
            link.symlink_to(tempfile.mkdtemp(prefix="lull-", dir=disk.SHORT_TMP))


def remove_short_path(link: Path) -> None:
    with suppress(OSError):
        link.readlink().rmdir()
        link.unlink()


def clean_forever(folder: Path, sandboxes: Path) -> NoReturn:
    while True:
        cleanup_is_due.clear()
        with suppress(OSError):
            clean(folder, sandboxes)
            os.utime(sandboxes)  # otherwise the system would delete the folder as unused
        with suppress(OSError):
            _trim_software(folder)
        cleanup_is_due.wait(KEPT_S / 2)


def _trim_software(folder: Path) -> None:
    """Removes software that has expired, and more if the owner's disk has become short."""
    setup = Setup.read(folder)
    top, settings = str(setup.software_cache(folder)), setup.settings
    spare = disk_limit.spare_bytes(*disk.space(top), settings.reserved_disk_mb)
    software_cache.make_room(top, 0, settings.software_cache_mb * 2**20, spare)


def clean(folder: Path, sandboxes: Path) -> None:
    # Listed first, since a job's journal is made before its folder.
    found = list(sandboxes.glob("*"))
    here = [one for journal in Journal.all_in(folder) if (one := journal.assignment())]
    live = {f"{one.job}-{one.attempt}" for one in here}
    for sandbox in found:
        if sandbox.name.rpartition("-")[0] not in live:
            if IS_LINUX and sandbox.name.endswith(KEY_SUFFIX):  # its supervisor has died
                from lull_workers.hooks.encryption import forget_key

                forget_key(str(sandbox))
            rights.remove_tree(sandbox)
    users = {classad.string_in(one.ad.get("Owner")) for one in here}
    for cache in (folder / CACHE).glob("*"):
        if cache.name in users:
            os.utime(cache)
        elif time.time() - cache.stat().st_mtime > KEPT_S:
            rights.remove_tree(cache)
        for file in cache.glob("*"):
            if time.time() - file.stat().st_mtime > LONGEST_KEPT_S:
                file.unlink()
