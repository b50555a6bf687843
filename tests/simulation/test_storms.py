"""SEEDS=17 repeats one storm, and SEEDS=0-20000 tries many."""

import os

import pytest
from msgspec.structs import replace

from lull_events.model import facts, requests
from lull_services.projections import unbilled
from lull_services.scheduler import dispatch, queue_ahead
from lull_services.scheduler.rules import desktop_reports
from lull_workers.core.queued_jobs import QueuedJobs
from lull_workers.supervisor.loop import Supervisor
from tests.simulation.world import LEASE_MS, World

FIRST, _, LAST = os.environ.get("SEEDS", "0-199").partition("-")


def run_seeds(seeds):
    for seed in seeds:
        try:
            World(seed).run()
        except Exception as error:
            error.add_note(f"Repeat it with SEEDS={seed}")
            raise


@pytest.mark.timeout(0)  # a storm ends after so many steps, and there may be any number of them
def test_every_job_has_one_result_and_never_runs_twice_at_once():
    run_seeds(range(int(FIRST), int(LAST or FIRST) + 1))


def test_a_missing_fence_is_caught(monkeypatch):
    fenced = desktop_reports.decide_attempt

    def accepts_any_attempt(state, health, memory, name, report, now_ms):
        if live := report.job in state.jobs and state.jobs[report.job].attempt:
            name, report = live.machine, replace(report, attempt=live.number)
        return fenced(state, health, memory, name, report, now_ms)

    monkeypatch.setattr(desktop_reports, "decide_attempt", accepts_any_attempt)
    with pytest.raises(AssertionError, match=r"another attempt's|two places"):
        run_seeds(range(200))


def test_a_bill_for_a_dropped_checkpoint_is_caught(monkeypatch):
    monkeypatch.setattr(unbilled, "_rolled_back", lambda attempts, *_: attempts)
    with pytest.raises(AssertionError, match="billed for other work"):
        run_seeds(range(200))


def test_a_lease_that_the_scheduler_ends_early_is_caught(monkeypatch):
    monkeypatch.setattr(dispatch, "SILENCE_MS", 1000)
    monkeypatch.setattr(dispatch, "LEASE_MARGIN_MS", -LEASE_MS // 2)
    with pytest.raises(AssertionError, match="two places"):
        run_seeds(range(200))


def test_a_supervisor_that_lets_a_job_outrun_its_lease_is_caught(monkeypatch):
    original = Supervisor._reason_to_freeze

    def ignores_the_lease(supervisor):
        cause = original(supervisor)
        return None if cause == "lease_ended" else cause

    monkeypatch.setattr(Supervisor, "_reason_to_freeze", ignores_the_lease)
    with pytest.raises(AssertionError, match="two places"):
        run_seeds(range(200))


def test_storms_take_queued_jobs_down_every_path():
    seen = set()
    for world in map(World, range(40)):
        world.run()
        for fact in (logged.fact for logged in world.log):
            if isinstance(fact, facts.JobsReturned):
                seen.add(fact.reason)
            elif isinstance(fact, facts.JobMatched) and fact.batch:
                seen.add("taken up" if fact.slot else "lost")
    assert seen >= {
        *("taken up", "lost", "a slot is free for them", "the desktop has changed"),
        *("they are being held, removed or edited", "another job has a better claim to the slot"),
        *("the scheduler has restarted", "no slot was freed for them in time"),
    }


def test_queued_jobs_that_are_taken_back_before_their_lease_ends_are_caught(monkeypatch):
    monkeypatch.setattr(queue_ahead, "LEASE_MARGIN_MS", -LEASE_MS)
    with pytest.raises(AssertionError, match=r"taken it out of|two places"):
        run_seeds(range(200))


def test_a_desktop_that_keeps_what_it_has_returned_is_caught(monkeypatch):
    monkeypatch.setattr(QueuedJobs, "give_back", lambda _, batch, *__: requests.Returned(batch))
    with pytest.raises(AssertionError, match=r"taken it out of|begun twice"):
        run_seeds(range(200))


def test_a_hold_that_does_not_wait_for_queued_jobs_is_caught(monkeypatch):
    monkeypatch.setattr(queue_ahead.QueueAhead, "recall", lambda *_: False)
    with pytest.raises(AssertionError, match=r"did not wait|does not have it|begun twice"):
        run_seeds(range(200))
