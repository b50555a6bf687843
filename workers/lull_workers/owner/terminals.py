"""Input on terminals, ssh logins included.

The kernel tells a watcher when a program reads from a terminal, at once, and tells it nothing
else. Where that needs rights that the worker lacks, the terminal's access time shows the same
up to 8 seconds later.
"""

import contextlib
import glob
import os
import time
from collections.abc import Sequence

from inotify_simple import INotify, flags

from lull_workers.clock import steady_us

# A read through /dev/tty names no terminal, and a job can cause one too. It counts if one of
# ours was read this lately; the kernel moves an access time only every 8 seconds.
_ANY_TERMINAL = "/dev/tty"
_RECENT_S = 9


class Terminals:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._inotify = INotify(nonblocking=True)
        self._noticed_s = 0.0
        self._watched: set[int] = set()
        self._any_terminal = self._watch(_ANY_TERMINAL, flags.ACCESS)
        self._access_times = self._scan()

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def last_known_input_us(self) -> int:
        """From before the worker started. With no terminal at all, that is the machine's boot."""
        return _on_steady_clock(max(self._access_times.values(), default=0))

    def latest_possible_input_us(self) -> int:
        """The owner may have typed on since an access time last moved."""
        return _on_steady_clock(max(self._access_times.values(), default=0) + _RECENT_S)

    def read(self) -> int | None:
        """Call when the descriptor is ready. The time of the input, if it was any."""
        now_us = steady_us()
        watches = {event.wd for event in self._inotify.read(0) if not event.mask & flags.IGNORED}
        if watches & self._watched or (self._any_terminal in watches and self._was_read_lately()):
            self._noticed_s = time.time()
            return now_us
        return self.poll() if watches else None

    def _was_read_lately(self) -> bool:
        return time.time() - max(self._scan().values(), default=0) < _RECENT_S

    def poll(self) -> int | None:
        """Pick up new terminals, and input on those that cannot be watched."""
        before, self._access_times = self._access_times, self._scan()
        moved = [at for path, at in self._access_times.items() if before.get(path, at) != at]
        # Input that a watch has shown moves the time too, and must not bring the owner back.
        unseen = [at for at in moved if at > self._noticed_s + 1]
        return _on_steady_clock(max(unseen)) if unseen else None

    def _scan(self) -> dict[str, float]:
        found, self._watched = {}, set()
        for pattern in self._patterns:
            self._watch(os.path.dirname(pattern), flags.CREATE | flags.MOVED_TO)
            for path in glob.glob(pattern):
                with contextlib.suppress(OSError):  # it has just been closed
                    found[path] = os.stat(path).st_atime
                if (watch := self._watch(path, flags.ACCESS)) is not None:
                    self._watched.add(watch)
        return found

    def _watch(self, path: str, mask: int) -> int | None:
        try:
            return int(self._inotify.add_watch(path, mask))
        except OSError:
            return None


def _on_steady_clock(wall_s: float) -> int:
    return max(steady_us() - int(max(time.time() - wall_s, 0) * 1e6), 0)
