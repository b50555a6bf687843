"""The private folders in which an executor keeps its calls and their results."""

import os
import shutil
import stat
import sys
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from lull.client.user_folder import UserFolder
from lull_formats.errors import InputError, LullError

SETUP, RUNNER = "lull-setup", "lull-runner.py"
_ABANDONED_S = 7 * 86_400
_TOUCH_S = 3600
_LONGEST_NAME = 200


class Workspace:
    """`scratch` lasts as long as the executor. With a name, the results lie in `kept` instead."""

    def __init__(self, name: str | None) -> None:
        top = UserFolder.default().path / "executor"
        self.kept = None if name is None else _private(_private(top) / "named", _file_name(name))
        self._temporary = _private(_private(top) / "temporary")
        _delete_abandoned(self._temporary)
        self.scratch = Path(tempfile.mkdtemp(dir=self._temporary))
        self.close = weakref.finalize(self, _delete_own, self.scratch, os.getpid())
        self._touched = time.monotonic()

    @property
    def is_named(self) -> bool:
        return self.kept is not None

    def new_folder(self) -> Path:
        """For one cluster. The names sort by age."""
        name = f"{time.time_ns():x}-{os.urandom(4).hex()}"
        return _private(self.kept or _private(self.scratch), name)

    def release(self, folder: Path) -> None:
        """Deletes what a cluster that has ended no longer needs."""
        if not self.is_named:
            return shutil.rmtree(folder, ignore_errors=True)
        for name in (SETUP, RUNNER):
            with suppress(OSError):
                (folder / name).unlink()
        return None

    def touch(self) -> None:
        """Shows other executors that the folder is in use."""
        if time.monotonic() > self._touched + _TOUCH_S:
            self._touched = time.monotonic()
            with suppress(OSError):
                os.utime(self.scratch)


def _file_name(name: object) -> str:
    text = quote(name, safe=" ", errors="replace") if isinstance(name, str) else ""
    if not text.strip(". ") or len(text) > _LONGEST_NAME:
        raise InputError(f"{name!r:.60} cannot be an executor's name", 'Give one such as "fits".')
    return text


def _private(folder: Path, *below: str) -> Path:
    """Makes a folder, or checks that nobody else could have put a pickle into it."""
    UserFolder.default().path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if sys.platform != "win32":
        status = folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise LullError(
                f"others can write to {folder}, and unpickling a result from there would run "
                "their code. Delete that folder."
            )
    return _private(folder / below[0], *below[1:]) if below else folder


def _delete_abandoned(temporary: Path) -> None:
    """Deletes the folders of programs that were killed."""
    for folder in temporary.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _ABANDONED_S:
                shutil.rmtree(folder)


def _delete_own(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # and not in a forked child
        shutil.rmtree(folder, ignore_errors=True)
