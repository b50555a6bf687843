"""A pool that jumps from event to event. `Rules` say when a desktop acts.

The scheduler's part is modelled on its rules for one user: the oldest job goes first, to the
desktop whose owner has been away longest, and a frozen job is relocated only to a desktop that no
queued job wants.
"""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from .month import AFTERMATH, DAY, MONTH, Happening, Order
from .rules import NEVER, Rules

DUMP = RESTORE = 30  # each with its transfer. The job does not compute meanwhile
REBOOT = 180  # until the pool learns that the job is gone


@dataclass
class Job:
    number: int
    submitted: int
    length: int
    done: int = 0
    saved: int = 0
    finished: int | None = None


@dataclass
class Desktop:
    left: int | None = -DAY  # None while its owner is there
    job: Job | None = None
    frozen: bool = False
    changed: int = 0  # when its job began, froze or thawed
    counted: int = 0  # until when the job's work is in `done`
    dump_ends: int | None = None
    save_due: int = NEVER
    plans: int = 0  # a newer plan voids the alarm of an older one


class Pool:
    def __init__(self, rules: Rules, desktops: int, orders: list[Order]) -> None:
        self.jobs = [Job(number, *order) for number, order in enumerate(orders)]
        self.tally: Counter[str] = Counter()  # within the month
        self._rules = rules
        self._desks = [Desktop() for _ in range(desktops)]
        self._now = 0
        self._unfinished = len(orders)
        self._alarms: list[tuple[int, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serial = count()
        self._queue: list[int] = []
        self._free: dict[int, int] = {}  # since when each one's owner has been away
        self._relocatable: set[int] = set()

    def run(self, happenings: list[Happening], until: int = MONTH + AFTERMATH) -> "Pool":
        for job in self.jobs:
            self._at(job.submitted, heapq.heappush, self._queue, job.number)
        for index in range(len(self._desks)):
            self._plan(index)
        for happening in (*happenings, None):
            limit = min(happening.at, until) if happening else until
            while self._alarms and self._alarms[0][0] <= limit:
                self._now, _, action, arguments = heapq.heappop(self._alarms)
                action(*arguments)
                self._match()
            self._now = limit
            if not happening or limit == until or not self._unfinished:
                break
            self._owner(happening)
        for desk in self._desks:
            self._count_work(desk)
        return self

    def _at(self, moment: int, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._alarms, (moment, next(self._serial), action, arguments))

    def _note(self, what: str, amount: int = 1) -> None:
        self.tally[what] += amount * (self._now <= MONTH)

    def _owner(self, happening: Happening) -> None:
        desk = self._desks[happening.desk]
        self._count_work(desk)
        if happening.what != "reboots":
            desk.left = self._now if happening.what == "goes" else None
        elif desk.job:
            self._evict(desk, "lost to reboots", REBOOT)
        self._plan(happening.desk)

    def _count_work(self, desk: Desktop) -> None:
        if desk.job and not desk.frozen and self._now > desk.counted:
            desk.job.done += self._now - desk.counted
            self._note("computed", self._now - desk.counted)
        desk.counted = max(desk.counted, self._now)

    def _plan(self, index: int) -> None:
        """Set an alarm for the next thing that happens there, if its owner changes nothing."""
        desk, rules, now = self._desks[index], self._rules, self._now
        desk.plans += 1
        self._free.pop(index, None)
        self._relocatable.discard(index)
        if not (job := desk.job):
            if desk.left is not None:
                opens = max(desk.left + rules.starts_after, now)
                self._at(opens, self._ring, index, desk.plans, "opens")
            return
        idle = None if desk.left is None else now - desk.left
        delay, is_evicted = rules.turn(desk.frozen, idle, now - desk.changed)
        due = [(now + delay, "is evicted" if is_evicted else "turns")]
        if not desk.frozen:
            due.append((desk.counted + job.length - job.done, "ends"))
        if desk.dump_ends is not None:
            due.append((desk.dump_ends, "is saved"))
        else:
            due.append((desk.save_due, "is dumped"))
            if desk.frozen:
                restless = desk.changed + rules.relocation(job.done - job.saved)
                if restless <= now:
                    self._relocatable.add(index)
                else:
                    due.append((restless, "would go"))
        moment, what = min(due, key=lambda one: one[0])
        if moment < NEVER:
            self._at(max(moment, now), self._ring, index, desk.plans, what)

    def _ring(self, index: int, plans: int, what: str) -> None:
        desk = self._desks[index]
        if plans != desk.plans:
            return
        if not (job := desk.job):
            assert desk.left is not None
            self._free[index] = desk.left
            return
        self._count_work(desk)
        if job.done >= job.length:
            job.finished, desk.job = self._now, None
            self._unfinished -= 1
            self._note("finished", job.length)
        elif what == "is evicted":
            self._evict(desk, "lost to evictions")
        elif what == "turns":
            desk.frozen, desk.changed = not desk.frozen, self._now
            self._plan_save(desk, job)
        elif what == "is dumped":
            desk.dump_ends = desk.counted = desk.counted + DUMP
        elif what == "is saved":
            job.saved, desk.dump_ends = job.done, None
            self._plan_save(desk, job)
        self._plan(index)

    def _plan_save(self, desk: Desktop, job: Job) -> None:
        unsaved = job.done - job.saved
        is_at_checkpoint = desk.frozen and not unsaved
        delay = NEVER if is_at_checkpoint else self._rules.save(desk.frozen, unsaved)
        desk.save_due = desk.counted + delay

    def _evict(self, desk: Desktop, loss: str, away: int = 0) -> None:
        """No last image is taken, so a job keeps only what it had saved before."""
        job, desk.job = desk.job, None
        assert job
        self._note(loss, job.done - job.saved)
        job.done = job.saved
        if away:
            self._at(self._now + away, heapq.heappush, self._queue, job.number)
        else:
            heapq.heappush(self._queue, job.number)

    def _match(self) -> None:
        while self._free and (self._queue or self._relocatable):
            if not self._queue:
                self._evict(self._desks[source := min(self._relocatable)], "lost to evictions")
                self._plan(source)
            index = min(self._free, key=lambda one: (self._free[one], one))
            desk, job = self._desks[index], self.jobs[heapq.heappop(self._queue)]
            desk.job, desk.frozen, desk.dump_ends = job, False, None
            desk.changed, desk.counted = self._now, self._now + RESTORE * bool(job.saved)
            self._note("restores", bool(job.saved))
            self._plan_save(desk, job)
            self._plan(index)
