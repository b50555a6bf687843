"""Orders the waiting job classes: by fair share between users, and by priority within one.

The order stays valid while nothing happens but matches, so filling a pool takes only one sort.
"""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from lull_events.model.records import PoolState
from lull_services.scheduler.matching.job_classes import JobClass, JobRange, Submitter
from lull_services.scheduler.matching.shares import Shares
from lull_services.scheduler.matching.waiting import Waiting

_UserQueue = tuple[str, tuple[str, ...], bool]  # a submitter, with the path of a listed group


class FairOrder:
    def __init__(
        self,
        state: PoolState,
        waiting: Waiting,
        shares: Shares,
        overruns: Counter[str],
        with_parked: bool = True,
    ) -> None:
        self.shares = shares
        self._state = state
        self._overruns = overruns
        self._unsorted: dict[_UserQueue, list[JobClass]] = {}
        self._sorted: dict[_UserQueue, list[tuple[JobClass, JobRange]]] = {}
        self._oldest: dict[str, int] = {}
        for submitter, classes in waiting.by_user(with_parked).items():
            self._unsorted.setdefault(self._queue_of(submitter), []).extend(classes)
            owner, oldest = submitter.owner, min(one.ranges[0].cluster for one in classes)
            self._oldest[owner] = min(self._oldest.get(owner, oldest), oldest)
        self._ordered = sorted(map(self._entry, self._unsorted))

    def _queue_of(self, submitter: Submitter) -> _UserQueue:
        return submitter.owner, self.shares.path(submitter.group), submitter.is_nice

    def _entry(self, queue: _UserQueue) -> tuple[tuple[object, ...], _UserQueue]:
        user, path, is_nice = queue
        keys = self.shares.group_key(path), *self.shares.user_key(user)
        return (is_nice, self._overruns[user], *keys, self._oldest[user]), queue

    def __iter__(self) -> Iterator[tuple[JobClass, JobRange]]:
        """Yields each job class with its first job."""
        for _, queue in self._ordered:
            if queue not in self._sorted:
                heads = [(k, jobs) for k in self._unsorted[queue] if (jobs := k.first(self._state))]
                self._sorted[queue] = sorted(heads, key=itemgetter(1))
            yield from list(self._sorted[queue])

    def skip(self, job_class: JobClass, jobs: JobRange) -> None:
        """Skips a class for which no machine has room, until a match changes the slots."""
        if not job_class.depends_on_slot:
            self._sorted[self._queue_of(job_class.submitter)].remove((job_class, jobs))

    def has_started(self, job_class: JobClass, jobs: JobRange, shares: Shares) -> None:
        self.shares = shares
        queue = self._queue_of(job_class.submitter)
        self._sorted[queue].remove((job_class, jobs))
        if after := job_class.first(self._state):
            insort(self._sorted[queue], (job_class, after), key=itemgetter(1))
        if shares.has_groups:
            self._ordered = sorted(self._entry(one) for _, one in self._ordered)
        else:
            del self._ordered[next(n for n, (_, one) in enumerate(self._ordered) if one == queue)]
            insort(self._ordered, self._entry(queue))
