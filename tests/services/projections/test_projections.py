from collections import Counter

import msgspec
import pytest

from lull_events.model import agents, keys, requests
from lull_events.model.records import Delivery
from lull_events.store import cluster_views, views
from lull_events.store.cluster_views import Totals
from lull_events.store.connection import Connection, PoolDown
from lull_formats import classad, joblog
from lull_formats.errors import LullError
from lull_services.projections import job_logs
from lull_services.projections.history import History, read_history
from lull_services.projections.job_logs import JobLogs
from lull_services.projections.queue import QueueView
from lull_services.storage import log_reader
from tests.services.in_memory_pool import jobs
from tests.services.server import SoloFollower

LOGGED = {"UserLog": '"/home/ada/log"', "FileSystemDomain": '"lab"'}


@pytest.fixture
def busy(server):
    """1.0 is done, 1.1 runs, 1.2 is removed, 1.3 is held, and 1.4 waits."""
    server.join()
    server.submit(5, **LOGGED)
    server.finish("1.0")
    server.send("user:ada", requests.Remove(["1.2"]), requests.Hold(["1.3"]))
    return server


def check_queue(server):
    seen = views.read_pool(server.redis.connect("viewer:wall")).state
    unseen = {"last_cluster": 0, "users": {}, "groups": {}, "failed": {}}
    assert seen == msgspec.structs.replace(server.state, **unseen)
    counted = sum(seen.tallies().values(), Counter())
    assert cluster_views.totals(server.connection) == Totals(counted, len(seen.jobs), [])
    for number in seen.clusters:
        one = cluster_views.read(server.connection, [(number, None)])
        assert list(one.jobs_of(number)) == list(seen.jobs_of(number))


def delete_views(server):
    server.redis.raw.delete(*server.redis.raw.keys(f"{keys.VIEWS}*"))


def left(path):
    return [job.id for job in read_history(path, None, None, None, 100).jobs]


def posted(server):
    entries = server.redis.raw.xrange(keys.home("lab"))
    text = "".join(msgspec.json.decode(fields[b"v1"], type=Delivery).text for _, fields in entries)
    return [
        (event.proc, joblog.Code(event.code).name) for event in joblog.read_events(text.encode())[0]
    ]


def test_the_queue_view_resumes_where_it_stopped(busy):
    busy.follow(QueueView())
    check_queue(busy)
    busy.finish("1.1")
    busy.finish("1.4")
    busy.send("user:ada", requests.Remove(["1"]))
    busy.follow(QueueView())
    check_queue(busy)
    assert busy.redis.raw.exists(keys.CLUSTERS, keys.PROCS, keys.JOBS) == 0


def test_the_totals_follow_each_change(busy):
    following = busy.follow(QueueView())
    for request in (requests.Release(["1.3"]), requests.Hold(["1"]), requests.Remove(["1.4"])):
        busy.send("user:ada", request)
        busy.submit(3)
        assert following.advance(0)
        check_queue(busy)


@pytest.mark.parametrize("target", [(1, None), (1, 3), (999, None)])
def test_reading_one_cluster_costs_the_same_however_many_others_there_are(busy, target):
    def bytes_read():
        busy.follow(QueueView())
        before = busy.redis.raw.info("stats")["total_net_output_bytes"]
        cluster_views.read(busy.connection, [target])
        return busy.redis.raw.info("stats")["total_net_output_bytes"] - before

    busy.submit(100, JobStatus="5")
    with_few = bytes_read()
    busy.submit(5000, JobStatus="5")
    for _ in range(50):
        busy.submit()
    assert bytes_read() < with_few + 50


def test_large_facts_are_written_a_few_at_a_time(busy, monkeypatch):
    monkeypatch.setattr(log_reader, "BYTES_PER_WRITE", 1)
    assert SoloFollower(QueueView(), busy.connection, busy.snapshots).advance(0)
    assert QueueView().stored_position(busy.connection) == 1
    busy.follow(QueueView())
    check_queue(busy)


def test_a_replay_rebuilds_the_same_view(busy):
    following = busy.follow(QueueView())
    busy.redis.raw.hset(keys.JOBS, "9.9", "junk")
    busy.redis.connect("admin:root").call("XADD", keys.replay(keys.QUEUE_VIEW), "*", "", "")
    assert not following.advance(0)
    busy.follow(QueueView())
    check_queue(busy)


def test_a_view_deleted_in_a_quiet_pool_heals(busy):
    following = busy.follow(QueueView())
    delete_views(busy)
    assert not following.advance(0)
    busy.follow(QueueView())
    check_queue(busy)


def test_a_view_deleted_in_a_busy_pool_heals(busy):
    following = busy.follow(QueueView())
    delete_views(busy)
    busy.submit()
    with pytest.raises(PoolDown):
        following.advance(0)
    busy.follow(QueueView())
    check_queue(busy)


def test_a_view_that_is_behind_is_not_shown(busy, monkeypatch):
    monkeypatch.setattr(views, "CATCH_UP_S", 0.01)
    busy.follow(QueueView())
    busy.submit()
    with pytest.raises(PoolDown, match="behind the log: its projection is not running"):
        check_queue(busy)


def test_a_reader_waits_for_a_projection_that_is_alive(busy, monkeypatch):
    monkeypatch.setattr(views, "CATCH_UP_S", 0.01)
    busy.follow(QueueView())
    busy.submit()
    with Connection(busy.connection.token) as projection:
        projection.call("SUBSCRIBE", keys.projection_channel(keys.QUEUE_VIEW))
        viewer = busy.redis.connect("viewer:wall")
        with pytest.raises(PoolDown, match="is busy"):
            views.read_pool(viewer)
        monkeypatch.setattr(views, "STUCK_S", 0)
        with pytest.raises(LullError, match="has not moved"):
            views.read_pool(viewer, lambda said: None)
        seen = views.read_pool(viewer, lambda said: busy.follow(QueueView()))
    assert seen.state.position == busy.state.position


