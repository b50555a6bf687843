"""Requests about very many jobs: their work, their turns, and that sharing records is invisible."""

import random
import sqlite3
from contextlib import closing

import msgspec
import pytest

from lull_events.model import facts, ids, requests
from lull_events.model.access import Principal
from lull_events.model.records import PoolState
from lull_formats import joblog
from lull_services.projections import history, job_logs, statistics
from lull_services.scheduler.rules import job_changes
from lull_services.state.apply import apply
from tests.services.in_memory_pool import InMemoryPool, jobs, replayed
from tests.services.work import calls_in

ADA, BOB = Principal("user", "ada"), Principal("user", "bob")
LOGGED = {"UserLog": '"/log"', "FileSystemDomain": '"lab"'}


def a_long_life(count, **attributes):
    pool = InMemoryPool()
    pool.join("desk")
    pool.submit(count, **attributes)
    for request in (
        requests.Hold(["1"]),
        requests.Release(["1"]),
        requests.Edit(["1"], {"RequestMemory": "256", "JobPrio": "3"}),
        requests.Hold(["1"]),
        requests.Remove(["1"]),
    ):
        pool.send("user:ada", request)
        assert pool.answer.jobs == count
        pool.wait(1000)
    return pool


@pytest.mark.parametrize("attributes", [{}, {"JobStatus": "5", "HoldReason": '"x"'}])
def test_a_million_jobs_take_no_more_work_than_a_hundred(attributes):
    def life(count):
        pool = InMemoryPool()
        pool.submit(count, **attributes)
        pool.send("user:ada", requests.Release(["1"]))
        a_long_life(count)

    life(100)  # fills the caches
    assert calls_in(lambda: life(1_000_000)) < calls_in(lambda: life(100)) * 1.1


def test_held_jobs_that_all_differ_are_not_visited():
    def hold(count):
        pool = InMemoryPool()
        pool.submit(count, Requirements="ProcId >= 0")
        pool.join("desk")
        return calls_in(lambda: (pool.send("user:ada", requests.Hold(["1"])), pool.wait(1000)))

    assert hold(1_000_000) < hold(5000) * 1.1


def test_jobs_that_alternate_are_queued_over_several_turns_and_all_start(pool):
    table = jobs(5000, {"Size": ["1", "2"] * 2499 + ["1", "3"]}, Requirements="Size == 3")
    pool.join("desk")
    turn(pool, (ADA, requests.Submit(table)))
    assert not pool.running()
    pool.settle()
    assert pool.running() == ["1.4999"]


def test_the_projections_keep_a_million_jobs_in_a_few_entries(tmp_path):
    steps = steps_of(a_long_life(1_000_000, **LOGGED).log)
    posted = [one for _, one in job_logs._log_deliveries(steps)]
    assert [one.jobs for one in posted if one.jobs > 1] == [1_000_000, *[999_999] * 4]
    path = history_of(steps, tmp_path / "history")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM jobs").fetchone() == (1,)
    assert history.read_job(path, 1, 500_000)[1].id == "1.500000"
    assert history.read_job(path, 1, 0) is None  # which is still being stopped


def held_one_by_one(pool, count):
    """Gives every job a record of its own."""
    pool.submit(count)
    for start in (0, 1):
        pool.send("user:ada", requests.Hold([f"1.{n}" for n in range(start, count, 2)], key="h"))
    assert len(pool.state.jobs) == count


def turn(pool, *sent):
    for sender, request in sent:
        pool.scheduler.answer(sender, pool.scheduler.handle(sender, request, pool.now))
    pool.scheduler.match(pool.now)
    batch, _ = pool.scheduler.take_output()
    pool.log += [appended.logged for appended in batch.facts]
    return [(answer.key, answer.jobs) for _, answer in batch.answers]


def test_others_are_served_between_slices_and_the_answer_comes_last(pool):
    held_one_by_one(pool, 2000)
    release, remove = requests.Release(["1"], key="release"), requests.Remove(["1.1999"], key="rm")
    assert turn(pool, (ADA, release), (ADA, remove)) == []
    assert 0 < pool.state.tallies()[1]["idle"] <= 2 * job_changes.WORK_PER_TURN
    assert turn(pool, (ADA, release), (BOB, requests.Submit(jobs(), key="bob"))) == [("bob", 1)]
    while not (answers := turn(pool)):
        assert pool.state.tallies()[1]["held"]
    assert answers == [("release", 2000)] and not pool.state.tallies()[1]["held"]
    assert turn(pool) == [("rm", 1)]
    assert turn(pool) == []


