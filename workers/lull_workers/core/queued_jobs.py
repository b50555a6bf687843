"""The jobs that are queued ahead on this desktop. They are still the scheduler's.

They are kept only in memory: a new worker has none, and says so when they are recalled.
"""

from lull_events.model import ids, orders, queue_ahead, requests
from lull_workers.base.protocol import Assignment


class QueuedJobs:
    def __init__(self) -> None:
        self._batches: dict[int, tuple[orders.QueueAhead, int]] = {}  # with how many are taken
        self._known_until_ms: dict[int, int] = {}  # by batch, so that a copy of it is dropped

    def add(self, order: orders.QueueAhead, now_ms: int) -> None:
        self._batches = {n: one for n, one in self._batches.items() if now_ms < one[0].start_by_ms}
        if order.batch not in self._known_until_ms:
            self._batches[order.batch] = (order, 0)
        self._remember(order.batch, now_ms)

    def _remember(self, batch: int, now_ms: int) -> None:
        known = {number: ms for number, ms in self._known_until_ms.items() if ms > now_ms}
        self._known_until_ms = known | {batch: now_ms + queue_ahead.LEASE_MS}

    def give_back(self, batch: int, reason: str, now_ms: int) -> requests.Returned:
        self._batches.pop(batch, None)
        self._remember(batch, now_ms)
        return requests.Returned(batch, reason)

    def give_back_all(self, reason: str, now_ms: int) -> list[requests.Returned]:
        return [self.give_back(batch, reason, now_ms) for batch in list(self._batches)]

    def take_successor(self, ended: Assignment, now_ms: int) -> tuple[int, orders.StartJob] | None:
        """Takes out the next job of the same cluster and size, and gives it with its batch."""
        for batch, (order, taken) in self._batches.items():
            if now_ms < order.start_by_ms and _kind_of(order.first) == _kind_of(ended):
                self._batches[batch] = (order, taken + 1)
                if taken + 1 == len(order.jobs):
                    del self._batches[batch]
                return batch, order.start_of(taken)
        return None


def _kind_of(job: orders.StartJob | Assignment) -> tuple[int, ...]:
    return ids.split_id(job.job)[0], job.cpus, job.memory_mb, job.disk_kb
