"""Finds the drives that keep no access lists, and so are open to every job."""

import contextlib
import ctypes
from collections.abc import Container, Iterator
from string import ascii_uppercase

import win32api
import win32con
import win32file

from lull_workers.system.windows.api import kernel32, os_errors

_LOCAL = (win32con.DRIVE_REMOVABLE, win32con.DRIVE_FIXED, win32con.DRIVE_RAMDISK)
_KEEPS_ACCESS_LISTS, _READ_ONLY = 0x8, 0x80000
_INVALID_HANDLE = ctypes.c_void_p(-1).value

kernel32.FindFirstVolumeW.restype = ctypes.c_void_p


def fat_drives(allowed: Container[str]) -> list[str]:
    """Such as E:. They are FAT or exFAT, or virtual drives that pose as those."""
    kernel32.SetThreadErrorMode(win32con.SEM_FAILCRITICALERRORS, None)  # or it asks for a disk
    present = kernel32.GetLogicalDrives()
    letters = (f"{letter}:" for bit, letter in enumerate(ascii_uppercase) if present >> bit & 1)
    found = [letter for letter in letters if letter not in allowed and _is_open(f"{letter}\\")]
    # Every member can read the list, so it does not name the owner's folder.
    return found + ["unlettered"] * any(map(_is_open, _without_letters()))


def _without_letters() -> Iterator[str]:
    for volume in _volumes():
        with contextlib.suppress(OSError), os_errors():  # it has just been pulled out
            paths = win32file.GetVolumePathNamesForVolumeName(volume)
            if any(path.endswith(":\\") for path in paths):
                continue
            # Every machine has a fixed FAT volume without a path: the EFI system partition.
            if paths or win32file.GetDriveType(volume) == win32con.DRIVE_REMOVABLE:
                yield volume


def _volumes() -> Iterator[str]:
    name = ctypes.create_unicode_buffer(win32con.MAX_PATH)
    search = ctypes.c_void_p(kernel32.FindFirstVolumeW(name, len(name)))
    if search.value == _INVALID_HANDLE:
        return
    try:
        yield name.value
        while kernel32.FindNextVolumeW(search, name, len(name)):
            yield name.value
    finally:
        kernel32.FindVolumeClose(search)


def _is_open(root: str) -> bool:
    # What the system cannot read, such as an empty card reader, no job can write.
    with contextlib.suppress(OSError), os_errors():
        if win32file.GetDriveType(root) in _LOCAL:
            return not win32api.GetVolumeInformation(root)[3] & (_KEEPS_ACCESS_LISTS | _READ_ONLY)
    return False
