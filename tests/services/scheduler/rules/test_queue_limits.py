"""MAX_JOBS_PER_OWNER and its relatives."""

import pytest

from lull_events.model import requests
from lull_formats.config.queue_sizes import QueueSizes
from tests.services.in_memory_pool import InMemoryPool


def limited(**sizes):
    pool = InMemoryPool()
    pool.sizes = QueueSizes(**sizes)
    pool.restart()
    return pool


def refusal(pool, count, user="ada"):
    pool.submit(count, user)
    assert pool.answer.ok == bool(pool.facts)
    return "" if pool.answer.ok else pool.answer.message


@pytest.mark.parametrize(
    ("sizes", "name", "binds_others"),
    [
        ({"per_owner": 100}, "MAX_JOBS_PER_OWNER (100): the queue has 100 of your jobs", False),
        ({"submitted": 100}, "MAX_JOBS_SUBMITTED (100)", True),
        ({"clusters": 2}, "MAX_CLUSTERS_PER_OWNER (2)", False),
    ],
)
def test_a_full_queue_refuses_until_jobs_have_left(sizes, name, binds_others):
    pool = limited(**sizes)
    pool.join("desk")
    assert [refusal(pool, 1), refusal(pool, 99)] == ["", ""]
    assert name in refusal(pool, 1)
    assert bool(refusal(pool, 1, "bob")) == binds_others
    pool.send("user:ada", requests.Hold(["2"]))
    pool.restart()
    assert name in refusal(pool, 1)
    pool.finish("1.0")
    assert refusal(pool, 1) == ""
    assert name in refusal(pool, 1)
    pool.send("user:ada", requests.Remove(["2"]))
    assert refusal(pool, 99) == ""


def test_one_submission_has_a_limit_of_its_own():
    pool = limited(per_submission=10)
    assert "MAX_JOBS_PER_SUBMISSION (10)" in refusal(pool, 11)
    assert [refusal(pool, 10), refusal(pool, 10)] == ["", ""]


def test_no_more_jobs_run_than_allowed():
    pool = limited(running=2)
    pool.join("desk", Cpus="4")
    assert len(pool.submit(4)) == 2
    assert "MAX_JOBS_RUNNING" in pool.why("1.2").causes[0].text
    assert pool.finish("1.0") == [("1.2", "desk")]
