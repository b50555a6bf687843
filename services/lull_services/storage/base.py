"""The base, which stands in for the facts that retention has deleted.

It is one zip file among the archive's segments, with the state and the SQLite views as of its
position. A reader that would have started at fact 1 starts there.
"""

import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import msgspec

from lull_events.model.facts import Logged
from lull_events.model.records import PoolState
from lull_events.store.log import LogDamaged

NAME = "base"
_POSITION, _STATE, _WORKFLOWS = "position", "state.json", "workflows.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


class Base:
    """Stays the same while it is open, even if the file is replaced."""

    def __init__(self, file: zipfile.ZipFile | None) -> None:
        self._file = file
        self.position = int(file.read(_POSITION)) if file else 0

    @classmethod
    @contextmanager
    def opened(cls, folder: Path) -> Iterator[Self]:
        """The base in an archive's folder, or else an empty one at position 0."""
        if not (path := folder / NAME).exists():
            yield cls(None)
            return
        try:
            with zipfile.ZipFile(path) as file:
                yield cls(file)
        except _DAMAGE as error:
            advice = "See 'Recovery' in docs/backup.md."
            raise LogDamaged(f"the log's base {path} is damaged ({error}). {advice}") from None

    def check(self) -> None:
        if self._file and (name := self._file.testzip()):
            raise zipfile.BadZipFile(f"the checksum of {name} does not match")

    def state(self) -> PoolState:
        if not self._file:
            return PoolState()
        return msgspec.json.decode(self._file.read(_STATE), type=PoolState)

    def workflow_facts(self) -> list[Logged]:
        """The facts of the workflows that were queued, in a base that has no view of them."""
        if not self._file or _WORKFLOWS not in self._file.namelist():
            return []
        return msgspec.json.decode(self._file.read(_WORKFLOWS), type=list[Logged])

    def extract(self, view: str, target: Path) -> bool:
        """Copies a view's SQLite file. False if the base has none of that name."""
        if not self._file or f"{view}.sqlite" not in self._file.namelist():
            return False
        with self._file.open(f"{view}.sqlite") as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return True


def write(path: Path, state: PoolState, views: Mapping[str, Path]) -> None:
    path.touch(mode=0o600)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as file:
        file.writestr(_POSITION, str(state.position))
        file.writestr(_STATE, msgspec.json.encode(state))
        for name, view in views.items():
            file.write(view, f"{name}.sqlite")
