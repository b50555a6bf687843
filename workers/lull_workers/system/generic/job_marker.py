"""Recognises jobs' processes by their account, or else by a variable that they inherit."""

import contextlib
import hashlib
import os
import sys

import psutil

from lull_workers.base.guest_names import is_guest_account
from lull_workers.system.generic.process_list import all_processes

VARIABLE = "LULL_MARK"


def mark_of(journal_path: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(journal_path), digest_size=6).digest())


def is_job(pid: int) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        account = process.username().rpartition("\\")[2]
        return is_guest_account(account.lower()) or VARIABLE in process.environ()
    return False


def has_mark(pid: int, mark: int) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(VARIABLE) == str(mark)
    return False


def pids_by_mark() -> dict[int, set[int]]:
    """Finds none. Its one use is to find deleted files that are open, which only Linux shows."""
    return {}


def kill_marked(mark: int) -> None:
    """Kills the job's processes. On Windows they have ended with their supervisor."""
    if sys.platform == "win32":
        return
    killed: set[psutil.Process] = set()
    while alive := _marked(mark) - killed:
        for process in alive:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= alive


def _marked(mark: int) -> set[psutil.Process]:
    found = set()
    for process in all_processes():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(VARIABLE) == str(mark):
                found.add(process)
    return found
