"""The socket on which jobs read and set their own attributes, with the desktop's token.

A job needs no token, and names no job: the system says which process calls.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from lull_events.host.identity import peer_of
from lull_events.model import requests
from lull_events.model.access import Token
from lull_events.store import feed
from lull_events.store.connection import Connection
from lull_formats import chirp, classad
from lull_formats.errors import LullError
from lull_workers.base.chirp_messages import HANDOVER_SOCKET, Chirp, ChirpReply, LogLine
from lull_workers.base.protocol import Key
from lull_workers.system import IS_LINUX, addresses, local_socket

BURST, PER_S = 50, 1.0  # of an attempt's requests to the scheduler. Further ones wait
DELAY_S = 10  # between two sendings of an attempt's delayed attributes
_DELAYED_COST = 0.02  # of a call that the scheduler does not see, in requests
_MOST_WAITING = 16
_MOST_BYTES = 16 * chirp.MAX_CHARACTERS
_SILENCE_S = 600  # a job may be frozen between its call and its question

_calls: msgspec.json.Decoder[Chirp | LogLine] = msgspec.json.Decoder(Chirp | LogLine)


class _Caller:
    """One attempt's calls."""

    def __init__(self) -> None:
        self.places = threading.Semaphore(_MOST_WAITING)
        self.turn = threading.Lock()
        self.names: set[str] = set()  # that it has set, in lower case
        self.delayed: dict[str, str] = {}  # its latest delayed values, by those
        self.unsent: dict[str, tuple[str, str]] = {}  # names and values, likewise
        self.send_at = 0.0
        self._paid_until = 0.0

    def wait_for_rate(self, cost: float) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now) + cost / PER_S
        time.sleep(max(self._paid_until - now - BURST / PER_S, 0))


class ChirpServer:
    def __init__(
        self,
        folder: Path,
        token: Token,
        attempt_of: Callable[[int, int], Key | None],
        report: Callable[[requests.SetAttributes], None],
        wait_for_reports: Callable[[], None] = lambda: None,
    ) -> None:
        """`attempt_of` gets a pid and a uid. `report` must keep its order with attempts' ends."""
        self._wait_for_reports = wait_for_reports
        self._folder, self._token = folder, token
        self._attempt_of, self._report = attempt_of, report
        self._callers: dict[Key, _Caller] = {}

    def send_due(self) -> None:
        """Sends delayed attributes. Call it on the loop, about once a second."""
        for key, caller in self._callers.copy().items():
            if caller.unsent and time.monotonic() >= caller.send_at:
                self._send_delayed(key, caller)

    def note_end(self, key: Key) -> None:
        """Call it before the end is reported, so that the job's exit policy sees its attributes."""
        if (caller := self._callers.pop(key, None)) and caller.unsent:
            self._send_delayed(key, caller)

    def _send_delayed(self, key: Key, caller: _Caller) -> None:
        caller.send_at = time.monotonic() + DELAY_S
        taken = (caller.unsent.pop(name, None) for name in list(caller.unsent))
        if attributes := dict(filter(None, taken)):
            self._report(requests.SetAttributes(*key, attributes))

    def serve_forever(self) -> NoReturn:
        listener = local_socket.Listener(addresses.address_of("chirp", self._folder))
        if IS_LINUX:
            threading.Thread(target=self._serve_isolated_jobs, daemon=True).start()
        while True:
            with suppress(OSError, LookupError):
                self._admit(*listener.accept())

    def _serve_isolated_jobs(self) -> NoReturn:
        """Takes the calls that supervisors hand over. The system still says who has called."""
        from lull_workers.system.linux import handover

        handovers = handover.listen(self._folder, HANDOVER_SOCKET)
        while True:
            with suppress(OSError, LookupError):
                link = handover.take(handovers)
                self._admit(link, *peer_of(link))

    def _admit(self, link: socket.socket, pid: int, uid: int) -> None:
        """Answers first whether the caller may ask, so that it tells no other worker anything."""
        link.settimeout(_SILENCE_S)
        if not (key := self._attempt_of(pid, uid)):
            with link:
                return _send(link, ChirpReply(is_stranger=True))
        caller = self._callers.setdefault(key, _Caller())
        if not caller.places.acquire(blocking=False):
            with link:
                refusal = f"the job has {_MOST_WAITING} calls waiting. Make one at a time."
                return _send(link, ChirpReply(refusal=refusal))
        return threading.Thread(target=self._serve, args=(link, key, caller), daemon=True).start()

    def _serve(self, link: socket.socket, key: Key, caller: _Caller) -> None:
        with link, suppress(OSError, ValueError, RecursionError):
            try:
                _send(link, ChirpReply())
                asked = _calls.decode(link.makefile("rb").readline(_MOST_BYTES))
                with caller.turn:
                    reply = ChirpReply(self._answer(key, caller, asked))
            except LullError as error:
                reply = ChirpReply(refusal=str(error))
            finally:
                caller.places.release()
            _send(link, reply)

    def _answer(self, key: Key, caller: _Caller, asked: Chirp | LogLine) -> str:
        caller.wait_for_rate(_DELAYED_COST)
        if isinstance(asked, LogLine):
            chirp.check_text(asked.text)
            return self._ask(caller, requests.WriteToLog(*key, asked.text))
        name, value, lowered = asked.name, asked.value, asked.name.lower()
        chirp.check(name, value, asked.is_delayed)
        if value is None:
            if asked.is_delayed and lowered in caller.delayed:
                return caller.delayed[lowered]
            return self._ask(caller, requests.GetAttribute(*key, name))
        if len(caller.names | {lowered}) > chirp.MAX_ATTRIBUTES:
            raise LullError(f"a job may set at most {chirp.MAX_ATTRIBUTES} attributes. Reuse one.")
        if asked.is_delayed:
            caller.delayed[lowered] = classad.unparse(classad.parse(value).tree, "old")
            caller.unsent[lowered] = (name, value)
        else:
            caller.unsent.pop(lowered, None)
            caller.delayed.pop(lowered, None)
            self._ask(caller, requests.SetAttributes(*key, {name: value}))
        caller.names.add(lowered)
        return ""

    def _ask(self, caller: _Caller, request: requests.Request) -> str:
        caller.wait_for_rate(1)
        self._wait_for_reports()  # only they tell the scheduler that a queued job has started
        with Connection(self._token, timeout_s=10) as connection:
            answer = feed.ask(connection, request, lambda notice: None)[0]
        if not answer.ok:
            raise LullError(answer.message)
        return answer.message


def _send(link: socket.socket, reply: ChirpReply) -> None:
    link.sendall(msgspec.json.encode(reply) + b"\n")
