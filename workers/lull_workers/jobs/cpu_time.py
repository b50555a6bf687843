"""The CPU time of processes that are still running."""

import contextlib
import os
from collections.abc import Iterable

from lull_events.measures import Usage

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def of(pids: Iterable[int]) -> Usage:
    """With that of the children that they have reaped."""
    user = system = 0
    for pid in pids:
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            utime, stime, cutime, cstime = map(int, file.read().rpartition(b")")[2].split()[11:15])
            user, system = user + utime + cutime, system + stime + cstime
    return Usage(0, user * 1000 // _TICKS_PER_S, system * 1000 // _TICKS_PER_S)
