"""The end of a job's error file, for its mail."""

import _thread
import os
import stat

from lull_events.requests import STDERR_BYTES

_PATIENCE_S = 1.0


def end_of(path: str) -> str:
    """Empty for anything but a regular file that answers in time: its mount may hang."""
    found: list[str] = []
    done = _thread.allocate_lock()

    def work() -> None:
        try:
            found.append(_read(path))
        except OSError:
            pass
        finally:
            done.release()

    done.acquire()
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:  # no thread is to be had, and the job's result matters more
        return ""
    done.acquire(timeout=_PATIENCE_S)
    return "".join(found)


def _read(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):  # merely opening a device can have effects
        return ""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        start = max(os.fstat(descriptor).st_size - STDERR_BYTES, 0)
        text = os.pread(descriptor, STDERR_BYTES, start).decode(errors="replace")
    finally:
        os.close(descriptor)
    # The first line has lost its beginning, and goes unless it is the only one.
    whole_lines = text.partition("\n")[2]
    return whole_lines if start and whole_lines.strip() else text
