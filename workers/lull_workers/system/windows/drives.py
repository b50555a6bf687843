"""Finds the drives that keep no access lists, and so are open to every job."""

import contextlib
from collections.abc import Container
from string import ascii_uppercase

import win32api
import win32con
import win32file

from lull_workers.system.windows.api import kernel32, os_errors

_LOCAL = (win32con.DRIVE_REMOVABLE, win32con.DRIVE_FIXED, win32con.DRIVE_RAMDISK)
_KEEPS_ACCESS_LISTS, _READ_ONLY = 0x8, 0x80000


def fat_drives(allowed: Container[str]) -> list[str]:
    """Such as E:. They are FAT or exFAT, or virtual drives that pose as those."""
    kernel32.SetThreadErrorMode(win32con.SEM_FAILCRITICALERRORS, None)  # or it asks for a disk
    found, present = [], kernel32.GetLogicalDrives()
    for root in (
        f"{letter}:\\" for bit, letter in enumerate(ascii_uppercase) if present >> bit & 1
    ):
        # What the system cannot read, such as an empty card reader, no job can write.
        with contextlib.suppress(OSError), os_errors():
            if (
                root[:2] not in allowed
                and win32file.GetDriveType(root) in _LOCAL
                and _is_open(root)
            ):
                found.append(root[:2])
    return found


def _is_open(root: str) -> bool:
    flags = win32api.GetVolumeInformation(root)[3]
    return not flags & (_KEEPS_ACCESS_LISTS | _READ_ONLY)