def test_after_a_crash_between_slices_the_resent_request_does_the_rest(pool):
    held_one_by_one(pool, 2000)
    remove = requests.Remove(["1"], key="remove")
    turn(pool, (ADA, remove))
    pool.restart()
    assert 0 < ids.size(pool.state.procs[1]) < 2000
    pool.send("user:ada", remove)
    assert pool.answer.ok and not pool.state.clusters
    removed = [one.fact.procs for one in pool.log if isinstance(one.fact, facts.JobsRemoved)]
    assert [proc for procs in removed for proc in ids.members(procs)] == list(range(2000))


def test_an_edit_that_one_of_many_clusters_refuses_changes_none(pool):
    for _ in range(50):
        pool.submit()
    pool.submit(Arguments='"a"')
    assert not pool.send("user:ada", requests.Edit([*map(str, range(1, 52))], {"Args": "Cmd"}))
    assert pool.answer.problem == "invalid"


def test_removing_a_range_dooms_whoever_waits_for_a_job_inside_it(pool):
    pool.submit(100)
    pool.send("user:ada", requests.Submit(jobs(), after=["1.50"]))
    pool.send("user:ada", requests.Remove(["1"]))
    assert pool.facts[-1] == facts.JobsRemoved(
        2, [(0, 1)], "it was to run after 1.50, which was removed"
    )


def steps_of(log):
    state = PoolState()
    return [apply(state, logged) for logged in log]


def history_of(steps, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(history.History.schema)
        for step in steps:
            history.History(path).record(database, [step])
    return path


def all_that_shows(log, path):
    state, steps = replayed(log), steps_of(log)
    history_of(steps, path)
    pages = [history.read_history(path, None, None, None, 7)]
    while pages[-1].before:
        pages.append(history.read_history(path, None, "ada", pages[-1].before, 7))
    posted = (one for _, one in job_logs._log_deliveries(steps))
    counters = {}
    for metric, label, amount in (one for step in steps for one in statistics.increments(step)):
        counters[metric, label] = counters.get((metric, label), 0) + amount
    return {
        "queue": [job for number in state.clusters for job in state.jobs_of(number)],
        "singly": [state.job(number, proc) for number in state.clusters for proc in range(60)],
        "tallies": state.tallies(),
        "history": [page.jobs for page in pages],
        "of the past": [history.read_job(path, 1, proc) for proc in range(60)],
        "job log": "".join(joblog.for_each_job(one.text, one.jobs) for one in posted),
        "counters": counters,
    }


@pytest.mark.parametrize("seed", range(10))
def test_shared_records_show_the_same_as_a_record_for_each_job(pool, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(job_logs, "_EVENTS_PER_DELIVERY", 12)
    rng = random.Random(seed)
    pool.join("desk", Cpus="2")
    for _ in range(60):
        if len(pool.state.clusters) < 2:
            pool.submit(60, **LOGGED)
        cluster, first = rng.choice([*pool.state.clusters]), rng.randrange(60)
        some = [f"{cluster}.{n}" for n in range(first, first + rng.choice((1, 15, 40)))]
        kind = rng.choice((*[requests.Hold, requests.Release] * 3, requests.Remove))
        pool.send("user:ada", kind(rng.choice((some, some, [str(cluster)]))))
        for job in pool.running()[: rng.randrange(3)]:
            pool.finish(job)
        pool.wait(10)
        if rng.random() < 0.1:
            pool.restart()
            pool.beat("desk")
        if rng.random() < 0.05:
            pool.scheduler.clock_was_set(10_000, pool.now)
            pool.settle()
        idle = sum(tally["idle"] for tally in pool.state.tallies().values())
        assert len(pool.running()) == 2 or not idle
    assert any(step.counts for step in steps_of(pool.log))
    assert msgspec.json.decode(msgspec.json.encode(pool.state), type=PoolState) == pool.state
    unshared = [msgspec.structs.replace(logged, alike_from=0) for logged in pool.log]
    assert all_that_shows(pool.log, tmp_path / "a") == all_that_shows(unshared, tmp_path / "b")
