"""Measuring a job's memory, and holding it to its request.

What counts is what the job holds, in RAM or in swap. Cached files do not: the kernel drops them.
"""

import os
from contextlib import suppress

from lull_events.model import requests
from lull_workers.base.memory_limit import MemoryLimit
from lull_workers.system.linux import kernel, paging
from lull_workers.system.linux.cgroup import ControlGroup

_LEFTOVER_BYTES = 4 * 2**20


class Memory(MemoryLimit):
    """A control group enforces the limit, if there is one. `sample` always checks swap."""

    def __init__(self, group: ControlGroup | None, limit_mb: int, grows: bool) -> None:
        super().__init__(limit_mb, grows)
        self._group = group

    def impose(self, extra_kb: int = 0) -> None:
        if group := self._group:
            name = "memory.max" if group.v2 else "memory.limit_in_bytes"
            group.write(name, (self.limit_kb + extra_kb) * 1024)

    def sample(self, pids: set[int]) -> None:
        self.note(_charged_kb(self._group) if self._group else self._summed_kb(pids))

    def _summed_kb(self, pids: set[int]) -> int:
        in_processes_kb = self._in_processes_kb(pids)
        if not (in_files_kb := _in_own_shm_kb(pids)):
            return in_processes_kb
        # Its processes may have those files mapped, and they count once.
        private_kb = _total(pids, "smaps_rollup", ("Pss_Anon", "SwapPss"))
        return max(in_processes_kb, private_kb + in_files_kb)

    def _in_processes_kb(self, pids: set[int]) -> int:
        rough_kb = _total(pids, "status", ("RssAnon", "RssShmem", "VmSwap"))
        if len(pids) == 1 or rough_kb <= min(self.peak_kb, self.limit_kb):
            return rough_kb
        # Forks share pages. Counting each page once is slow, so it is done only when it matters.
        return _total(pids, "smaps_rollup", ("Pss_Anon", "Pss_Shmem", "SwapPss")) or rough_kb

    def verdict(self) -> requests.OverMemory | requests.Stopped | None:
        if (seen := super().verdict()) or not (group := self._group):
            return seen
        events = group.read_counters("memory.events" if group.v2 else "memory.oom_control")
        if not events.get("oom_kill"):
            return None
        highest_kb = group.number("memory.max_usage_in_bytes") // 1024
        if events.get("oom") if group.v2 else highest_kb >= self.limit_kb * 0.95:
            return self.overrun()
        return requests.Stopped("the desktop ran out of memory")

    def has_leftovers(self) -> bool:
        """Whether the group still holds memory that would count against its next job."""
        return self._group is not None and _in_ram_bytes(self._group) > _LEFTOVER_BYTES

    def page_out(self, pids: set[int]) -> None:
        """Pages the job out, which takes as long as the disk does."""
        if not (group := self._group):
            paging.page_out(pids)
        elif not group.v2:
            group.try_write("memory.force_empty", 0)
        elif not group.try_write("memory.reclaim", _in_ram_bytes(group)):
            paging.page_out(pids)


def _in_own_shm_kb(pids: set[int]) -> int:
    """The files in a /dev/shm that is the job's alone, which are memory too."""
    blocks = 0
    with suppress(OSError, ValueError):
        top = f"/proc/{max(pids)}/root/dev/shm/"
        if (device := os.stat(top).st_dev) == os.stat("/dev/shm").st_dev:
            return 0
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if not os.path.ismount(f"{folder}/{name}")]
            for name in names:
                with suppress(OSError):
                    found = os.lstat(f"{folder}/{name}")
                    blocks += found.st_blocks * (found.st_dev == device) // max(found.st_nlink, 1)
    return blocks // 2


def _in_ram_bytes(group: ControlGroup) -> int:
    return group.number("memory.current" if group.v2 else "memory.usage_in_bytes")


def _charged_kb(group: ControlGroup) -> int:
    stat = group.read_counters("memory.stat")
    if group.v2:
        swapped = max(group.number("memory.swap.current") - stat.get("swapcached", 0), 0)
        return (stat.get("anon", 0) + stat.get("shmem", 0) + swapped) // 1024
    return sum(stat.get(f"total_{name}", 0) for name in ("rss", "shmem", "swap")) // 1024


def _total(pids: set[int], file: str, names: tuple[str, ...]) -> int:
    each = (kernel.read_counters(f"/proc/{pid}/{file}") for pid in pids)
    return sum(found.get(name, 0) for found in each for name in names)
