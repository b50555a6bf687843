"""When a job has taken too much disk, and when a disk counts as full."""

from lull_events.model import requests

LEAST_LIMIT_KB = 1024  # the scratch folder's own files take some
_RESERVE_SHARE, _LARGEST_RESERVE_KB = 0.1, 5 * 2**20
_FULL_BYTES = 2**20  # a file system may refuse to write while it reports a few free blocks
WAS_FULL = requests.DiskFull("The disk of its scratch folder was full while it ran.")


def is_full(free_bytes: int) -> bool:
    return free_bytes < _FULL_BYTES


def reserve_kb(size_kb: int, reserved_disk_mb: int | None) -> int:
    """How much of a disk stays free for its owner."""
    if reserved_disk_mb is not None:
        return reserved_disk_mb * 1024
    return min(round(size_kb * _RESERVE_SHARE), _LARGEST_RESERVE_KB)


def spare_bytes(free: int, size: int, reserved_disk_mb: int | None) -> int:
    return free - reserve_kb(size // 1024, reserved_disk_mb) * 1024


def overrun(used: int, request_kb: int) -> requests.OverDisk | None:
    """The outcome of a job that is over its request. `request_kb` is 0 if it stated none."""
    if not request_kb or used <= (limit_kb := max(request_kb, LEAST_LIMIT_KB)):
        return None
    limit, taken = (f"{kb / 1024:,.0f} MB" for kb in (limit_kb, used))
    return requests.OverDisk(
        f"The job took {taken} of disk, more than its limit of {limit}. Raise request_disk."
    )
