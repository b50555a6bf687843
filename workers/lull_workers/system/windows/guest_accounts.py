"""Makes and removes the local accounts of jobs. They may log on only for batch work."""

import contextlib
import secrets

import win32net
import win32netcon
import win32security

from lull_events.host.files import write_private
from lull_formats.errors import LullError
from lull_workers.base.guest_names import GUEST_ACCOUNT, GUEST_COMMENT, is_guest_account
from lull_workers.system.windows import rights
from lull_workers.system.windows.accounts import password_file, sid_of, token_of
from lull_workers.system.windows.api import IS_WINE, Handle, os_errors

_GROUP = "lull-jobs"  # of them all, for a Group Policy to name
_RIGHTS = (
    "SeBatchLogonRight",
    "SeDenyInteractiveLogonRight",
    "SeDenyRemoteInteractiveLogonRight",
    "SeDenyNetworkLogonRight",
)
_FLAGS = (
    win32netcon.UF_SCRIPT | win32netcon.UF_DONT_EXPIRE_PASSWD | win32netcon.UF_PASSWD_CANT_CHANGE
)


def exists(name: str) -> bool:
    return IS_WINE or (_comment(name) == GUEST_COMMENT and password_file(name).exists())


@os_errors()
def all_names() -> list[str]:
    names, resume = list[str](), 0
    while True:
        users, _, resume = win32net.NetUserEnum(None, 0, win32netcon.FILTER_NORMAL_ACCOUNT, resume)
        names += [user["name"] for user in users]
        if not resume:
            return names


def add(name: str = GUEST_ACCOUNT) -> None:
    """Makes the account. If it exists already, all of Lull's accounts get their rights back."""
    comment = _comment(name)
    if IS_WINE:
        return
    if exists(name):
        for each in filter(exists, filter(is_guest_account, all_names())):
            with contextlib.suppress(OSError):  # `troubles` tells
                _grant_rights(each)
        return
    if comment not in (None, GUEST_COMMENT):
        raise LullError(f"the account {name} is not Lull's. Rename it, and try again.")
    password = f"{secrets.token_urlsafe(32)}aA1!"  # for any rule of complexity
    user = {"name": name, "password": password, "comment": GUEST_COMMENT, "flags": _FLAGS}
    try:
        with os_errors():
            if comment is None:
                win32net.NetUserAdd(None, 1, user | {"priv": win32netcon.USER_PRIV_USER})
            else:
                win32net.NetUserSetInfo(None, name, 1003, {"password": password})
        _grant_rights(name)
        rights.make_private_folder(password_file(name).parent)
        write_private(password_file(name), password.encode())
    except OSError as error:
        cause = f"jobs here need the account {name}, which cannot be made"
        raise LullError(f"{cause} ({error.strerror}). Is this a domain controller?") from None


@os_errors()
def _grant_rights(name: str) -> None:
    win32security.LsaAddAccountRights(_policy(), sid_of(name), _RIGHTS)
    with contextlib.suppress(OSError), os_errors():  # the group exists
        win32net.NetLocalGroupAdd(None, 1, {"name": _GROUP, "comment": GUEST_COMMENT})
    with contextlib.suppress(OSError), os_errors():  # the account is a member
        win32net.NetLocalGroupAddMembers(None, _GROUP, 0, [{"sid": sid_of(name)}])


def troubles() -> list[str]:
    """Tries the logon that every job needs."""
    for name in filter(exists, {GUEST_ACCOUNT, *filter(is_guest_account, all_names())}):
        try:
            token_of(name, job="").Close()
        except OSError as error:
            return [
                f"Jobs cannot start, since {name} cannot log on ({error.strerror}). Run 'lull "
                f"join' again, and have Group Policy grant {_GROUP} 'Log on as a batch job'."
            ]
    return [] if exists(GUEST_ACCOUNT) else [f"{GUEST_ACCOUNT} is gone. Run 'lull join' again."]


def remove(name: str = GUEST_ACCOUNT) -> None:
    if _comment(name) != GUEST_COMMENT:
        return
    try:
        with os_errors():
            win32security.LsaRemoveAccountRights(_policy(), sid_of(name), True, ())
            win32net.NetUserDel(None, name)
    except OSError as error:
        cause = f"the account {name} is left ({error.strerror})"
        raise LullError(f"{cause}. Remove it yourself.") from None
    password_file(name).unlink(missing_ok=True)
    for folder in password_file(name).parents[:2]:
        with contextlib.suppress(OSError):
            folder.rmdir()
    if name == GUEST_ACCOUNT:  # which goes last
        with contextlib.suppress(OSError), os_errors():
            win32net.NetLocalGroupDel(None, _GROUP)  # type: ignore[call-arg]  # a wrong stub


def _comment(name: str) -> str | None:
    with contextlib.suppress(OSError), os_errors():
        return str(win32net.NetUserGetInfo(None, name, 1)["comment"])
    return None


def _policy() -> Handle:
    wanted = win32security.POLICY_CREATE_ACCOUNT | win32security.POLICY_LOOKUP_NAMES
    return win32security.LsaOpenPolicy(None, wanted)
