from collections import Counter
from threading import Event

import msgspec
import pytest

from lull_events.model import keys, requests
from lull_events.model.access import Principal
from lull_events.model.measures import Sample
from lull_events.store.commit import InboxEntry
from lull_formats import classad
from lull_services.scheduler import core
from lull_services.scheduler.io import service, turns
from tests.services.in_memory_pool import jobs
from tests.waiting import wait_until

ADA, BOB = Principal("user", "ada"), Principal("user", "bob")
LONG = " || ".join(f"Memory == {n}" for n in range(2000))


def test_a_long_request_delays_only_its_senders_later_ones(monkeypatch):
    may_parse, parse = Event(), turns._parse
    monkeypatch.setattr(turns, "_parse", lambda payload: may_parse.wait(30) and parse(payload))
    sent = (requests.Submit(jobs(Requirements=LONG)), requests.Reserve(), requests.Reserve())
    entries = [
        InboxEntry(sender, b"%d-0" % number, [b"v1", requests.encode(request)])
        for number, (sender, request) in enumerate(zip((ADA, ADA, BOB), sent, strict=True))
    ]
    parsing = turns.Parsing()
    assert parsing.ready(entries) == entries[2:] and parsing.senders == {ADA}
    may_parse.set()
    wait_until(lambda: not parsing.senders)
    assert parsing.ready(entries) == entries
    misses = classad.parse.cache_info().misses
    classad.parse(LONG)
    assert classad.parse.cache_info().misses == misses


def test_slow_work_gives_way_only_to_a_waiting_user(monkeypatch):
    clock_s, waiting = [0.0], []
    monkeypatch.setattr(turns, "time", type("Clock", (), {"monotonic": lambda: clock_s[0]}))
    time_is_up = turns.budget(1, lambda: bool(waiting))
    assert not time_is_up()
    clock_s[0] = 0.5
    assert not time_is_up()
    waiting.append(ADA)
    clock_s[0] = 0.6
    assert time_is_up()
    assert not turns.budget(1, lambda: True)()


@pytest.mark.parametrize(
    ("senders", "giving_way"),
    [
        ([], []),
        (["user:ada", "user:ada"], [service.MATCHING_S]),
        (
            ["user:ada", "user:bob"],
            [service.EXPLAINING_S, service.MATCHING_S, service.EXPLAINING_S],
        ),
    ],
)
def test_slow_work_gives_way_to_the_users_of_its_own_batch(
    server, monkeypatch, senders, giving_way
):
    given, budget = [], turns.budget

    def noting(most_s, a_user_waits):
        given.extend([most_s] * a_user_waits())
        return budget(most_s, a_user_waits)

    server.drain()
    for sender in senders:
        server.post(sender, requests.Reserve())
    server.redis.raw.ping()  # by now Redis has sent every notification
    monkeypatch.setattr(turns, "budget", noting)
    server.drain()
    assert given == giving_way


def test_users_are_read_in_every_turn_and_desktops_take_turns():
    unread = turns.Unread()
    desktops = [Principal("desktop", f"d{n}") for n in range(turns.DESKTOPS_PER_TURN + 1)]
    unread.add([*desktops, ADA])
    first = unread.next_besides(())
    assert first == [ADA, *desktops[:-1]]
    unread.remove(first)
    unread.add([desktops[0], BOB])
    assert unread.next_besides(()) == [BOB, desktops[-1], desktops[0]]


def test_on_a_busy_pool_a_user_is_answered_first_but_not_in_every_turn(server, monkeypatch):
    def turn():
        server.post("user:bob", requests.Reserve(key=f"{len(server.answers('user:bob'))}"))
        server.post("desktop:desk", requests.Heartbeat("boot", 0, Sample()))
        server.redis.raw.ping()  # by now Redis has sent every notification
        before = len(server.state.jobs)
        server.loop.turn()
        assert not server.redis.raw.xlen(keys.inbox("user:bob"))
        is_heard = not server.redis.raw.xlen(keys.inbox("desktop:desk"))
        return is_heard, len(server.state.jobs) - before

    monkeypatch.setattr(core, "MATCHES_PER_BATCH", 3)
    monkeypatch.setattr(turns, "budget", lambda *_: lambda: False)
    server.join(Cpus="20", Memory="100000")
    server.post("user:ada", requests.Submit(jobs(20)))
    heard, started = zip(*(turn() for _ in range(5)), strict=True)
    assert heard == (True, False, True, False, True)
    assert started == (3, 0, 3, 0, 3)


def test_a_user_who_is_answered_first_keeps_their_share(server, monkeypatch):
    monkeypatch.setattr(core, "MATCHES_PER_BATCH", 5)
    monkeypatch.setattr(turns, "budget", lambda *_: lambda: False)
    server.join(Cpus="20", Memory="100000")
    server.post("user:bob", requests.Submit(jobs(50)))
    server.redis.raw.ping()
    server.loop.turn()
    server.send("user:ada", requests.Submit(jobs(50, RequestMemory="100")))
    assert Counter(job[0] for job in server.state.jobs) == {"1": 10, "2": 10}


def test_a_snapshot_for_a_thread_has_the_state_of_its_moment(server):
    server.join()
    server.submit(50, JobStatus="5")
    server.submit(2)
    then = msgspec.json.encode(server.state)
    save = server.snapshots.prepare(server.state, server.connection)
    server.send("user:ada", requests.Release(["1"]), requests.Remove(["2"]))
    save()
    assert msgspec.json.encode(server.snapshots.load(server.connection)) == then
