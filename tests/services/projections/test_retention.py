"""Views that are rebuilt from a base equal those that have seen every fact."""

import sqlite3
import time

import pytest

from lull_events.model import keys, requests
from lull_events.store import views
from lull_events.store.log import LogDamaged
from lull_services.projections import retention
from lull_services.projections.accounting import Accounting
from lull_services.projections.activity import Activity
from lull_services.projections.archiver import move_to_disk
from lull_services.projections.history import History
from lull_services.projections.job_logs import JobLogs
from lull_services.projections.queue import QueueView
from lull_services.projections.statistics import Statistics
from lull_services.storage.folder import ServerFolder


@pytest.fixture
def folder(server):
    """Has four segments. A job is paused in the first, and one ends in each."""
    server.join(Cpus="8")
    server.submit(8)
    server.submit(3, Requirements="false")
    for proc in range(4):
        server.send("desktop:desk", *(requests.Started(f"1.{n}", 1) for n in (proc, proc + 4)))
        server.send("desktop:desk", requests.Paused(f"1.{proc}", 1, 1))
        server.finish(f"1.{proc}")
        server.snapshots.save(server.state, server.connection)
        move_to_disk(server.connection, server.snapshots, server.state.position)
    server.finish("1.4")
    return ServerFolder(server.snapshots.archive.folder.parent)


def rows(path):
    return [line for line in sqlite3.connect(path).iterdump() if "progress" not in line]


def test_every_view_and_the_state_are_rebuilt_from_the_base(server, folder):
    kinds, archive = (History, Accounting, Statistics), server.snapshots.archive
    for kind in kinds:
        server.follow(kind(folder.path / f"{kind.name}.whole"))
    server.follow(QueueView())
    queue, state = views.read_pool(server.connection).state, server.state
    totals = server.redis.raw.get(keys.TOTALS), server.redis.raw.hgetall(keys.USER_TOTALS)

    assert retention.trim(folder, before_ms=0) == 0 and len(archive.segments()) == 4
    (last := archive.segments()[-1].path).rename(aside := folder.path / "aside")
    first = retention.trim(folder, time.time() * 1000 + 1)
    aside.rename(last)
    assert 0 < first < retention.trim(folder, time.time() * 1000 + 1)
    assert len(archive.segments()) == 1 and not list(archive.damage())

    for snapshot in folder.snapshots.iterdir():
        snapshot.unlink()
    server.restart()
    assert server.state == state
    for kind in kinds:
        server.follow(kind(rebuilt := folder.path / f"{kind.name}.rebuilt"))
        assert rows(rebuilt) == rows(rebuilt.with_suffix(".whole"))
    QueueView().clear(server.connection)
    server.follow(QueueView())
    server.follow(JobLogs())
    assert views.read_pool(server.connection).state == queue
    assert (server.redis.raw.get(keys.TOTALS), server.redis.raw.hgetall(keys.USER_TOTALS)) == totals


def test_old_pauses_leave_the_timelines(server, folder):
    def pauses():
        query = "SELECT count(*) FROM happenings WHERE instr(logged, 'job.paused')"
        return sqlite3.connect(folder.activity).execute(query).fetchone()[0]

    server.follow(Activity(folder.activity))
    assert pauses() == 4
    retention.trim(folder, time.time() * 1000 + 1)
    server.follow(Activity(folder.activity))
    assert pauses() == 1
    with server.snapshots.archive.base() as base:
        assert base.extract(Activity.name, copy := folder.path / "copy")
    assert b"job.paused" not in copy.read_bytes()


def test_nothing_is_deleted_on_top_of_a_damaged_base(server, folder):
    retention.trim(folder, time.time() * 1000 + 1)
    (file := folder.archive / "base").write_bytes(file.read_bytes()[:-30])
    assert "is damaged" in next(server.snapshots.archive.damage())
    with pytest.raises(LogDamaged):
        retention.trim(folder, time.time() * 1000 + 1)
