"""The namespaces in which a job finds the same process ids, folder and clocks on every machine."""

import ctypes
import os
import time
from collections.abc import Callable

from lull_events.model import ids
from lull_workers.system.linux import kernel
from lull_workers.system.linux.process_tree import Descendants
from lull_workers.system.linux.syscalls import call

LOWEST_PID = 1000  # Lull's own helpers stay below 300, where ids begin again once they run out
SANDBOX = "/run/lull-job"

_ROOMY_SPAN, _SMALL_SPAN = 4_000_037, 31_013  # primes, below the two usual values of pid_max
_NEW_TIME, _NEW_MOUNTS, _NEW_PIDS = 0x80, 0x20000, 0x20000000
_BIND, _RECURSIVE, _SLAVE, _HARMLESS = 0x1000, 0x4000, 0x80000, 0xE  # no suid, devices or programs
_KEEP_CAPABILITIES, _AMBIENT, _RAISE, _CAPSET_VERSION = 8, 47, 2, 0x20080522
_FOR_CRIU = (8, 19, 40)  # CAP_SETPCAP, CAP_SYS_PTRACE, CAP_CHECKPOINT_RESTORE
_CLOCKS = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}


def fork_first_process() -> int:
    """Forks the first process of a new PID namespace. Later children are outside it again."""
    with open("/proc/self/ns/pid", "rb") as own:
        call("unshare", _NEW_PIDS)
        child = -1
        try:
            return (child := os.fork())
        finally:
            if child:
                call("setns", own.fileno(), _NEW_PIDS)


def unshare_mounts(scratch: str | None) -> None:
    """Gives this process its own mounts. The machine's later ones still show, for automounters."""
    call("unshare", _NEW_MOUNTS)
    call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
    call("mount", b"proc", b"/proc", b"proc", _HARMLESS, None)
    if scratch:
        os.makedirs(SANDBOX, exist_ok=True)
        call("mount", os.fsencode(scratch), SANDBOX.encode(), None, _BIND, None)


def first_pid_of(job: str, attempt: int) -> int:
    """The job's first process id. Jobs' ids lie far apart, since programs use them as seeds."""
    cluster, proc = ids.split_id(job)
    is_roomy = int(kernel.read("/proc/sys/kernel/pid_max")) > _ROOMY_SPAN + LOWEST_PID
    spread = (cluster * 104_729 + proc) * 1009 + attempt * 101
    return LOWEST_PID + spread % (_ROOMY_SPAN if is_roomy else _SMALL_SPAN)


def next_pid_from(pid: int) -> None:
    kernel.write("/proc/sys/kernel/ns_last_pid", pid - 1)


def others() -> list[int]:
    """The job's processes, as a checkpoint helper sees them.

    A user's shell has its parent outside the namespace, and is no part of a checkpoint.
    """
    return sorted({*Descendants().below(1)} - {os.getpid()})


def clocks() -> dict[str, int]:
    return {name: time.clock_gettime_ns(clock) for name, clock in _CLOCKS.items()}


def set_clocks(wanted: dict[str, int]) -> None:
    """Sets the clocks of later children, so that a restored job's sleep ends on time."""
    now, lines = clocks(), []
    call("unshare", _NEW_TIME)
    for line in kernel.read("/proc/self/timens_offsets").decode().splitlines():
        name, seconds, ns = line.split()
        offset_ns = int(seconds) * 10**9 + int(ns) + wanted[name] - now[name]
        lines.append("{} {} {}".format(name, *divmod(offset_ns, 10**9)))
    kernel.write("/proc/self/timens_offsets", "\n".join(lines))


def share_clocks_with(pid: int) -> None:
    with open(f"/proc/{pid}/ns/time", "rb") as theirs:
        call("setns", theirs.fileno(), _NEW_TIME)


def keeping_rights_for_criu(become_user: Callable[[], None]) -> None:
    """Keeps the capabilities that CRIU needs.

    With them, the user's other processes can neither trace this one nor reach its files.
    """
    call("prctl", _KEEP_CAPABILITIES, 1, 0, 0, 0)
    become_user()
    high, low = divmod(sum(1 << number for number in _FOR_CRIU), 2**32)
    header = (ctypes.c_uint32 * 2)(_CAPSET_VERSION, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(low, low, low, high, high, high))
    for number in _FOR_CRIU:
        call("prctl", _AMBIENT, _RAISE, number, 0, 0)
