"""A marker on all of a job's processes, by which they are found without their supervisor.

It is the limit on file locks, which Linux hands down like any other limit but does not enforce.
Unlike a variable or a session, it survives `env -i`, `setsid` and a rewritten process title.
"""

import contextlib
import os
import resource
import signal

from lull_workers.system.linux import kernel

_RLIMIT_LOCKS = 10
_PREFIX, _OWN_BITS = 0x4C55, 48  # "LU", and then what tells one job from another


def mark_of(journal_path: str) -> int:
    import hashlib  # it loads OpenSSL, which a supervisor can do without

    digest = hashlib.blake2b(os.fsencode(journal_path), digest_size=_OWN_BITS // 8).digest()
    return _PREFIX << _OWN_BITS | int.from_bytes(digest)


def is_job(pid: int) -> bool:
    """True for any process of any job on this machine, whatever its desktop or its user."""
    return _mark_of_process(pid) >> _OWN_BITS == _PREFIX


def has_mark(pid: int, mark: int) -> bool:
    return _mark_of_process(pid) == mark


def _mark_of_process(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:  # also for a root without CAP_SYS_RESOURCE, as in a container
        return _published_mark(pid)
    except OSError:
        return 0


def _published_mark(pid: int) -> int:
    """Reads the marker from /proc, which is slower than a system call but open to every user."""
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/limits", "rb") as file:
        return int(file.read().partition(b"Max file locks")[2].lstrip().partition(b" ")[0])
    return 0


def set_mark(mark: int, pid: int = 0) -> None:
    """Marks a process. It sets only the soft limit, so a pool inside a job can mark its own."""
    with contextlib.suppress(OSError, ValueError):
        resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))


def pids_by_mark() -> dict[int, set[int]]:
    found: dict[int, set[int]] = {}
    for pid in kernel.all_pids():
        found.setdefault(_mark_of_process(pid), set()).add(pid)
    return found


def kill_marked(mark: int) -> None:
    """Kills the marked processes without waiting, since one may be stuck on a file server."""
    killed: set[int] = set()
    # Repeated until none has forked in the meantime.
    while alive := pids_by_mark().get(mark, set()) - killed:
        for pid in alive:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= alive
