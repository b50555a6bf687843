"""Users' accounts. This imports little, so that `submit_host/append.py` starts quickly."""

import grp
import os
import pwd
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from lull_workers.base.guest_names import is_guest_account

_NOBODY = 65534


def admit(name: str) -> None:
    """Raises LookupError if nothing may be started as that user now."""
    _ids_of(name)
    if sys.platform == "linux" and not is_guest_account(name):
        from lull_workers.system.linux import pam

        pam.check(name)


def _ids_of(name: str) -> tuple[int, int]:
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise LookupError("this machine has no such account") from None
    is_guest = is_guest_account(name) and 0 not in (account.pw_uid, account.pw_gid)
    if not (is_guest or is_person(account.pw_uid, account.pw_gid)):
        raise LookupError("a shared pool does nothing as root or as a system account")
    return account.pw_uid, account.pw_gid


def group_of(name: str, group: str) -> int:
    """The id of one of the user's groups, or without a name their usual one. Raises LookupError."""
    usual = pwd.getpwnam(name).pw_gid
    if not group:
        return usual
    try:
        gid = grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        raise LookupError("this machine has no such group") from None
    if gid not in os.getgrouplist(name, usual):
        raise LookupError(f"on this machine, {name} is not a member of it")
    return gid


def take_group(group: str) -> None:
    """Makes one of this user's groups the primary one. Raises LookupError, and OSError."""
    os.setgid(group_of(pwd.getpwuid(os.geteuid()).pw_name, group))


def become(name: str, is_admitted: bool = False, group: str = "", *, job: str = "") -> None:
    """Becomes that user for good, with their groups. Raises LookupError if no job may run so.

    `is_admitted` skips PAM for an attempt that has passed it once, so that its result is not lost.
    `job` matters only on Windows, where each job has rights of its own.
    """
    if not is_admitted:
        admit(name)
    uid, gid = _ids_of(name)
    os.initgroups(name, gid)
    # For root, these set the real and the saved id too.
    os.setgid(group_of(name, group) if group else gid)
    os.setuid(uid)


@contextmanager
def acting_as(name: str, group: str = "") -> Iterator[None]:
    """Lends a root process without threads that user's rights to files. Raises LookupError."""
    account = pwd.getpwnam(name)
    try:
        os.initgroups(name, account.pw_gid)
        os.setegid(group_of(name, group) if group else account.pw_gid)
        os.seteuid(account.pw_uid)
        yield
    finally:
        os.seteuid(os.getuid())
        os.setegid(os.getgid())
        # Not getgroups(), which on macOS lists more of root's than setgroups() takes.
        os.setgroups([os.getgid()])


def acting_for_job(
    account: str | None, group: str = "", *, job: str = ""
) -> AbstractContextManager[None]:
    """Lends this process a job's rights to files. Without an account, it has them already."""
    return nullcontext() if account is None else acting_as(account, group)


def is_caller(account: str | None, pid: int, uid: int) -> bool:
    """Whether a local socket's caller has that account, or without one the worker's own."""
    return uid == (os.geteuid() if account is None else pwd.getpwnam(account).pw_uid)


def is_person(uid: int, gid: int) -> bool:
    """Whether an account is neither root's nor the system's."""
    return 0 not in (uid, gid) and uid >= _first_person() and uid != _NOBODY


def _first_person() -> int:
    with suppress(OSError, ValueError, IndexError), open("/etc/login.defs", "rb") as file:
        for line in file:
            if line.split()[:1] == [b"UID_MIN"]:
                return int(line.split()[1])
    return 1000


def ordinary_user(uid: int) -> str:
    """That user's name if they are a person, or else that of the first person. Empty if none."""
    with suppress(KeyError):
        if is_person(uid, (caller := pwd.getpwuid(uid)).pw_gid):
            return caller.pw_name
    return next((one.pw_name for one in pwd.getpwall() if is_person(one.pw_uid, one.pw_gid)), "")


def home_variables(
    account: str | None, own: str | None, folder: str, substitute: str
) -> dict[str, str]:
    """A job's HOME: its `own`, or else its account's, or else the new folder `substitute`.

    `folder` is where the job works. Call this with the job's rights.
    """
    if is_guest_account(account):  # a home that came with getenv is on another machine
        if own and os.access(os.path.join(folder, own), os.W_OK):
            return {}
    elif own is not None:
        return {}
    else:
        with suppress(KeyError):
            if os.path.isdir(home := pwd.getpwuid(os.geteuid()).pw_dir):
                return {"HOME": home}
    os.makedirs(substitute, exist_ok=True)
    return {"HOME": substitute}
