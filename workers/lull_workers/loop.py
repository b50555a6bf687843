"""The worker's main loop, which connects the desk to the world. It never waits for Redis or for
a user's file, so that it is always free to notice the owner.
"""

import logging
import os
import selectors
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lull_events import orders, requests
from lull_events.requests import AttemptNews, DesktopRequest
from lull_workers import home, measure, tasks
from lull_workers.clock import steady_ms
from lull_workers.desk import Action, Begin, Desk, Instruct, Now
from lull_workers.jobs import cgroups
from lull_workers.jobs.supervisors import Supervisors
from lull_workers.outbox import Outbox
from lull_workers.owner.terminals import Terminals
from lull_workers.setup import Setup

TICK_S = 0.5
POLL_TERMINALS_S = 2.0
LEAVING_GRACE_MS = 2000

logger = logging.getLogger(__name__)


def _now() -> Now:
    return Now(int(time.time()), steady_ms())


class Worker:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self._folder = folder
        self._setup = setup
        self._selector = selectors.DefaultSelector()
        self._orders: deque[orders.Order] = deque()
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(self._woken, selectors.EVENT_READ, self._take_orders)
        self._terminals = Terminals([source.argument for source in setup.settings.owner_sources])
        self._selector.register(self._terminals, selectors.EVENT_READ, self._read_terminals)
        place = cgroups.prepare(folder) if setup.settings.use_cgroups else None
        logger.info("jobs are frozen by %s", f"cgroups in {place}" if place else "signals")
        self._supervisors = Supervisors(folder, place, self._selector, self._hear)
        self._outbox = Outbox(setup.token, self._forget_if_over)
        self._inherited = self._supervisors.inherited()
        last_input_us = self._terminals.last_known_input_us()
        if self._inherited:  # frozen now, and not to be thawed under the owner's hands
            last_input_us = self._terminals.latest_possible_input_us()
        self._desk = Desk(
            setup.token.principal.name,
            measure.fixed_attributes(setup.filesystem) | setup.settings.ad,
            boot=os.urandom(8).hex(),
            sample=measure.sample(folder, cpus_running=0),
            last_input_ms=last_input_us // 1000,
        )
        self._tick_at = self._poll_at = 0.0
        self._told_to_leave = False

    def run(self) -> None:
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_told_to_leave", True))
        for assignment, so_far in self._inherited:
            self._carry_out(self._desk.adopt(assignment, so_far, _now()))
        self._supervisors.bury_the_dead()
        self._carry_out(self._desk.obey(orders.Introduce(), _now()))
        token = self._setup.token
        _vital_thread(self._outbox.publish_forever)
        _vital_thread(partial(tasks.consume_forever, token, self._deliver))
        _vital_thread(partial(home.write_job_logs_forever, token, self._setup.filesystem))

        while not self._told_to_leave:
            self._turn()
        self._carry_out(self._desk.leave(LEAVING_GRACE_MS))
        deadline = time.monotonic() + LEAVING_GRACE_MS / 1000 + 2
        while not self._desk.is_empty and time.monotonic() < deadline:
            self._turn()
        self._outbox.flush(timeout_s=1)
        cgroups.clean_up(self._folder)

    def _turn(self) -> None:
        for ready, _ in self._selector.select(self._tick_at - time.monotonic()):
            ready.data()
        if time.monotonic() >= self._poll_at:
            self._poll_at = time.monotonic() + POLL_TERMINALS_S
            self._owner_input(self._terminals.poll())
        if time.monotonic() >= self._tick_at:
            self._tick_at = time.monotonic() + TICK_S
            self._supervisors.bury_the_dead()
            self._supervisors.dismiss_the_idle()
            if self._desk.heartbeat_is_due(now := _now()):
                self._desk.sample = measure.sample(self._folder, self._desk.cpus_running)
            self._carry_out(self._desk.tick(now))

    def _deliver(self, order: orders.Order) -> None:
        """Called from Celery's thread."""
        self._orders.append(order)
        try:
            os.write(self._wake, b"\0")
        except BlockingIOError:
            logger.warning("the desk's loop is behind with its orders")

    def _take_orders(self) -> None:
        os.read(self._woken, 4096)
        while self._orders:
            self._carry_out(self._desk.obey(self._orders.popleft(), _now()))

    def _read_terminals(self) -> None:
        self._owner_input(self._terminals.read())

    def _owner_input(self, input_us: int | None) -> None:
        if input_us is not None:
            self._carry_out(self._desk.owner_input(input_us, _now()))

    def _hear(self, news: AttemptNews) -> None:
        self._carry_out(self._desk.hear(news, _now()))

    def _carry_out(self, actions: list[Action]) -> None:
        for action in actions:
            if isinstance(action, Instruct):
                self._supervisors.instruct(*action)
            elif isinstance(action, Begin):
                self._begin(action)
            else:
                self._outbox.put(action)

    def _begin(self, begin: Begin) -> None:
        try:
            self._supervisors.start(*begin)
        except OSError as error:
            outcome = requests.Declined(f"the desktop cannot start jobs: {error}")
            self._hear(requests.Ended(begin.assignment.job, begin.assignment.attempt, outcome))

    def _forget_if_over(self, report: DesktopRequest) -> None:
        """Called from the outbox's thread, once the pool has the report."""
        if isinstance(report, requests.Ended):
            self._supervisors.journal((report.job, report.attempt)).delete()


def _vital_thread(work: Callable[[], None]) -> None:
    """A worker that lacks one of its threads ends, to be started afresh. Its jobs survive that."""

    def run() -> None:
        try:
            work()
        except BaseException:
            logger.exception("a thread of the worker has failed")
        os._exit(1)

    threading.Thread(target=run, daemon=True).start()
