"""Writes the billed attempts into daily PBS files.

This is an outside effect, with a bookmark of its own. A rebuild gives the attempts the same serial
numbers, so nothing is written twice.
"""

import logging
import os
import sqlite3
import time
from itertools import groupby
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct

from lull_events.files import write_private
from lull_formats.pbs.usage import Query
from lull_formats.pbs.writing import record
from lull_services.projections import accounting
from lull_services.projections.sqlite import reading

LOOK_S = 1.0
_BOOKMARK = ".bookmark"
_PAGE = 5000

logger = logging.getLogger(__name__)


class _Bookmark(Struct, frozen=True):
    serial: int = 0
    # Noted before a write, so that what a crash leaves of it can be cut off.
    file: str = ""
    size: int = 0


class PbsFiles:
    def __init__(self, database: Path, folder: Path, server: str) -> None:
        self._database = database
        self._folder = folder
        self._server = server

    def write_forever(self) -> NoReturn:
        complaint = ""
        while True:
            try:
                while self.write_some():
                    complaint = ""
            except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
                if str(error) != complaint:
                    logger.warning("PBS files in %s: %s", self._folder, complaint := str(error))
            time.sleep(LOOK_S)

    def write_some(self) -> bool:
        """True if there may be more."""
        if not self._database.exists():
            return False
        mark = _bookmark_in(self._folder)
        with reading(self._database) as database:
            page = accounting.attempts(database, Query(), mark.serial, _PAGE)
        for day, same_day in groupby(page, lambda row: row[2].day):
            rows = list(same_day)
            text = "".join(record(run, filing, self._server) for _, filing, run in rows)
            self._append(mark, day.replace("-", ""), text.encode())
            self._save(mark := _Bookmark(rows[-1][0]))
        return len(page) == _PAGE

    def _append(self, mark: _Bookmark, name: str, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            if mark.file == name and file.tell() >= mark.size:
                file.truncate(mark.size)
            else:
                self._save(_Bookmark(mark.serial, name, file.tell()))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _save(self, mark: _Bookmark) -> None:
        write_private(self._folder / _BOOKMARK, msgspec.json.encode(mark))


def _bookmark_in(folder: Path) -> _Bookmark:
    path = folder / _BOOKMARK
    return msgspec.json.decode(path.read_bytes(), type=_Bookmark) if path.exists() else _Bookmark()


def go_on_after(folder: Path, billed: int) -> None:
    """For a restored pool, whose later attempts get serial numbers that were written before."""
    if _bookmark_in(folder).serial > billed:
        write_private(folder / _BOOKMARK, msgspec.json.encode(_Bookmark(billed)))
