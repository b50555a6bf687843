"""How the scheduler's and the projections' processes use threads and memory."""

import ctypes
import sys

_SWITCH_S = 0.0005
_M_MMAP_THRESHOLD, _LARGE_BYTES = -3, 256 * 2**10  # from glibc's malloc.h


def tune() -> None:
    # After each system call a thread waits this long for a busy one. Python's default is 5 ms.
    sys.setswitchinterval(_SWITCH_S)
    # Left alone, glibc raises this limit after a large request, and then keeps freed buffers.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
