"""How the client's code begins when a home starts it for a user."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import BinaryIO

from lull_workers.core.home_work import IMPOSED

# Loaded first, since the user may not be able to read Python's files.
_NEEDED_LATER = (
    *("charset_normalizer", "difflib", "hashlib", "platformdirs", "shlex", "ssl"),
    *(f"encodings.{name}" for name in ("cp1252", "idna", "latin_1", "utf_8_sig", "utf_16")),
    "lull_events.store.web",
)


def take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the home's pipes away, since commands in submit files inherit the standard streams."""
    pipes = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    _close_off(0, 1)
    os.chdir("/")
    return pipes


def _close_off(*streams: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in streams:
        os.dup2(nothing, stream)
    os.close(nothing)


def take_account(account: str) -> dict[str, str]:
    """Becomes the user, and returns the variables that the desktop imposes. Raises LookupError."""
    from lull_workers.system.posix.accounts import become

    imposed = _prepare_supervised(account)
    for name in _NEEDED_LATER:
        import_module(name)
    become(account)
    _close_off(2)  # the worker's log is not the user's to write
    return imposed


def _prepare_supervised(account: str) -> dict[str, str]:
    """Under a supervisor, gives TMPDIR to the user and returns the desktop's variables."""
    if sys.platform == "win32" or IMPOSED not in os.environ:
        return {}
    import pwd

    with suppress(KeyError):  # an unknown account is reported later
        entry = pwd.getpwnam(account)
        os.chmod(temporary := os.environ["TMPDIR"], 0o700)
        os.chown(temporary, entry.pw_uid, entry.pw_gid)
        os.chmod(os.path.dirname(temporary), 0o711)
    names = (*os.environ[IMPOSED].split(), "TMPDIR", "TMP", "TEMP")
    return {name: os.environ[name] for name in names}