def test_a_machines_ad_shows_its_jobs(busy):
    busy.follow(QueueView())
    [ad] = map(classad.parse_attributes, views.read_pool(busy.connection).machine_ads())
    names = ("Name", "State", "Activity", "FreeCpus", "FreeMemory")
    assert [classad.lookup(n, ad) for n in names] == ["slot1@desk", "Claimed", "Busy", 0, 896]


def test_history_has_each_job_once_through_restarts_and_losses(busy, tmp_path):
    path = tmp_path / "history.sqlite"
    busy.follow(History(path))
    busy.finish("1.1")
    busy.follow(History(path))
    assert left(path) == ["1.1", "1.2", "1.0"]
    for file in tmp_path.glob("history.sqlite*"):
        file.unlink()
    path.write_bytes(b"junk" * 1000)
    busy.follow(History(path))
    assert left(path) == ["1.1", "1.2", "1.0"]
    first = read_history(path, 1, "ada", None, 2)
    assert [job.id for job in read_history(path, 1, "ada", first.before, 2).jobs] == ["1.0"]
    assert read_history(path, None, "bob", None, 2).jobs == []


def test_history_can_be_waited_for_after_the_views_were_deleted(busy, tmp_path):
    following = busy.follow(History(tmp_path / "history.sqlite"))
    delete_views(busy)
    assert following.advance(0)
    assert views.catch_up(busy.connection, keys.HISTORY_VIEW) == busy.state.position


def test_job_logs_are_posted_once_whatever_happens_to_the_views(busy):
    busy.follow(JobLogs())
    delete_views(busy)
    busy.send("user:ada", requests.Release(["1.3"]))
    busy.follow(JobLogs())
    assert posted(busy) == [
        *((proc, "SUBMITTED") for proc in range(5)),
        (0, "EXECUTING"), (0, "TERMINATED"), (2, "ABORTED"), (3, "HELD"), (3, "RELEASED"),
    ]  # fmt: skip


def test_many_events_are_posted_in_parts_and_once_if_a_part_fails(server, monkeypatch):
    monkeypatch.setattr(job_logs, "_JOBS_PER_TRANSACTION", 3)
    for _ in range(3):
        server.submit(3, **LOGGED)
    server.send("user:ada", requests.Hold(["1"]), requests.Remove(["2"]))
    following = SoloFollower(JobLogs(), server.connection, server.snapshots)
    transaction = Connection.transaction

    def fails_after_some(connection, commands):
        if len(posted(server)) >= 6:
            raise PoolDown("Redis has ended")
        return transaction(connection, commands)

    with monkeypatch.context() as patched, pytest.raises(PoolDown):
        patched.setattr(Connection, "transaction", fails_after_some)
        following.advance(0)
    assert len(posted(server)) == 6
    server.follow(JobLogs())
    names = ["SUBMITTED"] * 3 + ["HELD", "ABORTED"]
    assert posted(server) == [(proc, name) for name in names for proc in range(3)]


def test_an_agent_gets_only_its_own_users_events_and_they_expire(server):
    domain = agents.domain_for("laptop", b"abcd")
    adas = agents.name_of("ada", domain)
    for user, named in (("ada", domain), ("bob", domain), ("bob", adas)):
        ads = jobs(UserLog='"/log"', FileSystemDomain=classad.quote(named))
        server.send(f"user:{user}", requests.Submit(ads))
    server.follow(JobLogs())
    ((_, fields),) = server.redis.raw.xrange(keys.home(adas))
    assert msgspec.json.decode(fields[b"v1"], type=Delivery).owner == "ada"
    assert server.redis.raw.ttl(keys.home(adas)) > 29 * 86_400


def test_a_frozen_job_that_is_held_is_logged_in_htcondors_order(server):
    server.join()
    server.submit(**LOGGED)
    server.send("desktop:desk", requests.Started("1.0", 1), requests.Paused("1.0", 1, 1))
    server.send("user:ada", requests.Hold(["1"]))
    server.send("desktop:desk", requests.Ended("1.0", 1, requests.Stopped("told to")))
    server.follow(JobLogs())
    assert [name for _, name in posted(server)] == [
        "SUBMITTED", "EXECUTING", "SUSPENDED", "UNSUSPENDED", "EVICTED", "HELD",
    ]  # fmt: skip


def test_the_view_keeps_alike_jobs_and_edits_of_a_large_cluster_apart(busy):
    def bytes_written(request):
        before = busy.redis.raw.info("stats")["total_net_input_bytes"]
        busy.send("user:ada", request)
        assert following.advance(0)
        written = busy.redis.raw.info("stats")["total_net_input_bytes"] - before
        check_queue(busy)
        return written

    columns = {"Args": [f'"{n * 7919}"' for n in range(20_000)]}
    busy.send("user:ada", requests.Submit(jobs(20_000, columns)))
    following = busy.follow(QueueView())
    for request in (requests.Hold(["2"]), requests.Edit(["2"], {"A": "1"}), requests.Remove(["2"])):
        assert bytes_written(request) < 10_000
    assert not busy.redis.raw.exists(keys.ALIKE, keys.EDITS)


def test_totals_are_kept_for_each_user(busy):
    following = busy.follow(QueueView())
    busy.send("user:bob", requests.Submit(jobs(30)), requests.Hold(["2"]))
    assert following.advance(0)
    assert cluster_views.totals(busy.connection, ["bob"]).jobs == {"held": 30}
    assert cluster_views.totals(busy.connection, ["ada", "bob", "eve"]).jobs["held"] == 31
