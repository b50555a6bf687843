"""The machine's processes as they are now."""

from collections.abc import Iterator

import psutil


def all_processes() -> Iterator[psutil.Process]:
    # psutil would give its object for an earlier process with the same id, which takes no signal.
    psutil.process_iter.cache_clear()
    return psutil.process_iter()
