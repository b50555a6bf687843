"""What this user has been told once, and is never told again."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from lull_workers.tray.workers import chosen_home


def _folder() -> Path:
    from platformdirs import user_state_path

    return chosen_home() or user_state_path("lull", appauthor=False)


def once(subject: str, tell: Callable[[], bool]) -> bool:
    """Calls `tell` unless it has ever succeeded for that subject. False if it is still to do.

    Nothing is told that cannot be recorded, or a full home would bring it back at every login.
    """
    folder = _folder()
    mark = folder / "told" / f"{zlib.crc32(subject.encode()):08x}"  # hashlib would load OpenSSL
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.parent.mkdir(exist_ok=True)
        mark.touch(exist_ok=False)
        if not tell():
            mark.unlink()
            return False
    return True
