"""A user who keeps sending small requests from a process of their own, and notes the waits."""

import multiprocessing
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection as Pipe
from statistics import median, quantiles
from typing import NamedTuple

from msgspec.structs import replace
from races.scores import verdict

from lull_events.model import requests
from lull_events.model.access import Principal, Token
from lull_events.model.members import digest_of
from lull_events.store import cluster_views, feed
from lull_events.store.connection import Connection
from lull_formats.table import Table

MOST_TIMES_IDLE = 50
_PAUSE_S = 0.005


class Waits(NamedTuple):
    """In ms: for the answer to an edit of one job, and then to a query for that job."""

    request: list[float]
    query: list[float]


def new_user(admin: Token, name: str) -> Token:
    token = replace(admin, principal=Principal("user", name), secret=secrets.token_hex(24))
    with Connection(admin) as connection:
        feed.ask(connection, requests.AddUser(name, digest_of(token.secret)), print)
    return token


@contextmanager
def timed(token: Token) -> Iterator[Waits]:
    """The waits during the block, which are there after it."""
    ours, theirs = multiprocessing.Pipe()
    sender = multiprocessing.get_context("fork").Process(target=_send, args=(token, theirs))
    sender.start()
    theirs.close()
    try:
        ours.recv()
        yield (waits := Waits([], []))
        ours.send("stop")
        waits.request[:], waits.query[:] = ours.recv()
    finally:
        sender.kill()
        sender.join()


def _send(token: Token, pipe: Pipe) -> None:
    waits = Waits([], [])
    with Connection(token, timeout_s=120) as connection:

        def ask(request: requests.Request) -> feed.Answer:
            answer = feed.ask(connection, request, lambda notice: None)[0]
            assert answer.ok, answer.message
            return answer

        held = Table(1, {"Cmd": '"/bin/true"', "JobStatus": "5"})
        cluster = ask(requests.Submit(held)).cluster or 0
        pipe.send("ready")
        while len(waits.request) < 2 or not pipe.poll(_PAUSE_S):
            began = time.perf_counter()
            ask(requests.Edit([str(cluster)], {"Comment": '"small"'}))
            answered = time.perf_counter()
            cluster_views.read(connection, [(cluster, None)], lambda notice: None)
            waits.request.append((answered - began) * 1000)
            waits.query.append((time.perf_counter() - answered) * 1000)
        ask(requests.Remove([str(cluster)]))
    pipe.send(waits)


def on_an_idle_pool(token: Token) -> float:
    """The usual wait for a request, in ms."""
    with timed(token) as waits:
        time.sleep(2)
    usual, longest = median(waits.request), max(waits.request)
    print(f"On an idle pool a small request waits {usual:.1f} ms, and at most {longest:.1f}.")
    return usual


def report(title: str, waits: Waits, idle_ms: float) -> bool:
    longest, percentile = max(waits.request), quantiles(waits.request, n=100, method="inclusive")
    print(f"{title}: {len(waits.request)} small requests meanwhile")
    print(f"  ms: median {percentile[49]:.1f}, 99% {percentile[98]:.1f}, longest {longest:.1f}")
    print(f"  The longest query of the view: {max(waits.query):.1f} ms")
    claim = f"{longest / idle_ms:.1f} times the idle wait, at most {MOST_TIMES_IDLE}"
    return verdict(longest <= MOST_TIMES_IDLE * idle_ms, claim)
