"""Tells one user's jobs apart, as Windows tells apart the services that share an account.

Each job logs on with a logon SID of its own. Its folder and its desktop admit that SID, and not
the account. It follows from the job's id, so the job's helpers can log on with it too.
"""

import ctypes
import hashlib
import struct
from ctypes import wintypes

import pywintypes
import win32con
import win32security

from lull_workers.system.windows.api import Handle, os_errors

_LOCAL = "S-1-2-0"  # which Windows leaves out of a logon that brings SIDs
_ALWAYS_ENABLED, _IS_LOGON_SID = 0x7, 0xC0000000

advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)


class _SidAndAttributes(ctypes.Structure):
    _fields_ = (("Sid", ctypes.c_char_p), ("Attributes", wintypes.DWORD))


class _TokenGroups(ctypes.Structure):
    _fields_ = (("GroupCount", wintypes.DWORD), ("Groups", _SidAndAttributes * 2))


def of(account: str, job: str) -> str:
    high, low = struct.unpack_from("II", hashlib.sha256(f"{account}/{job}".encode()).digest())
    return f"S-1-5-5-{high | 2**31}-{low}"  # Windows numbers its own logons from 0


@os_errors()
def log_on(account: str, password: str, sid: str) -> Handle:
    """A batch logon. Only the system may add SIDs, and pywin32 lacks the call."""
    added = (_group(sid, _ALWAYS_ENABLED | _IS_LOGON_SID), _group(_LOCAL, _ALWAYS_ENABLED))
    groups, token = _TokenGroups(len(added), added), wintypes.HANDLE()
    how = (win32con.LOGON32_LOGON_BATCH, win32con.LOGON32_PROVIDER_DEFAULT, ctypes.byref(groups))
    results = (ctypes.byref(token), None, None, None, None)
    if not advapi32.LogonUserExExW(account, ".", password, *how, *results):
        raise ctypes.WinError(ctypes.get_last_error())
    return pywintypes.HANDLE(token.value)  # type: ignore[call-arg]  # a wrong stub


def _group(sid: str, attributes: int) -> _SidAndAttributes:
    binary: Handle = win32security.ConvertStringSidToSid(sid)
    return _SidAndAttributes(bytes(binary), attributes)
