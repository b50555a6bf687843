"""Notices jumps of the server's clock, also those while no scheduler ran.

Setting the clock changes the wall time of the boot, and nothing else does. So within one boot a
note of that time measures any jump. Across a reboot, only a clock that went back gives itself away.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from lull_events.host.files import write_private
from lull_events.model import facts
from lull_services.scheduler.part import Now

LEAST_JUMP_MS = 5000
_LEAST_NOTED_MS = 1000
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

logger = logging.getLogger(__name__)


class _Reading(msgspec.Struct, frozen=True):
    boot: str
    booted_ms: int


class _Note(msgspec.Struct, frozen=True):
    """Written before the commit, so `reading` holds only if the log has reached `position`."""

    position: int
    reading: _Reading
    earlier: _Reading | None


def _booted_ms(now: Now) -> int:
    return now.wall_ms - time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 10**6


class ClockWatch:
    def __init__(self, file: Path, position: int, last_fact_ms: int) -> None:
        self._file = file
        self._last_fact_ms = last_fact_ms
        self._boot = _BOOT_ID.read_text().strip()
        self._known: _Reading | None = None
        with suppress(OSError, msgspec.DecodeError):
            note = msgspec.json.decode(file.read_bytes(), type=_Note)
            self._known = note.reading if position >= note.position else note.earlier
        self._is_noted = False

    def look(self, now: Now, position: int) -> facts.ClockSet | facts.ServerRebooted | None:
        """The fact that must come next, if any. After a failed commit, make a new watch."""
        known, reading = self._known, _Reading(self._boot, _booted_ms(now))
        fact: facts.ClockSet | facts.ServerRebooted | None = None
        if known and known.boot == reading.boot:
            by_ms = reading.booted_ms - known.booted_ms
            if self._is_noted and abs(by_ms) < _LEAST_NOTED_MS:
                return None
            fact = facts.ClockSet(by_ms) if abs(by_ms) >= LEAST_JUMP_MS else None
        elif (gap_ms := now.wall_ms - self._last_fact_ms) <= -LEAST_JUMP_MS:
            fact = facts.ClockSet(gap_ms)
        elif known and self._last_fact_ms:
            fact = facts.ServerRebooted(max(gap_ms, 0))
        self._write(_Note(position + bool(fact), reading, known))
        self._known, self._is_noted = reading, True
        return fact

    def _write(self, note: _Note) -> None:
        try:
            write_private(self._file, msgspec.json.encode(note))
        except OSError as error:
            logger.warning("cannot note the clock's setting: %s", error)
            with suppress(OSError):  # or the next scheduler would record this jump again
                self._file.unlink()
