"""Keeps the scheduler's turns short, whatever users' expressions and the pool's size are."""

import time
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice

from lull_events.model import requests
from lull_events.model.access import Principal
from lull_events.store.commit import InboxEntry
from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.table import Table
from lull_services.scheduler.matching import clauses
from lull_services.scheduler.part import TimeIsUp
from lull_services.scheduler.rules.checks import MAX_PARSED_CHARACTERS

SURE_S = 0.015  # the time that slow work gets even if a user is waiting
POLL_S = 0.002
DESKTOPS_PER_TURN = 25
_LONG_BYTES = 16_384  # of a request; one this long may take 20 ms to parse
_LONG_CHARACTERS = 1000  # of an expression


class Unread:
    """The senders whose inbox may have entries, in the order of their turns."""

    def __init__(self) -> None:
        self.people: dict[Principal, None] = {}  # all but the desktops, and read in every turn
        self._desktops: dict[Principal, None] = {}

    def add(self, senders: Iterable[Principal]) -> None:
        for sender in senders:
            (self._desktops if sender.role == "desktop" else self.people)[sender] = None

    def remove(self, senders: Iterable[Principal]) -> None:
        for sender in senders:
            del (self._desktops if sender.role == "desktop" else self.people)[sender]

    @property
    def has_backlog(self) -> bool:
        return len(self._desktops) > DESKTOPS_PER_TURN

    def people_besides(self, left_out: Container[Principal]) -> list[Principal]:
        return [sender for sender in self.people if sender not in left_out]

    def next_besides(self, left_out: Container[Principal]) -> list[Principal]:
        return [*self.people_besides(left_out), *islice(self._desktops, DESKTOPS_PER_TURN)]


def budget(most_s: float, a_user_waits: Callable[[], bool]) -> TimeIsUp:
    """Time is up after `most_s`, or after SURE_S once a user's request is waiting."""
    end, look_at = time.monotonic() + most_s, 0.0

    def time_is_up() -> bool:
        nonlocal end, look_at
        now = time.monotonic()
        look_at = look_at or now + SURE_S  # from the first step, so that the work always advances
        if look_at < now < end:
            look_at = now + POLL_S
            if a_user_waits():
                end = now
        return now >= end

    return time_is_up


class Parsing:
    """Parses long expressions in a thread, so that the core finds them in the parser's cache."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._underway: dict[Principal, tuple[bytes, Future[None]]] = {}  # with its entry's id

    @property
    def senders(self) -> set[Principal]:
        """Those whose inbox is not worth reading yet."""
        return {sender for sender, (_, parsed) in self._underway.items() if not parsed.done()}

    def ready(self, entries: list[InboxEntry]) -> list[InboxEntry]:
        """Leaves out each entry that is still being parsed, and its sender's later ones."""
        waiting, ready = set[Principal](), []
        for entry in entries:
            if entry.sender not in waiting and self._is_parsed(entry):
                ready.append(entry)
            else:
                waiting.add(entry.sender)
        return ready

    def _is_parsed(self, entry: InboxEntry) -> bool:
        # Longer requests are mostly items, and decoding them twice would cost more than it saves.
        is_long = _LONG_BYTES <= len(entry.fields[1]) <= 4 * MAX_PARSED_CHARACTERS
        if not (is_long and entry.sender.role in ("user", "admin")):
            return True
        entry_id, parsed = self._underway.get(entry.sender, (None, None))
        if parsed is None or entry_id != entry.id:
            parsed = self._thread.submit(_parse, entry.fields[1])
            self._underway[entry.sender] = entry.id, parsed
            wait([parsed], POLL_S)
        if not parsed.done():
            return False
        del self._underway[entry.sender]
        return True


def _parse(payload: bytes) -> None:
    with suppress(InputError):  # the core finds the same error, and answers with it
        match requests.decode(payload):
            case requests.Submit(ads):
                _parse_long_texts(ads)
            case requests.Edit(_, attributes):
                _parse_long_texts(Table(common=attributes))


def _parse_long_texts(ads: Table) -> None:
    left = MAX_PARSED_CHARACTERS
    for name, text in ads.samples():
        if len(text) >= _LONG_CHARACTERS and (left := left - len(text)) >= 0:
            classad.names_in(expr := classad.parse(text))
            clauses.text_of(expr)
            if name.lower() == "requirements":
                clauses.clauses_of({"requirements": expr})
