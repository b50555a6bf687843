"""One control group's files, in either version."""

import contextlib
import os

from lull_workers.jobs.protocol import Location


def read(path: str) -> bytes:
    """A small file of the kernel's. Empty if it is missing, or its process has gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 8192), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def figures(path: str, first: int | None = None) -> dict[str, int]:
    """Of a file whose lines each start with a name and a number, or of its first few lines."""
    lines = (line.split() for line in read(path).decode(errors="replace").splitlines()[:first])
    return {
        words[0].rstrip(":"): int(words[1]) for words in lines if words[1:] and words[1].isdecimal()
    }


class Group:
    def __init__(self, location: Location) -> None:
        self.path = location.path
        self.v2 = location.version == 2

    def create(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.path)

    def enter(self) -> None:
        """Moving oneself is far cheaper than being moved, and moving one thread cheaper still."""
        self.write("cgroup.procs" if self.v2 else "tasks", 0)

    def pids(self) -> set[int]:
        return set(map(int, self.read("cgroup.procs").split()))

    def read(self, name: str) -> bytes:
        return read(f"{self.path}/{name}")

    def number(self, name: str) -> int:
        """0 for a missing file, and for "max"."""
        text = self.read(name).strip()
        return int(text) if text.isdigit() else 0

    def figures(self, name: str) -> dict[str, int]:
        return figures(f"{self.path}/{name}")

    def write(self, name: str, value: object) -> None:
        write(f"{self.path}/{name}", value)

    def offer(self, name: str, value: object) -> bool:
        """For a setting that this kernel may lack or refuse."""
        try:
            self.write(name, value)
        except OSError:
            return False
        return True


def remove(path: str) -> bool:
    """The group and those below it, as far as they hold no process. True if it is gone."""
    for folder, _, _ in os.walk(path, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not os.path.exists(path)
