"""Reads how the GPUs are used, but only while that matters: an idle desktop runs nothing for it."""

import logging
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from lull_workers.base.entry_points import command_for
from lull_workers.base.gpu import GpuReading

_WITH_JOBS_S, _WITHOUT_JOBS_S = 0.5, 5
_LINGER_S = 10  # for the next job
_FIRST_READING_S = 10
_PATIENCE_S = 30
_RETRY_S = 10

logger = logging.getLogger(__name__)


class GpuWatch:
    def __init__(self, on_readings: Callable[[list[GpuReading]], None]) -> None:
        """`on_readings` is called in another thread, and with none once they are out of date."""
        self._on_readings = on_readings
        self._has_jobs = False
        self._wanted_until = 0.0
        self._is_due, self._has_read = threading.Event(), threading.Event()
        self._reader: subprocess.Popen[bytes] | None = None
        self._asked_at: float | None = None

    def follow(self, has_jobs: bool, awaits_owner: bool) -> None:
        """Says in each tick whether jobs have GPUs, and whether the owner keeps one from them."""
        had_jobs, self._has_jobs = self._has_jobs, has_jobs
        if has_jobs or awaits_owner:
            was_resting = time.monotonic() >= self._wanted_until
            self._wanted_until = time.monotonic() + _LINGER_S
            if was_resting or (has_jobs and not had_jobs):
                self._is_due.set()
        asked_at, reader = self._asked_at, self._reader
        if reader and asked_at and time.monotonic() - asked_at > _PATIENCE_S:
            reader.kill()

    def read_now(self) -> None:
        """Waits for a reading, before a job starts. Keep it off the loop."""
        self._wanted_until = time.monotonic() + _LINGER_S
        self._has_read.clear()
        self._is_due.set()
        self._has_read.wait(_FIRST_READING_S)

    def read_forever(self) -> None:
        while self._is_due.wait():
            try:
                self._read_while_wanted()
            except (OSError, msgspec.DecodeError) as error:
                logger.warning("the use of the GPUs cannot be read: %s", error)
                self._on_readings([])
                self._has_read.set()
                self._is_due.wait(_RETRY_S)
                if time.monotonic() < self._wanted_until:
                    self._is_due.set()
            else:
                self._on_readings([])

    def _read_while_wanted(self) -> None:
        self._is_due.clear()
        command, pipe = command_for("lull_workers.system.nvml_use"), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as reader:
            assert reader.stdin and reader.stdout
            self._reader = reader
            try:
                while time.monotonic() < self._wanted_until:
                    self._is_due.clear()
                    self._asked_at = time.monotonic()
                    reader.stdin.write(b"\n")
                    reader.stdin.flush()
                    answer, self._asked_at = reader.stdout.readline(), None
                    self._on_readings(msgspec.json.decode(answer, type=list[GpuReading]))
                    self._has_read.set()
                    self._is_due.wait(_WITH_JOBS_S if self._has_jobs else _WITHOUT_JOBS_S)
            finally:
                self._reader = None
                with suppress(OSError):
                    reader.kill()
