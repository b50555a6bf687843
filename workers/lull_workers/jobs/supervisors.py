"""The worker's side of its supervisors: starting them, hearing them, and outliving them."""

import contextlib
import os
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from lull_events import requests
from lull_events.measures import Usage
from lull_events.requests import AttemptNews
from lull_formats.submit import Launch
from lull_workers.jobs import protocol
from lull_workers.jobs.journal import Journal
from lull_workers.jobs.protocol import (
    Assignment,
    Errand,
    Hello,
    Instruction,
    Key,
    Place,
    Plan,
    Saving,
)

IDLE_S = 2.0  # a supervisor without a job is kept this long


class Supervisors:
    """The process must run in the desktop's folder: a socket's whole path may be too long."""

    def __init__(
        self,
        folder: Path,
        place: Place | None,
        selector: selectors.BaseSelector,
        on_news: Callable[[AttemptNews], None],
        account_for: Callable[[dict[str, str]], str | None] = lambda job: None,
    ) -> None:
        self._folder = folder
        self._place = place
        self._selector = selector
        self._on_news = on_news
        self._account_for = account_for
        self._links: dict[Key, socket.socket] = {}
        self._used: dict[Key, Usage] = {}
        self._idle: list[tuple[socket.socket, float]] = []  # each with since when
        self._quarters: WeakKeyDictionary[socket.socket, Place | None] = WeakKeyDictionary()
        self._unlinked: set[Key] = set()  # alive or dead, which their journals' locks tell
        (folder / "attempts").mkdir(exist_ok=True)
        Path(protocol.SOCKET_NAME).unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(protocol.SOCKET_NAME)
        self._listener.listen(1024)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._start_spawner()

    def journal(self, key: Key) -> Journal:
        return Journal.of(self._folder, *key)

    def inherited(self) -> list[tuple[Assignment, list[AttemptNews]]]:
        """The attempts that an earlier worker left, with their news so far."""
        found = []
        for journal in Journal.all_in(self._folder):
            if assignment := journal.assignment():
                found.append((assignment, journal.news()))
                self._unlinked.add((assignment.job, assignment.attempt))
            else:
                journal.delete()  # cut off while it was being made, so nothing was started
        return found

    def start(
        self,
        assignment: Assignment,
        launch: Launch,
        environment: dict[str, str],
        lease_until_ms: int,
        errand: Errand | None = None,
        saving: Saving | None = None,
    ) -> None:
        key = (assignment.job, assignment.attempt)
        journal = self.journal(key)
        place = self._next_quarters()
        paths = (launch.folder, launch.stdin, launch.stdout, launch.stderr)
        plan = Plan(
            *key,
            launch.argv,
            *paths,
            launch.piped,
            environment,
            assignment.slot,
            assignment.cpus,
            assignment.memory_mb,
            place,
            journal.mark,
            lease_until_ms,
            launch.mailed,
            assignment.masks,
            account=self._account_for(assignment.ad),
            errand=errand,
            saving=saving,
        )
        encoded = protocol.encode(plan)
        with contextlib.ExitStack() as closing:
            journal_file = journal.create(assignment, place)
            closing.callback(os.close, journal_file)
            plan_file = closing.enter_context(open(os.memfd_create("plan"), "wb"))  # not on disk
            plan_file.write(encoded)
            plan_file.seek(0)
            link = self._hand_over([plan_file.fileno(), journal_file])
            self._quarters[link] = place
            self._link(key, link)

    def _next_quarters(self) -> Place | None:
        """The groups of the supervisor that is next in turn, or else new ones."""
        if self._idle and (used := self._quarters.get(self._idle[-1][0])):
            return used
        name = os.urandom(6).hex()
        return self._place and {key: where.below(name) for key, where in self._place.items()}

    def _hand_over(self, descriptors: list[int]) -> socket.socket:
        """To a supervisor that has just finished, or else to a new one. Returns its link."""
        while self._idle:
            link, _ = self._idle.pop()
            try:
                socket.send_fds(link, [b"."], descriptors)
                return link
            except OSError:
                link.close()  # it has died in the meantime
        link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(link, [b"."], descriptors)
            if self._spawner.poll() is not None:
                self._start_spawner()
            socket.send_fds(self._to_spawner, [b"."], [theirs.fileno()])
        return link

    def usage(self) -> tuple[tuple[str, int, Usage], ...]:
        """Of the attempts that have run long enough to be measured."""
        self._used = {key: used for key, used in self._used.items() if key in self._links}
        return tuple((*key, used) for key, used in self._used.items())

    def dismiss_the_idle(self) -> None:
        while self._idle and time.monotonic() > self._idle[0][1] + IDLE_S:
            self._idle.pop(0)[0].close()

    def instruct(self, key: Key, instruction: Instruction) -> None:
        """Never waits. The desk repeats its instructions, and an unheard supervisor freezes."""
        if link := self._links.get(key):
            with contextlib.suppress(OSError):
                link.send(protocol.encode(instruction))

    def bury_the_dead(self) -> None:
        for key in [key for key in self._unlinked if not self.journal(key).is_supervised()]:
            self._unlinked.remove(key)
            journal = self.journal(key)
            last = journal.news()
            if not (last and isinstance(last[-1], requests.Ended)):
                journal.kill_remains()
                last.append(requests.Ended(*key, requests.Stopped("its supervisor died")))
            for news in last:
                self._on_news(news)

    def _start_spawner(self) -> None:
        self._to_spawner, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._to_spawner.settimeout(0.5)
        with theirs:
            command = [sys.executable, "-P", "-m", protocol.SPAWNER]
            self._spawner = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)

    def _accept(self) -> None:
        link = self._listener.accept()[0]
        self._selector.register(link, selectors.EVENT_READ, partial(self._greet, link))

    def _greet(self, link: socket.socket) -> None:
        self._selector.unregister(link)
        hello = _receive(link)
        if not isinstance(hello, Hello):
            link.close()
            return
        key = (hello.job, hello.attempt)
        self._unlink(key)
        self._unlinked.discard(key)
        self._link(key, link)

    def _link(self, key: Key, link: socket.socket) -> None:
        link.setblocking(False)
        self._links[key] = link
        self._selector.register(link, selectors.EVENT_READ, partial(self._hear, key, link))

    def _unlink(self, key: Key) -> None:
        if link := self._links.pop(key, None):
            self._selector.unregister(link)
            link.close()

    def _hear(self, key: Key, link: socket.socket) -> None:
        if self._links.get(key) is not link:
            return  # replaced since the selector saw it ready
        news = _receive(link)
        if news is None:
            self._unlink(key)
            self._unlinked.add(key)
            self.bury_the_dead()
        elif isinstance(news, protocol.Measured):
            self._used[key] = news.usage
        elif not isinstance(news, Hello):
            if isinstance(news, requests.Ended):
                self._selector.unregister(self._links.pop(key))
                self._idle.append((link, time.monotonic()))
            self._on_news(news)


def _receive(link: socket.socket) -> protocol.Said | None:
    try:
        return protocol.news.decode(link.recv(protocol.MAX_MESSAGE_BYTES))
    except (OSError, ValueError):
        return None
