"""What this user was last told about each subject, so that nothing is told twice in a row."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from lull_workers.tray.workers import chosen_home


def _folder() -> Path:
    from platformdirs import user_state_path

    return chosen_home() or user_state_path("lull", appauthor=False)


def once(subject: str, news: str, tell: Callable[[], bool]) -> bool:
    """Calls `tell` unless that news is the last on its subject. False if it is still to do.

    Nothing is told that cannot be recorded, or a full home would bring it back at every login.
    """
    folder = _folder()
    mark = folder / "told" / f"{zlib.crc32(subject.encode()):08x}"  # hashlib would load OpenSSL
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.parent.mkdir(exist_ok=True)
        if mark.exists() and mark.read_bytes() == news.encode():
            return True
        mark.write_bytes(news.encode())
        if not tell():
            mark.unlink()
            return False
    return True
