import base64
import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from lull_events.model import facts, keys, orders, requests
from lull_events.model.records import PoolState
from lull_events.model.requests import Remove, Reserve, Submit
from lull_events.store import commit, feed
from lull_events.store.connection import PoolDown
from lull_formats.table import Table
from lull_services.scheduler.io import service
from lull_services.scheduler.rules import job_changes
from tests.services.in_memory_pool import jobs
from tests.waiting import wait_until


def queued_orders(server):
    messages = map(json.loads, reversed(server.redis.raw.lrange(keys.orders("desk"), 0, -1)))
    return [
        (
            message,
            msgspec.convert(json.loads(base64.b64decode(message["body"]))[0][0], orders.Order),
        )
        for message in messages
    ]


def starts(server):
    return [order for _, order in queued_orders(server) if isinstance(order, orders.StartJob)]


def test_a_client_gets_its_answer_and_then_its_facts(server):
    ada = server.redis.connect("user:ada")
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(feed.ask, ada, Submit(jobs(3)), print)
        wait_until(lambda: server.loop.turn() or server.state.position)
    answer, cursor = asking.result()
    assert (answer.ok, answer.cluster, answer.jobs, answer.position) == (True, 1, 3, 1)
    [notice], _, lost_any = feed.read(ada, cursor, 0)
    assert (notice.logged.fact, lost_any) == (facts.JobsSubmitted(1, "ada", Table(3)), False)


def test_a_request_that_no_scheduler_took_is_taken_back(redis, monkeypatch):
    monkeypatch.setattr(feed, "RESTART_S", 0.1)
    with pytest.raises(PoolDown, match="nothing was done"):
        feed.ask(redis.connect("user:ada"), Reserve(), print)
    assert redis.raw.xlen(keys.inbox("user:ada")) == 0


def test_a_key_makes_a_request_safe_to_repeat_even_across_a_restart(server):
    once = Submit(jobs(), key="k")
    server.send("user:ada", once, once)
    server.post("user:ada", once)
    server.restart()
    server.drain()
    assert server.answers("user:ada") == [feed.Answer("k", True, 1, cluster=1, jobs=1)] * 3
    server.send("user:bob", once)
    assert [fact.owner for fact in server.facts()] == ["ada", "bob"]


def test_a_long_inbox_is_taken_in_order(server):
    count = commit.ENTRIES_PER_INBOX + 5
    server.send("user:ada", *(Reserve(key=str(number)) for number in range(count)))
    assert [answer.cluster for answer in server.answers("user:ada")] == [*range(1, count + 1)]


MALFORMED = [
    b"", b"\xff\0", b"null", b"[" * 100_000, b'{"type": 5}', b'{"type": ""}', b'{"type": "sumbit"}',
    b'{"type": "reserve", "owner": "bob"}',
    b'{"type": "hold", "jobs": ["1"], "reason": "\\ud800"}',
    b'{"type": "hold", "jobs": ["1"], "reason": "\xff"}',
    b'{"type": "hold", "jobs": ["1\\n"]}',
    b'{"type": "submit", "ads": {"count": 1e400}}',
    b'{"type": "submit", "ads": {"count": ' + b"9" * 5000 + b"}}",
    b'{"type": "submit", "ads": {"count": 2, "columns": {"A": ["1"]}}}',
]  # fmt: skip


def test_malformed_entries_are_refused_and_stop_nothing(server):
    ada, inbox = server.redis.connect("user:ada"), keys.inbox("user:ada")
    ada.call("XADD", inbox, "*", "v9", b'{"type": "reserve"}')
    ada.call("XADD", inbox, "*", "v1", b'{"type": "reserve"}', "more", "")
    server.send("user:ada", *MALFORMED, b'{"type": "hold", "key": "k"}', Reserve(key="good"))
    *refused, keyed, good = server.answers("user:ada")
    assert [answer.problem for answer in refused] == ["invalid"] * (len(MALFORMED) + 2)
    assert not any("could not carry" in answer.message for answer in refused)
    assert (keyed.key, keyed.problem, good.cluster) == ("k", "invalid", 1)


