"""Setting the server's clock changes no span of time."""

import pytest
from msgspec.structs import astuple

from lull_events.model import facts, requests
from lull_events.store import views
from lull_services.projections.queue import QueueView
from lull_services.scheduler.io import clock_watch, service
from lull_services.state.clock_shift import TIMESTAMPS
from tests.services import in_memory_pool as pool_module
from tests.services.in_memory_pool import replayed

MONTH_MS = 30 * 86_400_000


@pytest.fixture(params=[MONTH_MS, -MONTH_MS])
def jump(request, pool, monkeypatch):
    def set_the_clock():
        monkeypatch.setattr(pool_module, "EPOCH_MS", pool_module.EPOCH_MS + request.param)
        pool.scheduler.clock_was_set(request.param, pool.now)
        pool.settle()

    return set_the_clock


def test_a_job_is_charged_only_the_time_that_it_ran(pool, jump):
    pool.join("desk")
    pool.submit()
    pool.report("1.0", requests.Started)
    pool.pass_time(10)
    jump()
    pool.pass_time(5)
    pool.report("1.0", requests.Ended, requests.Stopped("its owner is back"))
    assert pool.state.jobs["1.0"].occupied_ms == 15_000
    assert pool.state.users["ada"].total_cpu_s == 15
    assert replayed(pool.log) == pool.state


def test_an_owner_has_been_away_as_long_as_before(pool, jump):
    pool.join("desk", Start="KeyboardIdle >= 20")
    pool.send("desktop:desk", requests.OwnerLeft(10))
    pool.submit()
    jump()
    pool.pass_time(9)
    assert pool.running() == []
    pool.pass_time(2)
    assert pool.running() == ["1.0"]


def test_a_job_is_as_old_as_before(pool, jump):
    pool.submit(PeriodicRemove="time() - QDate >= 10")
    jump()
    pool.pass_time(9)
    assert pool.state.job(1, 0)
    pool.pass_time(2)
    assert pool.state.job(1, 0) is None


def test_no_moment_in_those_records_is_forgotten():
    in_ms = {(cls, n) for cls in TIMESTAMPS for n in cls.__struct_fields__ if n.endswith("_ms")}
    spans = {name for cls, name in in_ms if name not in TIMESTAMPS[cls]}
    assert spans == {
        "occupied_ms",
        "frozen_ms",
        "committed_ms",
        "restored_ms",
        "slot_ms",
        "committed_slot_ms",
        "committed_frozen_ms",
        "earlier_frozen_ms",
    }


def test_the_scheduler_records_a_jump_once_and_the_view_follows(server, monkeypatch):
    server.join()
    server.submit(2)
    follower, right = server.follow(QueueView()), service._now
    monkeypatch.setattr(service, "_now", lambda: right()._replace(wall_ms=right()[0] + MONTH_MS))
    server.submit(1), server.submit(1)
    recorded = [
        one.fact for page in server.snapshots.archive.pages(server.connection) for one in page
    ]
    (jumped,) = [fact for fact in recorded if isinstance(fact, facts.ClockSet)]
    assert jumped.by_ms == pytest.approx(MONTH_MS, abs=clock_watch.LEAST_JUMP_MS)
    follower.advance(0)
    shown, state = views.read_pool(server.connection).state, server.state
    assert (shown.clusters, shown.jobs) == (state.clusters, state.jobs)
    assert shown.machines == state.machines


@pytest.mark.parametrize(
    ("by_ms", "reboots", "kind"),
    [
        (MONTH_MS, False, facts.ClockSet),
        (-MONTH_MS, False, facts.ClockSet),
        (-MONTH_MS, True, facts.ClockSet),
        (MONTH_MS, True, facts.ServerRebooted),
    ],
)
def test_a_jump_while_the_server_is_down_is_recorded_once(
    server, monkeypatch, tmp_path, by_ms, reboots, kind
):
    server.submit()
    right = service._now
    monkeypatch.setattr(service, "_now", lambda: right()._replace(wall_ms=right()[0] + by_ms))
    if reboots:
        (tmp_path / "boot").write_text("another")
        monkeypatch.setattr(clock_watch, "_BOOT_ID", tmp_path / "boot")
    server.restart()
    server.loop._clock.look(service._now(), server.state.position)  # and dies before its commit
    for _ in range(2):
        server.restart()
        server.submit()
    [found] = [f for f in server.facts() if isinstance(f, facts.ClockSet | facts.ServerRebooted)]
    assert type(found) is kind
    assert astuple(found)[0] == pytest.approx(by_ms, abs=60_000)
