"""The desktop's own record of what has run on it, for its owner. It needs no server."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from lull_events.measures import Usage
from lull_formats import classad
from lull_workers.jobs.protocol import Assignment

MAX_BYTES = 16 * 2**20  # then the file becomes the older one of two


class Visit(Struct, frozen=True):
    job: str
    user: str
    program: str
    cpus: int
    memory_mb: int
    began_s: int
    ended_s: int | None = None  # None while it is here
    usage: Usage = Usage()


def visit_of(assignment: Assignment, began_s: int) -> Visit:
    user, program = (classad.string_in(assignment.ad.get(name)) for name in ("Owner", "Cmd"))
    name = os.path.basename(program)[:200]
    return Visit(assignment.job, user, name, assignment.cpus, assignment.memory_mb, began_s)


class Visits:
    def __init__(self, desktop_folder: Path) -> None:
        self._newer = desktop_folder / "visits.jsonl"
        self._older = desktop_folder / "visits.old.jsonl"

    def add(self, visit: Visit) -> None:
        with contextlib.suppress(OSError), self._newer.open("ab", buffering=0) as file:
            file.write(msgspec.json.encode(visit) + b"\n")
            if file.tell() > MAX_BYTES:
                self._newer.replace(self._older)

    def during(self, since_s: int, until_s: int) -> Iterator[Visit]:
        decode = msgspec.json.Decoder(Visit).decode
        for path in (self._older, self._newer):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):  # cut short by a full disk
                        visit = decode(line)
                        if visit.began_s <= until_s and (visit.ended_s or 0) >= since_s:
                            yield visit
