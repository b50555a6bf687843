"""The first process of a pinned job starts its tasks, and ends when they all have."""

import contextlib
import os
import resource
import signal
from typing import NoReturn

from lull_workers.base import protocol

_RANK = ("LULL_TASK_RANK", "SLURM_PROCID", "SLURM_LOCALID")
_COUNT = ("LULL_NTASKS", "SLURM_NTASKS")


def fan_out(
    masks: list[list[int]], failures: int, task_ids_file: int
) -> tuple[int, dict[str, str]]:
    """Forks the tasks, and returns in each with its own pipe for failures and its variables.

    The tasks' process ids are written to `task_ids_file`.
    """
    # Signals to the whole job are meant for the tasks.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    pids = []
    for rank, cpus in enumerate(masks):
        os.sched_setaffinity(0, cpus)  # so that the task has no other mask even for a moment
        verdict, its_failures = os.pipe()
        if not (pid := os.fork()):
            os.close(failures)
            os.setpgid(0, 0)  # by which its orphans are known
            if rank:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
            variables = dict.fromkeys(_RANK, str(rank)) | dict.fromkeys(_COUNT, str(len(masks)))
            return its_failures, variables
        os.close(its_failures)
        if failure := os.read(verdict, protocol.MAX_MESSAGE_BYTES):
            os.write(failures, failure)
            os._exit(127)
        os.close(verdict)
        pids.append(pid)
    os.pwrite(task_ids_file, b"".join(b"%-8d" % pid for pid in pids), 0)
    os.close(failures)
    codes = [_code_of(pid) for pid in pids]
    end_with(next(filter(None, codes), 0))


def end_with(code: int) -> NoReturn:
    """Ends this process with that exit code. A negative code is a signal."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no other handling
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)


def _code_of(pid: int) -> int:
    """The task's exit code. It is not reaped, so that the supervisor can still read its mask."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert ended
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
