"""`JobEventLog` and `JobEvent`: reading a job log as it grows."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, ClassVar

from .classad import ClassAd
from .enums import JobEventType
from .errors import HTCondorException
from .event_text import attributes_of

_END = re.compile(rb"\.\.\.\r?\n")
_LONGEST_EVENT = 16 * 2**20
_CHECK_S = 0.05


class JobEvent(Mapping[str, Any]):
    _types: ClassVar[Any] = JobEventType

    def __init__(self, data: ClassAd, event_text: str) -> None:
        self._data = data
        self._text = event_text

    @property
    def type(self) -> Any:
        return self._types(self["EventTypeNumber"])

    @property
    def cluster(self) -> int:
        return int(self.get("Cluster", -1))

    @property
    def proc(self) -> int:
        return int(self.get("Proc", -1))

    @property
    def timestamp(self) -> int:
        return int(datetime.fromisoformat(self["EventTime"].replace("Z", "+00:00")).timestamp())

    def __getitem__(self, name: str) -> Any:
        return self._data[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        job = f"cluster={self.cluster}, proc={self.proc}"
        return f"JobEvent(type={self.type}, {job}, timestamp={self.timestamp})"


class JobEventLog:
    _event: ClassVar[type[JobEvent]] = JobEvent
    _error: ClassVar[type[Exception]] = HTCondorException

    def __init__(self, filename: str) -> None:
        self._file: BinaryIO | None = None
        if not os.fspath(filename):
            raise ValueError("filename must not be empty")
        self._path = os.path.abspath(filename)
        self._offset = 0  # of the next event
        self._deadline: float | None = None
        self._open()

    def _open(self) -> None:
        try:
            self._file = open(self._path, "rb")  # noqa: SIM115
        except OSError as error:
            raise self._error(f"cannot read the job log {self._path}: {error.strerror}") from None

    def events(self, stop_after: float | None = None) -> JobEventLog:
        """Iterating ends once there is no event and that many seconds have passed, or never."""
        if not (stop_after is None or isinstance(stop_after, (int, float))):
            raise TypeError("stop_after must be a number of seconds, or None")
        self._deadline = None if stop_after is None else time.time() + stop_after
        return self

    def __iter__(self) -> JobEventLog:
        return self

    def __next__(self) -> JobEvent:
        while (text := self._next_text()) is None:
            if not self._file or (self._deadline is not None and time.time() >= self._deadline):
                raise StopIteration
            time.sleep(_CHECK_S)
        if (attributes := attributes_of(text)) is None:
            raise self._error(f"{self._path} holds text that is not an event: {text[:60]!r}")
        return self._event(ClassAd(attributes), text)

    def _next_text(self) -> str | None:
        """The next event, unless it is still being written."""
        if not (file := self._file):
            return None
        file.seek(self._offset)
        event = bytearray()
        while line := file.readline(_LONGEST_EVENT):
            if _END.fullmatch(line):
                self._offset = file.tell()
                return event.decode(errors="replace").lstrip()
            event += line
            if len(event) > _LONGEST_EVENT or event.startswith((b"<", b"{")):
                raise self._error(f"{self._path} is not a job log in HTCondor's text format")
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    __del__ = close

    def __enter__(self) -> JobEventLog:
        return self.events()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_file": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._open()
