"""Sends requests to the scheduler, and reads a principal's feed of answers and facts."""

import os
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from lull_events.model import facts, keys, requests
from lull_events.model.access import Role, Token
from lull_events.model.answers import Report
from lull_events.model.facts import Logged
from lull_events.model.members import Terms
from lull_events.model.records import JobRecord
from lull_events.model.requests import Request
from lull_events.store import servers
from lull_events.store.connection import Connection, PoolDown, how_to_start, xread

ANSWER, FACT, FINAL_RECORD = "answer", "fact", "job"  # the fields of a feed's entries
LENGTH = 10_000
PAGE = 500

# A service that has died is back within this time. After that, the pool counts as down.
RESTART_S = 2.0
_ANSWER_TIMEOUT_S = 60.0  # for a scheduler that is alive, but busy
_RESEND_S = 5.0

Problem = Literal["invalid", "forbidden", "not_found", "wrong_state"]


class Answer(Struct, frozen=True, omit_defaults=True):
    key: str | None
    ok: bool
    position: int  # the log is at least this long
    problem: Problem | None = None
    message: str = ""
    cluster: int | None = None
    jobs: int | None = None  # how many were queued or changed
    warnings: list[str] = []
    report: Report | None = None  # for a question
    terms: Terms | None = None  # for a machine that has joined
    role: Role | None = None  # of a user who was vouched for


class FeedEntry(NamedTuple):
    logged: Logged
    final_record: JobRecord | None  # set if the fact ended a single job


def outage_s(token: Token) -> float:
    """How long the pool may be away before it counts as down."""
    return servers.TAKEOVER_S if servers.has_standby(token) else RESTART_S


def retry_s(token: Token) -> float:
    return 0.5 if servers.has_standby(token) else 0.05


def read(
    connection: Connection, cursor: bytes, block_s: float
) -> tuple[list[FeedEntry], bytes, bool]:
    """Returns the facts after the cursor, the next cursor, and whether any may be trimmed."""
    feed = connection.token.principal.feed
    commands = [xread({feed: cursor}, PAGE, block_s), ("XRANGE", feed, cursor, cursor)]
    reply, cursor_entry = connection.pipeline(commands, block_s)
    entries = reply[0][1] if reply else []
    found = [
        FeedEntry(
            facts.decode(fields[1]),
            msgspec.json.decode(fields[3], type=JobRecord) if len(fields) > 2 else None,
        )
        for _, fields in entries
        if fields[0] == FACT.encode()
    ]
    return found, entries[-1][0] if entries else cursor, bool(entries) and not cursor_entry


def end_cursor(connection: Connection) -> bytes:
    """Returns a cursor at the feed's present end."""
    newest = connection.call("XREVRANGE", connection.token.principal.feed, "+", "-", "COUNT", 1)
    return newest[0][0] if newest else b"0-0"


def ask(
    connection: Connection, request: Request, notify: Callable[[str], None]
) -> tuple[Answer, bytes]:
    """Sends a request. Returns its answer, and a cursor just before the facts it caused."""
    if request.key is None:
        request = msgspec.structs.replace(request, key=os.urandom(12).hex())
    return _PendingRequest(connection, request, notify).wait_for_answer()


class _PendingRequest:
    """Resends a request until it is answered. The request's key makes that safe."""

    def __init__(
        self, connection: Connection, request: Request, notify: Callable[[str], None]
    ) -> None:
        self.connection = connection
        self.principal = connection.token.principal
        self.key = request.key
        self.payload = requests.encode(request)
        self.notify = notify
        self.cursor: bytes | None = None
        self.entries: list[bytes] = []  # in the inbox
        self.maybe_sent = False

    def wait_for_answer(self) -> tuple[Answer, bytes]:
        began = last_alive = send_at = time.monotonic()
        warned = False
        while (now := time.monotonic()) < began + _ANSWER_TIMEOUT_S:
            try:
                if now >= send_at:
                    self.send()
                    send_at = now + _RESEND_S
                if answered := self.receive():
                    return answered
                if self.connection.has_subscriber(keys.SCHEDULER_CHANNEL):
                    last_alive = time.monotonic()
                elif time.monotonic() > last_alive + outage_s(self.connection.token):
                    break
            except PoolDown as down:
                if time.monotonic() > last_alive + outage_s(self.connection.token):
                    raise self.uncertain(str(down)) if self.maybe_sent else down from None
                time.sleep(retry_s(self.connection.token))
                send_at = 0
            if not warned and last_alive > began + RESTART_S:
                self.notify("The scheduler is slow to answer. Still waiting.")
                warned = True
        return self.give_up()

    def send(self) -> None:
        self.cursor = self.cursor or end_cursor(self.connection)
        self.maybe_sent = True
        self.entries.append(
            self.connection.call("XADD", self.principal.inbox, "*", requests.VERSION, self.payload)
        )

    def receive(self) -> tuple[Answer, bytes] | None:
        entries = self.connection.read_stream(self.principal.feed, self.cursor or 0, PAGE, 0.1)
        for self.cursor, fields in entries:
            if fields[0] == ANSWER.encode():
                answer = msgspec.json.decode(fields[1], type=Answer)
                if answer.key == self.key:
                    return answer, self.cursor
        return None

    def give_up(self) -> tuple[Answer, bytes]:
        """Deletes the request from the inbox, so that a failed command has no later effect."""
        pool = self.connection.token.pool
        taken_back = self.connection.call("XDEL", self.principal.inbox, *self.entries)
        if answered := self.receive():
            return answered
        # A standby that takes over may still have the entries.
        is_gone = taken_back == len(self.entries) and not servers.has_standby(self.connection.token)
        if not is_gone or self.connection.has_subscriber(keys.SCHEDULER_CHANNEL):
            raise self.uncertain(f"the scheduler of pool '{pool}' did not answer in time.")
        advice = f"Start it with {how_to_start(pool)}."
        if self.connection.token.authority:  # a shared pool's server restarts it
            advice = "Try again, and tell the pool's admin if this lasts."
        raise PoolDown(
            f"the scheduler of pool '{pool}' is not running, so nothing was done. {advice}"
        )

    def uncertain(self, cause: str) -> PoolDown:
        return PoolDown(f"{cause} The request may still be carried out: check with 'lull q' later.")
