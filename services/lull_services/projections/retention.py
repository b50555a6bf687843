"""Replaces the log's old segments by a base: python -m lull_services.projections.retention FOLDER

The new base is the old one with those segments applied, so no live view is read, and none need be
right. The newest segment always stays, since it says where the archive ends.
"""

import fcntl
import logging
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile
from pathlib import Path

from lull_events.model import facts
from lull_events.store import log
from lull_formats.config.upkeep import DAY_S
from lull_formats.durability import sync_folder
from lull_formats.errors import LullError
from lull_services.projections import redating, timelines
from lull_services.projections.accounting import Accounting
from lull_services.projections.activity import Activity
from lull_services.projections.history import History
from lull_services.projections.pinning import Pinning
from lull_services.projections.statistics import Statistics
from lull_services.projections.workflows import Workflows
from lull_services.state.apply import apply
from lull_services.storage import base
from lull_services.storage.archive import Archive
from lull_services.storage.folder import ServerFolder
from lull_services.storage.process import start_service
from lull_services.storage.sqlite import is_complete, reading

_VIEWS = (History, Accounting, Statistics, Activity, Pinning, Workflows)

logger = logging.getLogger(__name__)


@contextmanager
def archive_locked(folder: ServerFolder) -> Iterator[None]:
    """Keeps retention from deleting segments that a backup is reading."""
    with folder.lock_file("archive").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def trim(folder: ServerFolder, before_ms: float) -> int:
    """Deletes the segments whose last fact is older than that, and returns the log's new start."""
    archive, scratch = Archive(folder.archive), folder.path / "unfinished-base"
    segments, start = archive.segments()[:-1], archive.start()
    old = takewhile(lambda one: facts.decode(one.facts()[-1]).at_ms < before_ms, segments)
    position = max([start, *(one.last for one in old)])
    shutil.rmtree(scratch, ignore_errors=True)
    with ExitStack() as stack:
        if position > start:
            scratch.mkdir(mode=0o700)
            stack.callback(shutil.rmtree, scratch)
            _build(archive, position, scratch)
        with archive_locked(folder):
            if position > start:
                (scratch / base.NAME).replace(archive.folder / base.NAME)
                sync_folder(archive.folder)
            for segment in segments:
                if segment.last <= position:
                    segment.path.unlink()
    return position


def _build(archive: Archive, position: int, scratch: Path) -> None:
    """Writes the base for that position into `scratch`, and reads it back."""
    files = {kind.name: scratch / f"{kind.name}.sqlite" for kind in _VIEWS}
    views = [kind(files[kind.name]) for kind in _VIEWS]
    with ExitStack() as stack, archive.base() as old:
        state = old.state()
        databases = {n: stack.enter_context(closing(sqlite3.connect(f))) for n, f in files.items()}
        for view in views:
            databases[view.name].executescript(view.schema)
            view.fill(databases[view.name], old, scratch)
        while state.position < position:
            page = log.decode_page(archive.entries(state.position), state.position)
            steps = [apply(state, logged) for logged in page]
            for view in views:
                view.record(databases[view.name], steps)
        for database in databases.values():
            database.commit()
        with databases[Activity.name] as activity:
            timelines.forget(activity, position)
    base.write(scratch / base.NAME, state, files)
    with (scratch / base.NAME).open("rb") as file:
        os.fsync(file.fileno())
    with base.Base.opened(scratch) as made:
        made.check()
        made.state()


def main() -> None:
    folder = start_service("retention")
    if sys.platform == "linux":
        os.nice(10)
    if not (days := folder.settings().upkeep.retention_days):
        return
    with reading(folder.accounting) as database:
        if not is_complete(database):
            return
        ahead_ms = redating.doubtful_ms(database)  # a wrong clock must not delete the log
    start = Archive(folder.archive).start()
    if (position := trim(folder, (time.time() - days * DAY_S) * 1000 - ahead_ms)) > start:
        logger.info("the facts up to %d are deleted", position)


if __name__ == "__main__":
    try:
        main()
    except (LullError, OSError, sqlite3.Error) as error:
        sys.exit(f"The log is not trimmed: {error}")
