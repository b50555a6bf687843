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

TURN_MS = 10_000  # after this silence another desktop takes over
RETRY_S = 2.0
GIVE_UP_S = 3600.0
_PATIENCE_S = 0.5  # then the path counts as slow, and nobody waits for it any more

logger = logging.getLogger(__name__)


def write_job_logs_forever(token: Token, filesystem: str) -> NoReturn:
    scribe = _Scribe(Connection(token, timeout_s=10), filesystem)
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

    def run(self) -> None:
        data = "".join(text for _, text in self.entries).encode()
        deadline = time.monotonic() + GIVE_UP_S
        complained = False
        while time.monotonic() < deadline:
            try:
                return append(self.path, data, self.maybe_begun)
            except (OSError, ValueError) as error:
                if not complained:
                    logger.warning("cannot write a job log, and will keep trying: %s", error)
                self.maybe_begun = complained = True
                time.sleep(RETRY_S)
        logger.warning("gave up on the job log %r", self.path)
        return None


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


class _Scribe:
    def __init__(self, connection: Connection, filesystem: str) -> None:
        self._connection = connection
        self._filesystem = filesystem
        self._turn_until = 0.0
        self._appending: dict[str, _Append] = {}
        self._begin_again()

    def _begin_again(self) -> None:
        self._cursor = b"0-0"
        self._waiting: dict[str, list[tuple[bytes, str]]] = {}
        self._ours_alone: set[str] = set()  # paths whose last write was this scribe's own

    def has_the_turn(self) -> bool:
        now = time.monotonic()
        if now < self._turn_until:
            return True
        key, name = keys.home_writer(self._filesystem), self._connection.token.principal.name
        holder = self._connection.call("SET", key, name, "NX", "GET", "PX", TURN_MS)
        if holder != name.encode():
            self._begin_again()
            if holder:
                return False
        self._connection.call("PEXPIRE", key, TURN_MS)
        self._turn_until = now + TURN_MS / 3000
        return True

    def deliver(self) -> None:
        stream = keys.home(self._filesystem)
        entries = self._connection.read_stream(
            stream, self._cursor, 1000, 0.2 if self._appending else 2
        )
        for self._cursor, (_, payload) in entries:
            delivery = msgspec.json.decode(payload, type=Delivery)
            self._waiting.setdefault(delivery.path, []).append((self._cursor, delivery.text))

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

        done = [appending for appending in self._appending.values() if not appending.is_alive()]
        if done or entries:
            progress = keys.home_progress(self._filesystem)
            written = [entry_id for appending in done for entry_id, _ in appending.entries]
            deletion: list[Command] = [("XDEL", stream, *written)] if written else []
            mark = views.mark_progress(progress, position_of(self._cursor))
            self._connection.transaction([*deletion, mark])
        for appending in done:
            del self._appending[appending.path]
            self._ours_alone.add(appending.path)
