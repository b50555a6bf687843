"""Which jobs a desktop stops for the sake of its disk."""

from collections.abc import Mapping
from typing import NamedTuple

from lull_events.model import requests
from lull_workers.base import disk_limit
from lull_workers.base.protocol import Key
from lull_workers.core.attempt import Attempt

Verdict = requests.OverDisk | requests.DiskFull

_HARMLESS_KB = 16 * 1024  # stopping a job that takes less would not help the owner


class Disk(NamedTuple):
    free_kb: int
    reserve_kb: int  # for the owner


def verdicts(attempts: Mapping[Key, Attempt], disk: Disk) -> dict[Key, Verdict]:
    """The jobs that are to be stopped now, each with its outcome."""
    found: dict[Key, Verdict] = {}
    staying = {key: attempt for key, attempt in attempts.items() if not attempt.disk_verdict}
    for key, attempt in staying.items():
        if overrun := disk_limit.overrun(attempt.disk_kb, attempt.assignment.disk_kb):
            found[key] = overrun
        elif disk_limit.is_full(disk.free_kb * 1024) and not attempt.why_frozen:
            found[key] = disk_limit.WAS_FULL
    # By the peak, since a folder that is being deleted measures less before its space is free.
    leaving_kb = sum(
        a.peak_disk_kb for key, a in attempts.items() if key in found or a.disk_verdict
    )
    others = [key for key in staying if key not in found]
    if others and disk.free_kb + leaving_kb < disk.reserve_kb:
        largest = max(others, key=lambda key: attempts[key].disk_kb)
        if (taken_kb := attempts[largest].disk_kb) >= _HARMLESS_KB:
            found[largest] = requests.DiskFull(
                f"The desktop's disk was down to the {disk.reserve_kb // 1024:,} MB that its owner "
                f"keeps, and this job took the most: {taken_kb // 1024:,} MB."
            )
    return found
