"""The account for jobs on a machine that cannot be the pool's users."""

import pwd
import shutil
import subprocess

from lull_formats.errors import LullError
from lull_workers.jobs.accounts import GUEST_ACCOUNT

_MARK = "Made by Lull"  # one that the site made is not ours to remove


def add() -> None:
    if _comment() is not None:
        return
    shell = shutil.which("nologin") or "/bin/false"
    options = ("--system", "--user-group", "--shell", shell, "-d", "/nonexistent", "-c", _MARK)
    complaint = _run("useradd", *options)
    if _comment() is None:  # a failure may mean only that the worker was quicker
        raise LullError(
            f"jobs here need the account {GUEST_ACCOUNT}, which cannot be made ({complaint}). "
            "Make it yourself, and try again."
        )


def remove() -> None:
    if _comment() == _MARK and (complaint := _run("userdel")):
        raise LullError(f"the account {GUEST_ACCOUNT} is left ({complaint}). Remove it yourself.")


def _comment() -> str | None:
    try:
        return pwd.getpwnam(GUEST_ACCOUNT).pw_gecos
    except KeyError:
        return None


def _run(*command: str) -> str:
    """What went wrong, if anything."""
    try:
        done = subprocess.run(
            [*command, GUEST_ACCOUNT], capture_output=True, text=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stderr.strip() if done.returncode else ""
