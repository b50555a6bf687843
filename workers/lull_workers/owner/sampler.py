"""Samples the machine's load, memory, disk and battery, and keeps the owner's pause."""

import contextlib
import time
from pathlib import Path

from msgspec.structs import replace

from lull_events.model.measures import Sample
from lull_formats.config import DesktopSettings
from lull_workers.base.disk_limit import reserve_kb
from lull_workers.core.disk_guard import Disk
from lull_workers.system import conditions, disk, drives, load

_LOAD_EVERY_S = 1.0
_THE_REST_EVERY_S = 2.0
_UNTIL_RESUMED = 2**40


class Sampler:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.spare_memory_mb = 0  # that jobs can take before the owner runs short
        self.reserved_disk_mb: int | None = None
        self._scratch = scratch
        self._meter = load.LoadMeter()
        self._sample = Sample()
        self._load_at = self._rest_at = 0.0
        self._pause_file = folder / "paused-until"  # so that a pause outlasts the worker
        self._paused_until_s = 0
        with contextlib.suppress(OSError, ValueError):
            self._paused_until_s = int(self._pause_file.read_text())

    @property
    def paused_until_s(self) -> int | None:
        """None if there is no pause, and 0 for one that lasts until it is lifted."""
        if time.time() >= self._paused_until_s:
            return None
        return self._paused_until_s % _UNTIL_RESUMED

    def pause(self, seconds: int | None) -> None:
        self._paused_until_s = (
            _UNTIL_RESUMED if seconds is None else seconds and round(time.time()) + seconds
        )
        with contextlib.suppress(OSError):
            self._pause_file.write_text(str(self._paused_until_s))

    def disk(self) -> Disk:
        """The disk of the scratch folders, also before the first job has made them."""
        for folder in (self._scratch, *self._scratch.parents):
            with contextlib.suppress(OSError):
                free, size = disk.space(str(folder))
                return Disk(free // 1024, reserve_kb(size // 1024, self.reserved_disk_mb))
        return Disk(0, 0)

    def sample(self, settings: DesktopSettings, unseen: str | None) -> Sample:
        now, programs = time.monotonic(), settings.owner_programs
        if now >= self._load_at:
            self._load_at = now + _LOAD_EVERY_S - 0.1
            total, jobs = (round(cpus, 2) for cpus in self._meter.measure())
            self._sample = replace(self._sample, load=total, jobs_load=jobs)
        if now >= self._rest_at:
            self._rest_at, space = now + _THE_REST_EVERY_S - 0.1, self.disk()
            self._sample = replace(
                self._sample,
                disk_kb=max(space.free_kb - space.reserve_kb, 0),
                utc_offset_s=time.localtime().tm_gmtoff,
                on_battery=conditions.on_battery(),
                owner_program=bool(programs and conditions.running_program(programs)),
                fat_drives=" ".join(drives.fat_drives(settings.allowed_fat_drives)),
            )
        paused = self.paused_until_s is not None
        self.spare_memory_mb = conditions.spare_memory_kb() // 1024
        is_low = self.spare_memory_mb < 0
        return replace(
            self._sample, paused=paused, unseen=(unseen or "")[:500], memory_is_low=is_low
        )
