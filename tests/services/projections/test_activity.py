"""The status page's projection, and what is made of it, without a browser."""

import sqlite3
from datetime import UTC
from typing import get_args

import pytest

from lull_events.model import facts
from lull_events.model.measures import Usage
from lull_events.model.records import PoolState
from lull_formats import zones
from lull_services.projections import timelines, utilisation
from lull_services.projections.activity import Activity
from lull_services.state.apply import Step, apply
from lull_services.web import charts, timeline
from tests.recordings import DATA
from tests.services.in_memory_pool import EPOCH_MS, jobs, machine

MINUTE = 60_000
ON_DESK = ("1.0", 1, "desk")
FACTS = [
    (0, facts.MachineAdvertised("desk", machine(Cpus="ifThenElse(KeyboardIdle > 60, 4, 1)"))),
    (0, facts.JobsSubmitted(1, "ada", jobs(3))),
    (5, facts.JobMatched(*ON_DESK, 1, 2, 128)),
    (10, facts.JobStarted(*ON_DESK)),
    (20, facts.JobPaused(*ON_DESK, 1, "policy", 1, reason="terminal")),
    (25, facts.JobsHeld(1, [(1, 3)], "later", 1)),
    (40, facts.JobResumed(*ON_DESK)),
    (45, facts.JobPreempted(*ON_DESK, "the owner stayed", Usage(15 * MINUTE))),
    (50, facts.JobsEdited(1, [(0, 2)], {"Note": '"private"'})),
    (60, facts.MachineGone("desk", "stopped")),
]


def at(minute):
    return EPOCH_MS + minute * MINUTE


def projected(logged_facts, batch=100):
    database, state = sqlite3.connect(":memory:"), PoolState()
    database.executescript(Activity.schema)
    log = [facts.Logged(n, at(minute), fact) for n, (minute, fact) in enumerate(logged_facts, 1)]
    steps = [apply(state, logged) for logged in log]
    for start in range(0, len(steps), batch):
        with database:
            Activity(None).record(database, steps[start : start + batch])
    return database, state


def cpu_minutes(database, now):
    quarters = utilisation.read(database, at(0), at(now))[1]
    return [(q.busy_ms / MINUTE, q.online_ms / MINUTE) for q in quarters]


@pytest.mark.parametrize("batch", [1, 3, 100])
def test_only_running_cpus_count_however_the_log_is_read(batch):
    database, _ = projected(FACTS, batch)
    assert cpu_minutes(database, 75) == [(10, 60), (10, 60), (10, 60), (0, 60), (0, 0)]


def test_a_job_counts_up_to_now_without_a_further_fact():
    database, _ = projected(FACTS[:4])
    quarters = utilisation.read(database, at(0), at(70))[1]
    chart = charts.chart(charts.DAY, quarters, at(70), UTC)
    assert (chart.busy_ms, chart.online_ms, chart.top) == (120 * MINUTE, 280 * MINUTE, 4)
    assert chart.busy.endswith("V100.0h1V83.3h1" + "V50.0h1" * 4 + "V100")


def test_a_clock_that_leaps_and_comes_back_costs_little_and_adds_nothing():
    leap = [(10**8, facts.JobPaused(*ON_DESK, 1, "policy", 1)), (15, facts.JobResumed(*ON_DESK))]
    database, _ = projected(FACTS[:4] + leap)
    assert database.execute("SELECT count(*) FROM quarters").fetchone()[0] < 1000
    assert cpu_minutes(database, 30) == [(0, 40), (30, 60)]


def test_the_axis_is_in_the_pools_time_zone():
    ticks = charts.chart(charts.DAY, [], at(0), zones.named("+05:45")).ticks  # 13:45 there
    assert [label for _, label in ticks] == ["18:00", "00:00", "06:00", "12:00"]
    assert ticks[0][0] == pytest.approx(100 * 4 / 24, abs=0.01)


def timeline_of(proc, in_full):
    database, state = projected(FACTS)
    return list(timeline.entries(state.clusters[1], timelines.read(database, 1, proc), in_full))


def test_a_fact_about_several_jobs_is_in_the_timeline_of_each_and_no_other():
    assert [entry.title for entry in timeline_of(1, True)] == ["Submitted", "Held", "Edited"]
    assert [entry.title for entry in timeline_of(2, True)] == ["Submitted", "Held"]


def test_others_do_not_learn_when_the_owner_came():
    times = [entry.at_ms for entry in timeline_of(0, True)]
    assert times == [at(minute) for minute in (0, 5, 10, 20, 40, 45, 50)]
    partial = timeline_of(0, False)
    assert [entry.at_ms for entry in partial] == [at(0), at(5), at(10), None, at(50)]
    assert partial[3][2:] == ("Evicted", "")


@pytest.mark.parametrize("in_full", [True, False])
def test_every_fact_that_a_timeline_stores_can_be_shown(in_full):
    database, state = projected(FACTS)
    cluster, lines = state.clusters[1], (DATA / "events/facts-v1.jsonl").read_bytes().splitlines()
    database.execute("DELETE FROM happenings")
    timelines.record(database, [Step(facts.decode(line)) for line in lines])
    stored = [facts.decode(row[0]) for row in database.execute("SELECT logged FROM happenings")]
    assert {type(logged.fact) for logged in stored} >= set(get_args(facts.AttemptFact))
    titles = {entry.title for entry in timeline.entries(cluster, stored, in_full)}
    private = {"Frozen", "Resumed", "Pinned"}
    assert titles & private == (private if in_full else set())


def test_others_do_not_learn_the_names_of_files_that_a_restore_put_back():
    cluster = projected(FACTS)[1].clusters[1]
    restored = facts.Logged(9, at(1), facts.JobRestored("1.0", 2, "b", "a", 90_000, "plan.txt"))
    full, partial = (list(timeline.entries(cluster, [restored], one))[1] for one in (True, False))
    assert partial[2:] == ("Moved from a", "from a, with 1 min 30 s of work")
    assert full.detail == f"{partial.detail}. It put back plan.txt"
