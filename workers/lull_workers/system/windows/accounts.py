"""Logs the jobs' accounts on, and takes their rights."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import win32api
import win32con
import win32security

from lull_events.host.files import machine_folder
from lull_workers.base.guest_names import GUEST_ACCOUNT, is_guest_account
from lull_workers.system.windows import integrity, logon_sid
from lull_workers.system.windows.api import IS_WINE, Handle, os_errors


def password_file(name: str) -> Path:
    file_name = "password" if name == GUEST_ACCOUNT else f"{name}.password"
    return machine_folder("lull-worker") / "account" / file_name


def _own_token() -> Handle:
    return win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32con.MAXIMUM_ALLOWED)


def own_sid() -> Handle:
    return win32security.GetTokenInformation(_own_token(), win32security.TokenUser)[0]


@os_errors()
def sid_of(name: str) -> Handle:
    local = f"{win32api.GetComputerName()}\\{name}"
    return own_sid() if IS_WINE else win32security.LookupAccountName(None, local)[0]


def token_of(name: str | None, job: str) -> Handle:
    """The account's token, with which only the job's folder can be written. See `log_on`."""
    return integrity.lower(log_on(name, job))


@os_errors()
def log_on(name: str | None, job: str) -> Handle:
    """Logs the account on for that job, and returns its token. Raises LookupError and OSError."""
    if not (name and is_guest_account(name)):
        raise LookupError("on Windows, jobs run only under accounts that Lull has made")
    if IS_WINE:
        stripped = win32security.DISABLE_MAX_PRIVILEGE
        return win32security.CreateRestrictedToken(_own_token(), stripped, None, None, None)
    return logon_sid.log_on(name, password_file(name).read_text(), logon_sid.of(name, job))


@os_errors()
def impersonate(token: Handle) -> None:
    """Gives this thread the token's rights."""
    win32security.ImpersonateLoggedOnUser(token)


@contextlib.contextmanager
def acting_as(token: Handle) -> Iterator[None]:
    impersonate(token)
    try:
        yield
    finally:
        win32security.RevertToSelf()


def acting_for_job(account: str | None, *, job: str) -> contextlib.AbstractContextManager[None]:
    """Lends this thread a job's rights to files."""
    return acting_as(_kept_token_of(account, job))


_kept_token_of = cache(token_of)  # each logon is slow, and is written to the security log


def become(name: str, is_admitted: bool = False, *, job: str) -> None:
    """Takes that job's rights to files in this thread. Every logon checks the account."""
    impersonate(token_of(name, job))


@os_errors()
def is_caller(account: str | None, pid: int, uid: int) -> bool:
    """Whether a local socket's caller has that account, or without one the worker's own."""
    process = win32api.OpenProcess(win32con.PROCESS_QUERY_INFORMATION, False, pid)
    token = win32security.OpenProcessToken(process, win32con.TOKEN_QUERY)
    caller = win32security.GetTokenInformation(token, win32security.TokenUser)[0]
    return bool(caller == (own_sid() if account is None else sid_of(account)))


def ordinary_user(uid: int) -> str:
    """Empty, since jobs never run as a person here."""
    return ""


def home_variables(
    account: str | None, own: str | None, folder: str, substitute: str
) -> dict[str, str]:
    """A job's HOME and profile. The jobs' accounts have none, and get the folder `substitute`."""
    if account is None:
        return {"HOME": own or os.path.expanduser("~")}
    roaming, local = (os.path.join(substitute, "AppData", name) for name in ("Roaming", "Local"))
    for each in (roaming, local):
        os.makedirs(each, exist_ok=True)
    profile = {"USERPROFILE": substitute, "APPDATA": roaming, "LOCALAPPDATA": local}
    return profile | {"HOME": own or substitute}
