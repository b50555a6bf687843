"""Finding and counting the history's jobs, against a walk through all of them."""

import random
import sqlite3
import statistics
import subprocess
from collections import Counter
from contextlib import closing
from itertools import islice

import pytest
from msgspec.structs import replace

from lull_events.model import ids, job_groups, job_status, requests
from lull_events.model.measures import Usage
from lull_events.model.records import JobRecord, PoolState
from lull_events.store.views import PoolView
from lull_services.projections import history, history_index, history_search
from lull_services.projections.history import History
from lull_services.projections.history_search import Search
from lull_services.projections.spread import Spread
from lull_services.state.apply import apply
from lull_services.storage import base
from lull_services.web import search
from lull_services.web.pool_snapshot import PoolSnapshot
from tests.recordings import DATA
from tests.services.in_memory_pool import InMemoryPool, jobs, replayed

ENDED = ("completed", "failed", "removed")
INDEX = ("listing", "kinds", "spreads", "known")


@pytest.fixture(scope="module")
def busy():
    """Single jobs and long rows of alike ones have left in turn, and some are still queued."""
    pool, dice = InMemoryPool(), random.Random(1)
    for name in ("desk1", "Desk10"):
        pool.join(name, Cpus="2")
    names = {"JobBatchName": ['"Sweep-', '"']}
    pool.send("user:bob", requests.Submit(jobs(60, patterns=names)))
    pool.submit(150, JobSuccessExitCode="1")
    for turn in range(40):
        job = dice.choice(pool.running())
        pool.report(job, requests.Started)
        pool.wait(dice.randrange(6000, 9000))
        usage = Usage(6000, peak_memory_kb=dice.randrange(1, 10**6))
        pool.report(job, requests.Ended, requests.Exited(dice.choice([0, 1, 2])), usage)
        pool.pass_time(1)
        if turn % 10 == 0:
            pool.send("user:ada", requests.Remove([f"2.{60 + 2 * turn + n}" for n in range(17)]))
            pool.send("user:bob", requests.Remove([f"1.{40 + turn // 2 + n}" for n in range(4)]))
    return pool


def recorded(log, path, page=7):
    database, state = sqlite3.connect(path), PoolState()
    database.executescript(History.schema)
    for start in range(0, len(log), page):
        with database:
            History(path).record(database, [apply(state, one) for one in log[start : start + page]])
    return database


def parsed(typed):
    return search.parse(typed, ["ada", "bob"], ["desk1", "Desk10"], lambda number: number < 3)


def machine(job):
    return job_status.machine_of(job)


SEARCHES = {
    "": lambda job: True,
    "2": lambda job: job.id.startswith("2."),
    "ADA": lambda job: job.id.startswith("2."),
    "sweep-4": lambda job: job.id.startswith("1.4"),
    "desk1": lambda job: machine(job) == "desk1",
    "esk bob": lambda job: machine(job) and job.id.startswith("1."),
    "slot2@desk10": lambda job: job.last_place == ("Desk10", 2),
}


@pytest.mark.parametrize("typed", SEARCHES)
def test_counts_and_every_page_are_those_of_a_walk(busy, typed, tmp_path):
    database, wanted = recorded(busy.log, path := tmp_path / "history"), parsed(typed)
    past = history.read_history(path, None, None, None, 1000)
    fitting = [
        (job, job_status.state_of(past.clusters[ids.split_id(job.id)[0]], job))
        for job in filter(SEARCHES[typed], past.jobs)
    ]
    assert fitting and history_search.counts(database, wanted) == Counter(s for _, s in fitting)
    for states in (ENDED, ("failed",)):
        expected = [job for job, state in fitting if state in states]
        for skip in range(len(expected) + 2):
            serials = islice(history_search.latest_first(database, wanted, states, skip, 5), 5)
            assert [history.read_serial(database, n) for n in serials] == expected[skip : skip + 5]


