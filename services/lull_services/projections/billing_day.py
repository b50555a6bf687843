"""The day on which a job is billed. Neither the clock nor the time zone takes it back."""

from datetime import datetime

from msgspec import Struct

from lull_formats import zones

_LEAP_MS = 7 * 86_400_000


class Calendar(Struct):
    """The log's time, kept from running back into a month that is closed."""

    zone: str = "UTC"
    latest_ms: int = 0
    before_leap_ms: int = 0
    day: str = ""  # no earlier one is open; empty until the first bill

    def advance(self, at_ms: int) -> None:
        if at_ms > self.latest_ms + _LEAP_MS:
            self.before_leap_ms = self.latest_ms or at_ms
        # Only a clock that was set far ahead by mistake may come back, to where it had been.
        comes_back = (
            self.before_leap_ms
            <= at_ms
            < min(self.before_leap_ms + _LEAP_MS, self.latest_ms - _LEAP_MS)
        )
        self.latest_ms = at_ms if comes_back else max(self.latest_ms, at_ms)
        if comes_back and self.day:
            self.day = self._local_time()[:10]

    def move_to(self, zone: str) -> None:
        if self.day:
            self.stamp()  # what is over in the old zone stays closed
        self.zone = zone

    def stamp(self) -> str:
        """YYYY-MM-DD HH:MM:SS. It closes the days before."""
        stamp = max(self._local_time(), f"{self.day} 00:00:00")
        self.day = stamp[:10]
        return stamp

    def _local_time(self) -> str:
        moment = datetime.fromtimestamp(self.latest_ms // 1000, zones.named(self.zone))
        return f"{moment:%Y-%m-%d %H:%M:%S}"
