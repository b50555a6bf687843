"""The CPU time of processes."""

import os
from collections.abc import Iterable
from resource import struct_rusage

from lull_events.model.measures import Usage
from lull_workers.system.linux import kernel

TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def of(pids: Iterable[int]) -> Usage:
    """The processes' CPU time, with that of the children that they have reaped."""
    user = system = 0
    for pid in pids:
        if stat := kernel.stat(pid):
            utime, stime, cutime, cstime = map(int, stat[kernel.TIMES])
            user, system = user + utime + cutime, system + stime + cstime
    return Usage(0, user * 1000 // TICKS_PER_S, system * 1000 // TICKS_PER_S)


def usage_in(used: struct_rusage) -> Usage:
    """What a process that has been reaped has used."""
    return Usage(0, round(used.ru_utime * 1000), round(used.ru_stime * 1000), used.ru_maxrss)
