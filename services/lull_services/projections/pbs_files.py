"""Writes the billed attempts into daily PBS files.

A bookmark beside the files holds the serial number of the last attempt written. A replay gives the
attempts the same numbers, so nothing is written twice. After a restore, jobs that run again get new
numbers. So if the bookmark is from another epoch, the writer skips the jobs that the files have.
A workflow's nodes even get new ids, so they are known by their places, which it lists as it goes.
"""

import fcntl
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lull_events.host.files import replace_file, write_private
from lull_formats.errors import LullError
from lull_formats.pbs import files
from lull_formats.pbs.usage import Query, Run
from lull_formats.pbs.writing import Filing, record
from lull_services.projections import accounting, redating
from lull_services.storage.epoch import Epoch
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.sqlite import is_complete, reading

POLL_S = 1.0
_BOOKMARK = ".bookmark"
_BILLED = ".already-billed"
_PLACES = ".nodes"
_LOCK = ".lock"
_PAGE = 5000
_JOB = re.compile(r"(\d+)\[(\d+)\]")


class _Bookmark(Struct, frozen=True, omit_defaults=True):
    serial: int = 0
    # Saved before each append, so that a partial append can be truncated after a crash.
    file: str = ""
    size: int = 0
    epoch: str = ""
    others: dict[str, int] = {}  # the serial numbers at which other epochs have stopped
    corrected: int = 0  # the position of the last correction of the clock that the files follow


class PbsFiles:
    def __init__(
        self, database: Path, folder: Path, server: str, epoch: Epoch | None = None
    ) -> None:
        self._database = database
        self._folder = folder
        self._server = server
        self._epoch = epoch or Epoch()
        self._lock: BinaryIO | None = None

    def write_forever(self) -> NoReturn:
        errors = ErrorLog(f"PBS files in {self._folder}")
        while True:
            try:
                self._hold_folder()
                while self.write_some():
                    errors.clear()
            except (OSError, LullError, sqlite3.Error, msgspec.DecodeError) as error:
                errors.warn(error)
            time.sleep(POLL_S)

    def _hold_folder(self) -> None:
        """Lock the folder, since a copy of the pool would have the same PBS_ACCT_DIR."""
        path = self._folder / _LOCK
        if self._lock is None or not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = path.open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LullError("another pool writes there. Give each its own PBS_ACCT_DIR.") from None

    def write_some(self) -> bool:
        """Write the next page of attempts. True if there may be more."""
        if not self._database.exists():
            return False
        mark = self._bookmark()
        with reading(self._database) as database:
            database.execute("BEGIN")  # so that no correction falls between two queries
            if mark is None or mark.epoch != self._epoch.id:
                if not is_complete(database):
                    return False
                mark = self._take_over(mark or _Bookmark(), database)
            if misdated := redating.misdated_after(database, mark.corrected):
                mark = self._take_out(mark, misdated, redating.last_correction(database))
            page = accounting.attempts(database, Query(), mark.serial, _PAGE)
            places = accounting.places_of(database, [run.job for _, _, run in page])
        billed = self._already_billed() if page else set()
        billed.update([job for job, place in places.items() if place in billed])
        self._list_places({job: place for job, place in places.items() if job not in billed})
        for day, same_day in groupby(page, lambda row: row[2].day):
            rows = list(same_day)
            due = (row for row in rows if row[2].job not in billed)
            if text := "".join(record(run, filing, self._server) for _, filing, run in due):
                self._append(mark, day.replace("-", ""), text.encode())
            self._save(mark := replace(mark, serial=rows[-1][0], file="", size=0))
        return len(page) == _PAGE

    def _take_out(
        self, mark: _Bookmark, misdated: list[tuple[int, Filing, Run]], corrected: int
    ) -> _Bookmark:
        """Deletes the records that a wrong clock has dated, and goes back to write them again."""
        self._cut_torn_append(mark)
        self._save(mark := replace(mark, file="", size=0))
        wrong: dict[str, set[bytes]] = {}
        for _, filing, run in misdated:
            line = record(run, filing, self._server).encode()
            wrong.setdefault(run.day.replace("-", ""), set()).add(line)
        for name, lines in wrong.items():
            with suppress(FileNotFoundError):
                mode = (path := self._folder / name).stat().st_mode & 0o777
                kept = [one for one in path.read_bytes().splitlines(True) if one not in lines]
                if kept:
                    replace_file(path, b"".join(kept), mode)
                else:
                    path.unlink()
        serial = min(mark.serial, min(row[0] for row in misdated) - 1)
        self._save(mark := replace(mark, serial=serial, corrected=corrected))
        return mark

    def _cut_torn_append(self, mark: _Bookmark) -> None:
        if mark.file and (torn := self._folder / mark.file).exists():
            os.truncate(torn, min(mark.size, torn.stat().st_size))

    def _bookmark(self) -> _Bookmark | None:
        """Read the bookmark. None if the folder has PBS files but no valid bookmark."""
        try:
            return msgspec.json.decode((self._folder / _BOOKMARK).read_bytes(), type=_Bookmark)
        except (FileNotFoundError, msgspec.DecodeError):
            return None if any(self._folder.glob("[!.]*")) else _Bookmark(epoch=self._epoch.id)

    def _take_over(self, mark: _Bookmark, database: sqlite3.Connection) -> _Bookmark:
        """Adopts a folder whose bookmark is missing or from another epoch."""
        self._cut_torn_append(mark)
        serial = mark.others.get(self._epoch.id, min(mark.serial, self._epoch.restored_rows))
        suffix = f".{self._server}"
        others, billed = mark.others | {mark.epoch: mark.serial}, self._already_billed()
        for epoch, jobs in self._epoch.billed_since.items():  # whose files may have been moved
            billed.update(job for job, row in jobs.items() if row <= others.get(epoch, 0))
        for run in files.read([str(self._folder)], lambda *_: None):
            if run.billed and (found := _JOB.match(run.job)) and run.job[found.end() :] == suffix:
                billed.add(".".join(found.groups()))
        passed = database.execute("SELECT job FROM attempts WHERE serial <= ?", (serial,))
        billed.difference_update(job for (job,) in passed)
        billed.update([place for job, place in self._listed_places() if job in billed])
        write_private(self._folder / _BILLED, msgspec.json.encode(sorted(billed)))
        corrected = redating.last_correction(database)
        taken = _Bookmark(serial, epoch=self._epoch.id, others=others, corrected=corrected)
        self._save(taken)
        return taken

    def _list_places(self, places: dict[str, str | None]) -> None:
        """Lists nodes' places before their records are written. One without a record is ignored."""
        if text := "".join(f"\n{job} {place} " for job, place in places.items() if place):
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / _PLACES).open("a") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())

    def _listed_places(self) -> Iterator[tuple[str, str]]:
        with suppress(FileNotFoundError), (self._folder / _PLACES).open(errors="replace") as file:
            for line in file:
                if len(words := line.split(" ")) == 3:  # or else a crash has cut it short
                    yield words[0], words[1]

    def _already_billed(self) -> set[str]:
        """The job ids and node places that an earlier epoch has written to the files."""
        path = self._folder / _BILLED
        return msgspec.json.decode(path.read_bytes(), type=set[str]) if path.exists() else set()

    def _append(self, mark: _Bookmark, name: str, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            if mark.file == name and file.tell() >= mark.size:
                file.truncate(mark.size)
            else:
                self._save(replace(mark, file=name, size=file.tell()))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _save(self, mark: _Bookmark) -> None:
        write_private(self._folder / _BOOKMARK, msgspec.json.encode(mark))
