"""The desktop's own clock: the same in all its processes, never set, and counting sleep."""

import time


def steady_us() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000


def steady_ms() -> int:
    return steady_us() // 1000
