"""An attempt's file on the desktop: its assignment, then a line for each update.

The file is kept until the attempt's end has reached the pool. The supervisor holds a lock on it,
which shows that it is alive without trusting a process id.
"""

import contextlib
import os
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct, field

from lull_events.model.requests import AttemptUpdate
from lull_workers.base import protocol
from lull_workers.base.protocol import Assignment, CgroupPaths
from lull_workers.runtimes import shell_listener
from lull_workers.system import job_marker, locks
from lull_workers.system.linux.job_cgroups import JobCgroups


class JobFiles(Struct, frozen=True):
    """Where a job's files are on this machine, for whoever follows them."""

    account: str | None
    folder: str
    stdout: str
    stderr: str


class _Header(Struct, frozen=True):
    assignment: Assignment
    cgroup_paths: CgroupPaths | None = field(default=None, name="place")
    files: JobFiles | None = None


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, desktop_folder: Path, job: str, attempt: int) -> Self:
        return cls(desktop_folder / f"attempts/{job}-{attempt}")

    @classmethod
    def all_in(cls, desktop_folder: Path) -> list[Self]:
        return [cls(path) for path in sorted((desktop_folder / "attempts").glob("*"))]

    @property
    def mark(self) -> int:
        return job_marker.mark_of(str(self.path))

    def create(
        self,
        assignment: Assignment,
        cgroup_paths: CgroupPaths | None,
        files: JobFiles | None = None,
    ) -> int:
        """Creates and locks the file. The lock passes on with the descriptor that is returned."""
        descriptor = locks.hold_new(self.path)
        try:
            os.write(descriptor, protocol.encode(_Header(assignment, cgroup_paths, files)) + b"\n")
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def is_supervised(self) -> bool:
        return locks.is_held(self.path)

    def _header(self) -> _Header | None:
        try:
            return msgspec.json.decode(self.path.read_bytes().split(b"\n")[0], type=_Header)
        except (OSError, ValueError):
            return None

    def assignment(self) -> Assignment | None:
        header = self._header()
        return header.assignment if header else None

    def files(self) -> JobFiles | None:
        header = self._header()
        return header.files if header else None

    def updates(self) -> list[AttemptUpdate]:
        """The updates up to the first line that a power cut or a full disk has damaged."""
        found = []
        with contextlib.suppress(OSError, ValueError):
            for line in self.path.read_bytes().splitlines()[1:]:
                if isinstance(update := protocol.updates.decode(line), AttemptUpdate):
                    found.append(update)
        return found

    def kill_leftovers(self) -> None:
        """Kills the processes of a job whose supervisor has died."""
        job_marker.kill_marked(self.mark)
        if header := self._header():
            JobCgroups(header.cgroup_paths).dispose()
            with contextlib.suppress(OSError):
                os.unlink(self.path.parents[1] / shell_listener.address_of(header.assignment.key))

    def delete(self) -> None:
        locks.delete(self.path)