def test_the_last_stream_id_does_not_close_an_inbox(server):
    last = f"{2**64 - 1}-{2**64 - 1}"
    ada = server.redis.connect("user:ada")
    ada.call("XADD", keys.inbox("user:ada"), last, "v1", requests.encode(Reserve()))
    server.drain()
    server.send("user:ada", Reserve())
    assert server.state.last_cluster == 2


def test_an_entry_that_breaks_the_scheduler_is_refused_and_its_neighbours_are_served(
    server, monkeypatch
):
    monkeypatch.setattr(job_changes, "slices", lambda *_: 1 / 0)
    server.send("user:ada", Reserve(key="a"), Remove(["1"], key="b"), Reserve(key="c"))
    answers = [(answer.key, answer.ok, answer.cluster) for answer in server.answers("user:ada")]
    assert answers == [("a", True, 1), ("b", False, None), ("c", True, 2)]


def test_requests_too_large_for_one_batch_are_split_or_refused(server, monkeypatch):
    monkeypatch.setattr(commit, "MAX_BATCH_BYTES", 50_000)
    sizes = (30_000, 30_000, 60_000, 10)
    server.send(
        "user:ada", *(Submit(jobs(X=f'"{"x" * n}"'), key=f"k{i}") for i, n in enumerate(sizes))
    )
    assert [answer.cluster for answer in server.answers("user:ada")] == [1, 2, None, 3]


def test_starts_that_do_not_fit_in_a_batch_follow_later(server, monkeypatch):
    monkeypatch.setattr(service, "ORDER_BYTES_PER_BATCH", 1)
    server.join(Cpus="2")
    server.submit(2)
    assert [start.job for start in starts(server)] == ["1.0"]
    monkeypatch.undo()
    server.send("desktop:desk", requests.Heartbeat("boot", 1, requests.Sample(), [("1.0", 1)]))
    assert starts(server)[-1].job == "1.1"


def test_an_order_is_a_celery_task_and_the_only_way_out_for_an_environment(server):
    server.join()
    server.send("user:ada", Submit(jobs(), Table(common={"KEY": "hunter2"}), key="k"))
    message, start = queued_orders(server)[-1]
    assert (message["headers"]["task"], message["content-type"]) == (
        "start_job",
        "application/json",
    )
    assert (start.job, start.environment) == ("1.0", {"KEY": "hunter2"})
    raw = server.redis.raw
    public = (message["headers"], raw.xrange(keys.LOG), raw.xrange(keys.feed("user:ada")))
    assert "hunter2" not in repr(public)
    assert raw.hkeys(keys.ENVIRONMENTS) == [b"1"]
    server.finish("1.0")
    assert raw.hkeys(keys.ENVIRONMENTS) == []


@pytest.fixture
def snapshot(server, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FACTS_PER_SNAPSHOT", 3)
    server.join()
    server.submit(3)
    monkeypatch.undo()
    server.finish("1.0")
    [path] = (tmp_path / "snapshots").iterdir()
    return path


def test_a_restart_from_a_snapshot_equals_a_replay(server, snapshot):
    before = server.state
    assert server.snapshots.load(server.connection).position == 3
    assert server.snapshots.load(server.connection, at_most=2) == PoolState()
    server.restart()
    assert server.state == before
    snapshot.unlink()
    server.restart()
    assert server.state == before


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: d.replace(b"ada", b"bob"), lambda d: b""]
)
def test_a_damaged_snapshot_is_passed_over(server, snapshot, damage):
    before = server.state
    snapshot.write_bytes(damage(snapshot.read_bytes()))
    server.restart()
    assert server.state == before


def test_a_snapshot_of_another_log_is_passed_over(server, snapshot):
    server.redis.raw.flushall()
    server.restart()
    assert server.state == PoolState()
    server.send("user:bob", *[Reserve()] * 4)
    server.restart()
    assert (server.state.position, server.state.clusters) == (4, {})


def test_an_answer_is_committed_in_a_turn_that_has_nothing_else(server, monkeypatch):
    monkeypatch.setattr(job_changes, "WORK_PER_TURN", 1)
    server.send("user:ada", *[Submit(jobs())] * 5)
    server.send("user:ada", Remove([*"12345"], key="all"))
    for _ in range(4):
        server.loop.turn()
    assert [(answer.key, answer.jobs) for answer in server.answers("user:ada")] == [("all", 5)]
