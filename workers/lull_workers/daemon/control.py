"""The socket for the owner's commands. It trusts the caller's credentials, and takes no token."""

import contextlib
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from lull_events.host.identity import listening
from lull_workers.base.control_messages import Call, OwnersCall, Reply, Subscribe, Summary
from lull_workers.system import addresses, job_marker, local_socket

HANGS = (TimeoutError, BlockingIOError)  # what a call raises; the latter if the backlog is full
TRAYS = "lull-trays/"  # the start of the addresses at which icons wait for workers to start
_TIME_LIMIT_S = 2.0
_LONGEST_CALL = 4000
_LONGEST_SUMMARY = 2**20
_CALLS_AT_ONCE = 8  # of one user
_MOST_TRAYS = 1000
_NO_JOB = "a job may not pause or resume the desktop that it runs on, or act as its owner."
_NO_OWNER = (
    "only root and the person at this machine may pause or resume it, or act as its owner. "
    "If it is yours, ask an administrator to name you in its OWNER_ACCOUNTS."
)


class Caller(NamedTuple):
    pid: int
    uid: int  # on Windows, the number of the logon
    is_job: bool


def call(address: str, question: Call, timeout_s: float = _TIME_LIMIT_S) -> Reply:
    with local_socket.connect(address, timeout_s) as link:
        return exchange(link, question)


def exchange(link: socket.socket, question: Call) -> Reply:
    _ask(link, question)
    try:
        return msgspec.json.decode(link.makefile("rb").read(), type=Reply)
    except RecursionError:  # anybody may listen at such an address
        raise ValueError("the reply is nested too deeply") from None


def summaries(link: socket.socket) -> Iterator[Summary]:
    """Subscribes, and yields until the worker has gone."""
    _ask(link, Subscribe())
    link.settimeout(None)
    with link.makefile("rb") as lines:
        while line := lines.readline(_LONGEST_SUMMARY):
            yield msgspec.json.decode(line, type=Summary)


def _ask(link: socket.socket, question: Call) -> None:
    link.sendall(msgspec.json.encode(question))
    link.shutdown(socket.SHUT_WR)


def listen(desktop_folder: Path) -> local_socket.Listener:
    return local_socket.Listener(addresses.address_of("owner", desktop_folder))


def serve_forever(
    listener: local_socket.Listener,
    answer: Callable[[Call, int, bool], Reply],
    subscribe: Callable[[socket.socket, Caller], None],
    may_pause: Callable[[int, int], bool],
) -> NoReturn:
    """Answers each caller in a thread, so that a slow one holds up neither the loop nor the owner.

    `answer` gets the uid of the caller, and whether that is the owner.
    """

    def serve(link: socket.socket, caller: Caller, turn: threading.Semaphore) -> None:
        try:
            with link, contextlib.suppress(OSError, ValueError, RecursionError):
                question = _read_call(link)
                if isinstance(question, Subscribe):
                    return None if caller.is_job else subscribe(link.dup(), caller)
                refusal = _refusal(caller, may_pause)
                if refusal and isinstance(question, OwnersCall):
                    reply = Reply(refusal=refusal)
                else:
                    reply = answer(question, caller.uid, not refusal)
                link.settimeout(_TIME_LIMIT_S)
                link.sendall(msgspec.json.encode(reply))
        finally:
            turn.release()

    _wake_trays()
    turns: dict[tuple[int, bool], threading.Semaphore]
    turns = defaultdict(partial(threading.Semaphore, _CALLS_AT_ONCE))
    while True:
        with contextlib.suppress(OSError):
            link, pid, uid = listener.accept()
            caller = Caller(pid, uid, job_marker.is_job(pid))
            if (turn := turns[uid, caller.is_job]).acquire(blocking=False):
                threading.Thread(target=serve, args=(link, caller, turn), daemon=True).start()
            else:
                link.close()


def _read_call(link: socket.socket) -> Call:
    data, deadline = b"", time.monotonic() + _TIME_LIMIT_S
    while len(data) < _LONGEST_CALL:
        link.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := link.recv(_LONGEST_CALL - len(data))):
            break
        data += more
    question: Call = msgspec.json.decode(data, type=Call)
    return question


def _refusal(caller: Caller, may_pause: Callable[[int, int], bool]) -> str | None:
    import psutil  # large, and most workers are never asked

    # A job that had ended before it was looked at was no longer recognised as one.
    if caller.is_job or not psutil.pid_exists(caller.pid):
        return _NO_JOB
    return None if may_pause(caller.pid, caller.uid) else _NO_OWNER


def _wake_trays() -> None:
    """Tells the icons of the logins that a worker has started, so that they need not poll."""
    for address in listening(TRAYS)[:_MOST_TRAYS]:
        with contextlib.suppress(OSError):
            local_socket.connect(address, timeout_s=0).close()
