"""How run time and memory are spread over a cluster's jobs, in a size that does not grow."""

import math

from msgspec import Struct, field

from lull_events.model import job_status
from lull_events.model.records import ClusterRecord, JobRecord

_STEPS = 100  # for each factor of e, so that the values of one step differ by at most 1%


class Spread(Struct, array_like=True):
    steps: dict[int, tuple[int, int]] = field(default_factory=dict)  # a count, and the top value
    least: tuple[int, int] | None = None  # a value, and its job's proc
    most: tuple[int, int] | None = None

    def add(self, value: int, proc: int) -> None:
        step = int(math.log1p(value) * _STEPS)
        count, top = self.steps.get(step, (0, 0))
        self.steps[step] = count + 1, max(top, value)
        if self.least is None or value < self.least[0]:
            self.least = value, proc
        if self.most is None or value > self.most[0]:
            self.most = value, proc

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.steps.values())

    def quantile(self, share: float) -> int:
        """A job's value, at most 1% above the least one that this share of the jobs stay within."""
        left = share * self.count
        for _, (count, top) in sorted(self.steps.items()):
            if (left := left - count) <= 0:
                return top
        return 0

    def histogram(self, columns: int) -> list[int]:
        """Counts in columns of equal width, from 0 to the highest value."""
        counts, highest = [0] * columns, self.most[0] if self.most else 0
        for count, top in self.steps.values():
            counts[min(top * columns // (highest or 1), columns - 1)] += count
        return counts


class Spreads(Struct, array_like=True):
    run_ms: Spread = field(default_factory=Spread)
    memory_kb: Spread = field(default_factory=Spread)

    def add(self, cluster: ClusterRecord, job: JobRecord) -> None:
        """Takes in a job that has run to its end. One that was cut short would mislead."""
        if job.fate == "completed" and job.starts:
            self.run_ms.add(max(job_status.run_time_ms(cluster, job, job.changed_ms), 0), job.proc)
            if job.usage.peak_memory_kb:
                self.memory_kb.add(job.usage.peak_memory_kb, job.proc)
