"""Reasons other than input to stop jobs: the battery, named programs and scarce memory."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Sequence

import psutil

from lull_workers.base.thresholds import LOW_MEMORY_SHARE
from lull_workers.system.generic.job_marker import is_job
from lull_workers.system.generic.process_list import all_processes


def on_battery() -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        battery = psutil.sensors_battery()
        return battery is not None and battery.power_plugged is False  # None means not known
    return False


def running_program(names: Sequence[str]) -> str | None:
    """The name of a process that matches one of these patterns, with or without its .exe."""
    patterns = (fnmatch.translate(os.path.basename(name)) for name in names)
    wanted = re.compile("|".join(patterns), re.IGNORECASE)
    for process in all_processes() if names else ():
        with contextlib.suppress(psutil.Error, OSError):
            name = _name_of(process)
            is_wanted = wanted.match(name) or wanted.match(name.lower().removesuffix(".exe"))
            if is_wanted and not is_job(process.pid):
                return name
    return None


def _name_of(process: psutil.Process) -> str:
    try:
        return process.name()
    except OSError:
        return os.path.basename(next(iter(process.cmdline()), ""))


def spare_memory_kb() -> int:
    """What can be taken before memory is low. It is negative when memory is low already."""
    memory = psutil.virtual_memory()
    return round((memory.available - memory.total * LOW_MEMORY_SHARE) / 1024)
