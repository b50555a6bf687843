"""Turns RAPL's counters into intervals, and leaves out those that cannot be trusted."""

import logging
from typing import NamedTuple

from lull_workers.base.clock import awake_ms, steady_ms
from lull_workers.core.energy_prices import Interval
from lull_workers.system import powercap

_RETRY_MS = 60_000  # the driver may load after the worker
_LONGEST_MS = 60_000  # in more time, a counter could wrap twice
_ASLEEP_MS = 500  # sleep may reset the counters
_TICK_MS = 10  # of /proc/stat, on every processor that has RAPL

logger = logging.getLogger(__name__)


class _Reading(NamedTuple):
    at_ms: int
    slept_ms: int
    busy_ms: int
    counters: list[int]


class RaplWatch:
    def __init__(self) -> None:
        self._meter: powercap.Meter | None = None
        self._last: _Reading | None = None
        self._retry_at_ms = 0
        self._trouble = ""

    @property
    def is_following(self) -> bool:
        return self._last is not None

    def stop(self) -> None:
        self._last = None

    def read(self) -> Interval | None:
        """What has happened since the last call, if that is known."""
        if (now_ms := awake_ms()) < self._retry_at_ms:
            return None
        try:
            meter = self._meter = self._meter or powercap.Meter()
            counters = meter.counters()
            new = _Reading(now_ms, steady_ms() - now_ms, _busy_ms(), counters)
        except (OSError, ValueError) as error:
            if str(error) != self._trouble:
                logger.info("energy is billed only by stated watts: %s", error)
            self._meter, self._last, self._trouble = None, None, str(error)
            self._retry_at_ms = now_ms + _RETRY_MS
            return None
        old, self._last = self._last, new
        if not old or new.slept_ms - old.slept_ms > _ASLEEP_MS:
            return None
        length_ms = new.at_ms - old.at_ms
        used_mj = meter.used_mj(old.counters, new.counters, length_ms)
        if used_mj is None or length_ms > _LONGEST_MS:
            return None
        return Interval(length_ms, max(new.busy_ms - old.busy_ms, 0), used_mj)


def _busy_ms() -> int:
    with open("/proc/stat", "rb") as file:
        _, user, nice, system, _, _, interrupts, soft_interrupts, *_ = file.readline().split()
    ticks = sum(map(int, (user, nice, system, interrupts, soft_interrupts)))
    return ticks * _TICK_MS
