"""Whether a job has gone past the memory that it asked for."""

from lull_events import requests

LEAST_LIMIT_MB = 32  # starting any program takes some


class Allowance:
    def __init__(self, request_mb: int) -> None:
        self.limit_kb = max(request_mb, LEAST_LIMIT_MB) * 1024
        self.peak_kb = 0
        self._looks_over = 0

    @property
    def is_suspect(self) -> bool:
        return self._looks_over > 0

    def note(self, used_kb: int) -> None:
        self.peak_kb = max(self.peak_kb, used_kb)
        self._looks_over = self._looks_over + 1 if used_kb > self.limit_kb else 0

    def verdict(self) -> requests.OverMemory | requests.Stopped | None:
        """Why the job cannot go on. At one look, a child may not have left its parent's memory."""
        return self.overrun() if self._looks_over >= 2 else None

    def overrun(self) -> requests.OverMemory:
        self.peak_kb = max(self.peak_kb, self.limit_kb)
        return requests.OverMemory(
            f"The job needed more than its memory limit of {self.limit_kb // 1024} MB, and was "
            f"stopped at a peak of {-(-self.peak_kb // 1024)} MB. Raise request_memory."
        )
