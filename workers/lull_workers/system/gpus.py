"""Finds this machine's GPUs, and again whenever its driver seems to have changed."""

import glob
import logging
import os
import subprocess
import sys

import msgspec

from lull_workers.base.entry_points import command_for
from lull_workers.base.gpu import Gpu

_PATIENCE_S = 60
_MOST_LOOKS_SKIPPED = 360  # between two tries of a driver that does not answer

logger = logging.getLogger(__name__)


def signs_of_driver() -> list[str]:
    """The files that come and go with NVIDIA's driver, its cards and their MIG instances."""
    if sys.platform == "win32":
        windows, programs = os.environ.get("WINDIR", ""), os.environ.get("PROGRAMFILES", "")
        patterns = [f"{windows}/System32/nvml.dll", f"{programs}/NVIDIA Corporation/NVSMI/nvml.dll"]
    else:
        folders = [
            *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
            "/usr/lib/wsl/lib",
        ]
        patterns = [
            "/dev/nvidia[0-9]*",
            "/proc/driver/nvidia/gpus/*",
            "/proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*",
            *(f"{glob.escape(folder)}/libnvidia-ml.so.1" for folder in folders),
        ]
    return sorted(path for pattern in patterns for path in glob.glob(pattern))


def discover() -> list[Gpu] | None:
    """Asks the driver. None if it does not answer."""
    try:
        command = command_for("lull_workers.system.nvml")
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S
        )
        if complaint := done.stderr.decode(errors="replace").strip():
            logger.warning("NVIDIA's driver says: %s", complaint.splitlines()[-1])
        return None if done.returncode else msgspec.json.decode(done.stdout, type=list[Gpu])
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError) as error:
        logger.warning("the GPUs could not be listed: %s", error)
        return None


class GpuFinder:
    def __init__(self) -> None:
        self.gpus: list[Gpu] | None = None  # None without a driver that answers
        self._signs: list[str] = []
        self._failures = self._looks_to_skip = 0

    def look(self) -> bool:
        """Brings `gpus` up to date, and says whether they have changed. It may take a minute."""
        before, signs = self.gpus, signs_of_driver()
        if signs != self._signs:
            self._signs, self._failures = signs, 0
        elif before is not None or self._looks_to_skip:
            self._looks_to_skip = max(self._looks_to_skip - 1, 0)
            return False
        self.gpus = discover() if signs else None
        self._failures = self._failures + 1 if self.gpus is None else 0
        self._looks_to_skip = min(self._failures**2 // 4, _MOST_LOOKS_SKIPPED)
        return self.gpus != before
