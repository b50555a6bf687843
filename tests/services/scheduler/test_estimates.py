"""The start that `lull why` foresees, beside the start that the scheduler then gives."""

import pytest

from lull_events.model import requests
from lull_events.model.answers import Estimate
from lull_events.model.measures import Usage
from tests.services.in_memory_pool import InMemoryPool

RUN_S = {1: 40, 2: 10}  # by cluster


def run_until(pool, is_done):
    """Returns the seconds that it took."""
    began_ms = pool.clock_ms
    while not is_done():
        pool.pass_time(1)
        for job in pool.running():
            run_ms = RUN_S[int(job.partition(".")[0])] * 1000
            if pool.now.wall_ms - pool.state.jobs[job].attempt.matched_ms >= run_ms:
                pool.report(job, requests.Ended, requests.Exited(0), Usage(run_ms))
        for job in pool.running():
            pool.report(job, requests.Started)
    return (pool.clock_ms - began_ms) / 1000


@pytest.mark.parametrize("job", ["1.12", "1.30", "2.25", "2.59"])
def test_it_is_close_to_what_happens(job):
    pool = InMemoryPool()
    pool.submit(40), pool.submit(60, user="bob")
    pool.join("one", Cpus="3"), pool.join("two", Cpus="3")
    run_until(pool, lambda: pool.clock_ms >= 45_000)
    estimate = pool.why(job).estimate
    assert not estimate.is_guess
    assert estimate.wait_s == pytest.approx(run_until(pool, lambda: job in pool.running()), abs=15)


def test_without_a_finished_job_it_guesses_and_a_long_queue_is_extrapolated():
    pool = InMemoryPool()
    pool.join("desk", Cpus="2"), pool.submit(100_001)
    run_until(pool, lambda: pool.clock_ms >= 31_000)
    assert pool.why("1.2").estimate == Estimate(30, is_guess=True)
    assert pool.why("1.100000").estimate.wait_s == pytest.approx(100_000 / 2 * 60, rel=0.01)


@pytest.mark.parametrize(
    "attributes", [{"Requirements": "false"}, {"ConcurrencyLimits": '"db"'}, {"RequestCpus": "9"}]
)
def test_a_job_that_waits_for_something_else_has_none(attributes):
    pool = InMemoryPool()
    pool.limits = {"db_limit": 1}
    pool.restart()
    pool.join("desk"), pool.submit(ConcurrencyLimits='"db"'), pool.submit(**attributes)
    assert pool.why("2.0").estimate is None


def test_its_wording():
    assert [
        str(Estimate(seconds, False)).partition(",")[0] for seconds in (5, 600, 10_000, 10**6)
    ] == [
        "It should start within 2 minutes",
        "It should start in about 10 minutes",
        "It should start in about 3 hours",
        "It should start in about 12 days",
    ]