def test_a_job_that_has_ended_since_the_queue_was_read_counts_once(busy, tmp_path):
    database = recorded(busy.log, tmp_path / "history")
    ended = history_search.counts(database, Search()).total()
    for position in range(10, len(busy.log), 11):
        now = PoolSnapshot(PoolView(replayed(busy.log[:position]), {}), 0)
        if len(now.state.clusters) == 2:
            queued = search.QueueSearch(
                now, Search(), history_search.left_after(database, position)
            )
            assert queued.count(of_workflows=False).total() + ended == 210


def test_the_last_page_of_the_history_leads_no_further(busy, tmp_path):
    recorded(busy.log, path := tmp_path / "history")
    count = len(history.read_history(path, None, None, None, 1000).jobs)
    for size in range(1, count + 2):
        pages = [history.read_history(path, None, None, None, size)]
        while pages[-1].before:
            pages.append(history.read_history(path, None, None, pages[-1].before, size))
        assert len(pages) == -(-count // size)


def filled_from(old, folder):
    base.write(folder / base.NAME, PoolState(), {History.name: old})
    (database := sqlite3.connect(":memory:")).executescript(History.schema)
    with base.Base.opened(folder) as opened:
        History(old).fill(database, opened, folder)
    return database


@pytest.mark.parametrize("dropped", [INDEX, ()])
def test_a_base_without_the_index_gets_it_from_its_records(busy, dropped, tmp_path):
    whole = recorded(busy.log, tmp_path / "whole", page=1000)
    with closing(recorded(busy.log, tmp_path / "old")) as old:
        old.executescript("".join(f"DROP TABLE {table};" for table in dropped))
    assert list(filled_from(tmp_path / "old", tmp_path).iterdump()) == list(whole.iterdump())


def test_the_history_that_the_first_release_stored_can_be_searched(tmp_path):
    subprocess.run(["tar", "-xf", DATA / "pools/home-1.tar.gz", "-C", tmp_path], check=True)
    with closing(sqlite3.connect(tmp_path / "named/lull/server/history.sqlite")) as released:
        released.execute("VACUUM INTO ?", (str(tmp_path / "old"),))
    database = filled_from(tmp_path / "old", tmp_path)
    assert +history_search.counts(database, Search()) == {"removed": 1}
    [serial] = history_search.latest_first(database, Search(), ENDED, 0, 50)
    assert history.read_serial(database, serial).id == "1.0"


def test_a_clusters_spread_has_the_jobs_that_ran_to_their_end(busy, tmp_path):
    database = recorded(busy.log, path := tmp_path / "history")
    past = history.read_history(path, 2, None, None, 1000)
    times = [(job.occupied_ms, job.proc) for job in past.jobs if job.fate == "completed"]
    run_ms = history_index.spreads_of(database, 2).run_ms
    assert (run_ms.count, run_ms.least, run_ms.most) == (len(times), min(times), max(times))


def test_quantiles_are_within_one_per_cent_and_take_little_room():
    dice, spread = random.Random(2), Spread()
    values = [int(dice.lognormvariate(12, 2)) for _ in range(20_001)]
    for proc, value in enumerate(values):
        spread.add(value, proc)
    assert 1 <= spread.quantile(0.5) / statistics.median(values) <= 1.0101
    assert spread.quantile(1) == max(values) and len(spread.steps) < 2000
    assert sum(spread.histogram(24)) == len(values)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Error from slot1@a.lab: took 900 MB", "Error from slot12@b-2: took 1,200.5 GB", True),
        ("ran for 1 h 5 min", "ran for 59 s", True),
        ("no room on north, sorry", "no room on south, sorry", True),
        ("cannot open /data/in.7", "cannot open /data/in.12", True),
        ("cannot open /data/north", "cannot open /data/south", False),
        ("Error from slot1@a: too much disk", "Error from slot1@a: too much memory", False),
    ],
)
def test_which_holds_have_one_cause(one, other, is_same):
    first = JobRecord("1.0", 0, fate="held", reason=one, failed_on=("north",))
    second = replace(first, reason=other, failed_on=("south",))
    assert (job_groups.cause_key(first) == job_groups.cause_key(second)) == is_same
