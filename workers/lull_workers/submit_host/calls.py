"""Answers the calls of users' pages. A helper with the user's rights does the work, without the
home's token.
"""

import logging
import threading

import msgspec

from lull_events.model import home_calls, requests
from lull_events.model.access import Token
from lull_events.model.home_calls import Declined, HomeCall, Question, ReadFiles, Refused, Reply
from lull_events.store.connection import Connection
from lull_events.store.web import Web, WebRefused
from lull_formats.errors import LullError
from lull_workers.base.clock import steady_ms
from lull_workers.base.entry_points import command_for
from lull_workers.core.home_work import Work
from lull_workers.submit_host.hosts import READER, RERUNNER, Host, Process, exchange

AT_ONCE_PER_USER = 4
_WEB_S = 10
_CUT_OFF = "The rerun was cut off. Look for a new cluster before you try again."

logger = logging.getLogger(__name__)


class CallTaker:
    def __init__(self, token: Token, as_their_users: bool, host: Host) -> None:
        self._token, self._as_their_users, self._host = token, as_their_users, host
        self._room: dict[str, threading.Semaphore] = {}

    def take(self, payload: bytes) -> None:
        """Does not wait. A call for which there is no room is dropped, and its page repeats it."""
        call = msgspec.json.decode(payload, type=HomeCall)
        room = self._room.setdefault(call.user, threading.Semaphore(AT_ONCE_PER_USER))
        if room.acquire(blocking=False):
            threading.Thread(target=self._answer, args=(call, room), daemon=True).start()

    def _answer(self, call: HomeCall, room: threading.Semaphore) -> None:
        try:
            question: Question = msgspec.msgpack.decode(self._web("POST", call), type=Question)
            self._web("PUT", call, msgspec.msgpack.encode(self._reply(question, call.user)))
        except WebRefused:
            pass  # another home has taken it, or nobody waits any more
        except (LullError, msgspec.DecodeError) as error:
            logger.warning("a call from a page of %s's was not answered: %s", call.user, error)
        finally:
            room.release()

    def _web(self, method: str, call: HomeCall, body: bytes = b"") -> bytes:
        with (
            Connection(self._token, timeout_s=_WEB_S) as connection,
            Web(connection, _WEB_S).call(method, home_calls.path(call.id), body=body) as response,
        ):
            return response.read(home_calls.MAX_REPLY_BYTES)

    def _reply(self, question: Question, user: str) -> Reply:
        try:
            question = self._host.admitted_question(question)
            process = self._start(question, user)
        except LullError as error:
            return Refused(str(error))
        except OSError as error:
            return Declined(f"it cannot start a helper ({error.strerror})")
        if not process:
            return Declined("it takes no work now")
        said = exchange(process, msgspec.msgpack.encode(question))
        outcome = process.wait()
        try:
            reply: Reply = msgspec.msgpack.decode(said, type=Reply)
        except msgspec.DecodeError:
            if isinstance(question, ReadFiles) or isinstance(outcome, requests.Declined):
                return Declined("its helper has failed")
            return Refused(_CUT_OFF)
        return reply

    def _start(self, question: Question, user: str) -> Process | None:
        words = (self._token.pool, *[user] * self._as_their_users)
        if isinstance(question, ReadFiles):
            work = Work(question.job, user, "reading output", command_for(READER, *words))
            return self._host.start_at_once(work)
        command = command_for(RERUNNER, *words)
        work = Work(f"{question.cluster}.0", user, "submitting jobs again", command, restarts=True)
        return self._host.start(work, steady_ms() + home_calls.RERUNNING_S * 1000)
