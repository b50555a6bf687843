"""The core's CPU time for one submission, with 300 and with 3,000 unlike clusters waiting.

They wait for machines that the pool does not have, while its 100 desktops have room.
"""

import random
import statistics
import sys
import time

from races.scores import verdict
from scheduler_core import NOW, join, settle

from lull_events.model import requests
from lull_events.model.access import Principal
from lull_events.model.records import PoolState
from lull_formats.config import PoolSettings
from lull_formats.table import Table
from lull_services.scheduler.core import Scheduler
from lull_services.scheduler.part import Now
from lull_services.storage.folder import collect_garbage_seldom

FEW, MANY, TRIES, MOST_GROWTH = 300, 3000, 60, 1.5


class Pool:
    def __init__(self, waiting: int) -> None:
        self._scheduler = Scheduler(PoolState(), {}, PoolSettings(), NOW, lambda user: ())
        self._submitted = 0
        join(self._scheduler, 100, random.Random(0))
        for _ in range(waiting):
            self._send(can_start=False)
        settle(self._scheduler)

    def _send(self, can_start: bool) -> Now:
        self._submitted = number = self._submitted + 1
        now, user = Now(NOW.wall_ms + number, number), Principal("user", f"user{number % 10}")
        test = f"TARGET.Mips {'<' if can_start else '>'} {10**6 + number}"
        request = requests.Submit(Table(1, {"Cmd": '"/bin/true"', "Requirements": test}))
        self._scheduler.answer(user, self._scheduler.handle(user, request, now))
        return now

    def submission_ms(self, can_start: bool) -> float:
        began = time.process_time()
        now = self._send(can_start)
        self._scheduler.match(now)
        self._scheduler.warn_submitters(now)
        started = len(settle(self._scheduler, now))
        if started != can_start:
            sys.exit(f"{started} jobs started, so there is no figure.")
        return (time.process_time() - began) * 1000


def main() -> int:
    collect_garbage_seldom()  # as the service does
    few, many, met = Pool(FEW), Pool(MANY), True
    for title, can_start in (("A job that starts", True), ("One more that waits", False)):
        turns = [
            (few.submission_ms(can_start), many.submission_ms(can_start)) for _ in range(TRIES)
        ]
        small, large = map(statistics.median, zip(*turns, strict=True))
        print(f"{title}: {small:.2f} ms beside {FEW:,} clusters, and {large:.2f} beside {MANY:,}")
        claim = f"{large / small:.2f} times the cost, at most {MOST_GROWTH}"
        met &= verdict(large <= MOST_GROWTH * small, claim)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
