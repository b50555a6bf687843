"""Reads back the masks of a pinned job's threads, and moves them under a capacity limit."""

import contextlib
import os
from collections.abc import Callable, Iterator

from lull_events.model.pinning import Seen
from lull_pinning.masks import show_list
from lull_workers.base import protocol
from lull_workers.base.clock import steady_ms
from lull_workers.system.linux import kernel, syscalls

_FIRST_POLL_MS, _POLL_MS = 10, 250
_REST_PER_POLL = 20  # times what it took
_REPORT_MS = 1000
_MASKS_KEPT = 4  # for one task under one limit; the second already proves a fault
_PASSES = 5

Cpus = frozenset[int]


class MaskWatch:
    def __init__(self, masks: list[list[int]], pids: Callable[[], set[int]]) -> None:
        self.task_ids_file = syscalls.memory_file("tasks")
        self.poll_at_ms = 0
        self._masks = [frozenset(cpus) for cpus in masks]
        self._pids = pids
        self._began_ms = self._reported_ms = steady_ms()
        self._task_ids = b""
        self._ranks: dict[int, int] = {}  # of the tasks' first processes
        self._ended: set[int] = set()  # of those, the ones whose last mask has been read
        self._limit: Cpus = frozenset()
        self._seen: dict[tuple[Cpus, int], set[Cpus]] = {}  # by limit and rank
        self._has_changes = False
        self._reports = 0

    def read_task_ids(self) -> None:
        """Finds the tasks, which are new whenever the program has been started again."""
        if (text := os.pread(self.task_ids_file, 8 * len(self._masks), 0)) != self._task_ids:
            self._task_ids = text
            self._ranks = {int(pid): rank for rank, pid in enumerate(text.split())}

    def close(self) -> None:
        os.close(self.task_ids_file)

    def sample(self) -> None:
        """Reads the masks, most often at the start, when most programs place their threads."""
        began_ms = steady_ms()
        self.read_task_ids()
        stats = self._stats()
        for rank, thread in self._threads(stats):
            self._note(rank, thread)
        self._ended |= {pid for pid in self._ranks if pid in stats and _is_dead(stats[pid])}
        usual_ms = min(max((began_ms - self._began_ms) // 10, _FIRST_POLL_MS), _POLL_MS)
        self.poll_at_ms = began_ms + max(usual_ms, (steady_ms() - began_ms) * _REST_PER_POLL)

    def read_ended_task(self, pid: int) -> None:
        """Reads an ended task's mask before it is reaped, so that no task is too brief."""
        self.read_task_ids()
        if pid in self._ranks and pid not in self._ended:
            self._note(self._ranks[pid], pid)
        self._ranks.pop(pid, None)

    def move(self, limit: list[int]) -> None:
        """Moves the tasks into those CPUs, each keeping what it can of its own.

        With none, moves them back.
        """
        self._limit = frozenset(limit)
        wanted = [mask & self._limit or self._limit or mask for mask in self._masks]
        for _ in range(_PASSES):  # a thread that has not moved yet may start another
            moved = False
            for rank, thread in self._threads(self._stats()):
                with contextlib.suppress(OSError):
                    moved |= os.sched_getaffinity(thread) != wanted[rank]
                    os.sched_setaffinity(thread, wanted[rank])
            if not moved:
                return

    def report(self, is_last: bool = False) -> tuple[int, list[Seen]] | None:
        """The next report and its number, if there is something new and one is due."""
        if not (self._has_changes and (is_last or steady_ms() >= self._reported_ms + _REPORT_MS)):
            return None
        tasks: dict[tuple[Cpus, Cpus], list[int]] = {}
        for (limit, rank), masks in self._seen.items():
            for mask in masks:
                tasks.setdefault((limit, mask), []).append(rank)
        seen = [
            Seen(show_list(ranks), show_list(mask), show_list(limit))
            for (limit, mask), ranks in tasks.items()
        ]
        seen.sort(key=lambda one: (one.limit, one.tasks, one.cpus))
        while len(protocol.encode(seen)) > protocol.MAX_MESSAGE_BYTES - 200:
            del seen[len(seen) * 9 // 10 :]
        self._has_changes, self._reported_ms = False, steady_ms()
        self._reports += 1
        return self._reports, seen

    def _note(self, rank: int, thread: int) -> None:
        with contextlib.suppress(OSError):
            mask = frozenset(os.sched_getaffinity(thread))
            known = self._seen.setdefault((self._limit, rank), set())
            if mask not in known and len(known) < _MASKS_KEPT:
                known.add(mask)
                self._has_changes = True

    def _stats(self) -> dict[int, list[bytes]]:
        pids = self._pids() | self._ranks.keys()
        stats = {pid: kernel.stat(pid) for pid in pids}
        return {pid: stat for pid, stat in stats.items() if stat}

    def _threads(self, stats: dict[int, list[bytes]]) -> Iterator[tuple[int, int]]:
        """The threads with their tasks' ranks.

        A dead thread's mask is stale once a limit has changed.
        """
        for pid, stat in stats.items():
            is_stale = _is_dead(stat) and (pid in self._ended or pid not in self._ranks)
            if (rank := self._rank_of(pid, stats)) is not None:
                with contextlib.suppress(OSError):
                    threads = map(int, os.listdir(f"/proc/{pid}/task"))
                    yield from ((rank, one) for one in threads if not (is_stale and one == pid))

    def _rank_of(self, pid: int, stats: dict[int, list[bytes]]) -> int | None:
        for _ in stats:
            if pid not in stats:
                break
            parent, group = int(stats[pid][kernel.PARENT]), int(stats[pid][kernel.GROUP])
            if (rank := self._ranks.get(pid, self._ranks.get(group))) is not None:
                return rank
            pid = parent
        return None


def _is_dead(stat: list[bytes]) -> bool:
    return stat[kernel.STATE] == b"Z"
