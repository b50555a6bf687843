"""Writes users' job logs, for the submitters whose file system this desktop shares.

One desktop of a file system does it at a time. Text stays in Redis until it is in its file, and
each path is written from a thread of its own, so one that hangs holds up no other.
"""

import logging
import os
import stat
import threading
import time
from typing import NoReturn

import msgspec

from lull_events import keys, views
from lull_events.access import Token
from lull_events.connection import Command, Connection, position_of
from lull_events.records import Delivery
from lull_formats.errors import LullError
from lull_workers.clock import steady_ms

TURN_MS = 10_000  # after this silence another desktop takes over
RETRY_S = 2.0
GIVE_UP_S = 3600.0
_PAGE = 1000
_PATIENCE_S = 0.5  # then the path counts as slow, and nobody waits for it any more

logger = logging.getLogger(__name__)


def write_job_logs_forever(token: Token, filesystem: str) -> NoReturn:
    scribe = Scribe(Connection(token, timeout_s=10), filesystem)
    while True:
        try:
            if scribe.has_the_turn():
                scribe.deliver()
            else:
                time.sleep(RETRY_S)
        except LullError:
            time.sleep(0.2)  # the outbox reports the outage


class _Append(threading.Thread):
    def __init__(self, path: str, entries: list[tuple[bytes, str]], maybe_begun: bool) -> None:
        super().__init__(daemon=True)
        self.path = path
        self.entries = entries
        self.maybe_begun = maybe_begun
        self.called_off = threading.Event()
        self.is_settled = False  # written, or given up on

    def run(self) -> None:
        data = "".join(text for _, text in self.entries).encode()
        deadline = time.monotonic() + GIVE_UP_S
        complained = False
        while time.monotonic() < deadline:
            try:
                append(self.path, data, self.maybe_begun)
                break
            except (OSError, ValueError) as error:
                if not complained:
                    logger.warning("cannot write a job log, and will keep trying: %s", error)
                self.maybe_begun = complained = True
                if self.called_off.wait(RETRY_S):
                    return
        else:
            logger.warning("gave up on the job log %r", self.path)
        self.is_settled = True


def append(path: str, data: bytes, maybe_begun: bool) -> None:
    """`maybe_begun` is for text that a writer who died may have written, whole or in part."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), "wb") as file:
        found = os.fstat(file.fileno())
        if maybe_begun and stat.S_ISREG(found.st_mode):
            with open(path, "rb") as same:
                same.seek(max(found.st_size - len(data), 0))
                data = data[_overlap(same.read(), data) :]
        file.write(data)


def _overlap(tail: bytes, data: bytes) -> int:
    """The length of the longest start of the data that the file ends with, from a line's start."""
    start = 0
    while not data.startswith(memoryview(tail)[start:]):
        start = tail.find(b"\n", start) + 1 or len(tail)
    return len(tail) - start


class Scribe:
    def __init__(self, connection: Connection, filesystem: str) -> None:
        self._connection = connection
        self._filesystem = filesystem
        self._progress = keys.home_progress(filesystem)
        self._marked = 0
        self._renewed_ms: int | None = None  # None while the turn is not this scribe's
        self._appending: dict[str, _Append] = {}
        self._cursor = b"0-0"
        self._waiting: dict[str, list[tuple[bytes, str]]] = {}
        self._ours_alone: set[str] = set()  # paths whose last write was this scribe's own

    def has_the_turn(self) -> bool:
        if self._renewed_within(TURN_MS // 3):
            return True
        asked_ms = steady_ms()
        key, name = keys.home_writer(self._filesystem), self._connection.token.principal.name
        holder = self._connection.call("SET", key, name, "NX", "GET", "PX", TURN_MS)
        if holder != name.encode() or not self._renewed_within(TURN_MS):
            self._begin_again()
        if holder not in (None, name.encode()):
            return False
        self._connection.call("PEXPIRE", key, TURN_MS)
        self._marked = views.stored_progress(self._connection, self._progress) or 0
        self._renewed_ms = asked_ms
        return True

    def _renewed_within(self, span_ms: int) -> bool:
        return self._renewed_ms is not None and steady_ms() - self._renewed_ms < span_ms

    def _begin_again(self) -> None:
        """Another desktop may have written any of what this one has read."""
        self._renewed_ms, self._cursor = None, b"0-0"
        self._waiting.clear()
        self._ours_alone.clear()
        for appending in self._appending.values():
            appending.called_off.set()

    def deliver(self) -> None:
        stream = keys.home(self._filesystem)
        block_s = 0.2 if self._appending or self._waiting else 3
        entries = self._connection.read_stream(stream, self._cursor, _PAGE, block_s)
        if not self._renewed_within(TURN_MS * 2 // 3):
            return  # the desktop slept or stood still, and these may have been written since
        for self._cursor, (_, payload) in entries:
            delivery = msgspec.json.decode(payload, type=Delivery)
            self._waiting.setdefault(delivery.path, []).append((self._cursor, delivery.text))
        if len(entries) == _PAGE:
            return  # what a dead writer wrote is recognised only against the whole of it
        self._start_writing()
        self._strike_off(stream)

    def _start_writing(self) -> None:
        if len(self._ours_alone) > 10_000:
            self._ours_alone.clear()
        fresh = [
            _Append(path, self._waiting.pop(path), maybe_begun=path not in self._ours_alone)
            for path in self._waiting.keys() - self._appending.keys()
        ]
        for appending in fresh:
            self._appending[appending.path] = appending
            appending.start()
        deadline = time.monotonic() + _PATIENCE_S
        for appending in fresh:
            appending.join(max(deadline - time.monotonic(), 0))

    def _strike_off(self, stream: str) -> None:
        done = [appending for appending in self._appending.values() if not appending.is_alive()]
        written = {entry_id for one in done if one.is_settled for entry_id, _ in one.entries}
        commands: list[Command] = [("XDEL", stream, *written)] if written else []
        # After a new beginning, text for a hung path can be older than the mark.
        if (position := position_of(self._cursor)) > self._marked:
            commands.append(views.mark_progress(self._progress, position))
        if commands:
            self._connection.transaction(commands)
        self._marked = max(self._marked, position)
        for appending in done:
            path = appending.path
            del self._appending[path]
            if not appending.called_off.is_set():
                self._ours_alone.add(path)
            elif rest := [e for e in self._waiting.pop(path, []) if e[0] not in written]:
                self._waiting[path] = rest  # its entries were read a second time meanwhile
