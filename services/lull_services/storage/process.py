"""How the server's processes start, and how they use threads and memory."""

import ctypes
import fcntl
import logging
import os
import sys
from pathlib import Path

from lull_services.storage.folder import ServerFolder, collect_garbage_seldom

_SWITCH_S = 0.0005
_M_MMAP_THRESHOLD, _LARGE_BYTES = -3, 256 * 2**10  # from glibc's malloc.h


def tune() -> None:
    # After each system call a thread waits this long for a busy one. Python's default is 5 ms.
    sys.setswitchinterval(_SWITCH_S)
    # Left alone, glibc raises this limit after a large request, and then keeps freed buffers.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)


def start_service(role: str) -> ServerFolder:
    """Set up `python -m SERVICE FOLDER`. Exit if that service already runs in the folder."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    collect_garbage_seldom()
    folder = ServerFolder(Path(sys.argv[1]))
    try:  # the descriptor stays open, and so locked, for as long as the process lives
        lock = os.open(folder.lock_file(role), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"Another {role} is already running in {folder.path}.")
    return folder
