"""Edits, max_idle and max_materialize, leave_in_queue, and GPUs."""

import pytest

from lull_events.model import ads, facts, orders, queue_counts, requests
from tests.services.in_memory_pool import replayed


def edit(pool, *jobs, sender="user:ada", **attributes):
    pool.send(sender, requests.Edit(list(jobs), attributes))
    return pool.matches


def test_an_edit_lets_a_job_match(pool):
    pool.join("desk")
    pool.submit(3, RequestMemory="9999")
    assert edit(pool, "1.1", requestmemory="10") == [("1.1", "desk")]
    assert (pool.answer.jobs, pool.finish("1.1")) == (1, [])
    assert edit(pool, "1", RequestMemory="20") == [("1.0", "desk")]
    assert pool.state.jobs["1.0"].attempt.memory_mb == 20
    assert replayed(pool.log) == pool.state


def test_an_edit_stops_a_job_from_matching(pool):
    pool.join("desk")
    pool.submit(3)
    edit(pool, "1.1", Requirements="false")
    assert pool.finish("1.0") == [("1.2", "desk")]


def test_a_new_priority_changes_the_order(pool):
    pool.join("desk")
    pool.submit(100_000)
    edit(pool, "1.70000", JobPrio="5")
    assert pool.finish("1.0") == [("1.70000", "desk")]
    assert pool.finish("1.70000") == [("1.1", "desk")]


def test_a_rule_that_is_edited_in_applies_to_running_and_waiting_jobs(pool):
    pool.join("desk")
    pool.submit(2)
    edit(pool, "1", periodichold="true")
    pool.wait(1000)
    assert [job.fate for job in pool.state.jobs_of(1)] == ["held", "held"]


def test_a_limit_is_given_back_as_it_was_taken(pool):
    pool.limits = {"db_limit": 1}
    pool.restart()
    pool.join("desk", Cpus="2")
    pool.submit(2, ConcurrencyLimits='"db"')
    edit(pool, "1.0", ConcurrencyLimits='"other"')
    assert pool.finish("1.0") == [("1.1", "desk")]


@pytest.mark.parametrize(
    ("sender", "attributes", "problem"),
    [
        ("user:bob", {"JobPrio": "1"}, "forbidden"),
        ("user:ada", {"owner": '"bob"'}, "forbidden"),
        ("user:ada", {"JobStatus": "4"}, "forbidden"),
        ("user:ada", {"UserLog": '"/etc/passwd"'}, "forbidden"),
        ("user:ada", {"JobPrio": "1", "Rank": "1 +"}, "invalid"),
        ("user:ada", {"Cmd": "3"}, "invalid"),
        ("user:ada", {"a b": "3"}, "invalid"),
    ],
)
def test_a_bad_edit_changes_nothing(pool, sender, attributes, problem):
    pool.submit()
    edit(pool, "1", sender=sender, **attributes)
    assert (pool.answer.problem, pool.facts) == (problem, [])


def test_max_materialize_bounds_the_running_and_the_held(pool):
    pool.join("desk", Cpus="8")
    assert len(pool.submit(10, JobMaterializeLimit="3")) == 3
    pool.send("user:ada", requests.Hold(["1.0"]))
    pool.report("1.0", requests.Ended, requests.Stopped("held"))
    assert pool.matches == []
    assert pool.finish("1.1") == [("1.3", "desk")]
    assert len(edit(pool, "1", JobMaterializeLimit="5")) == 2


def test_max_idle_bounds_only_those_that_do_not_run(pool):
    pool.join("desk", Cpus="4")
    assert len(pool.submit(10, JobMaterializeMaxIdle="2")) == 4
    pool.send("user:ada", requests.Hold(["1.4", "1.5"]))
    assert pool.finish("1.0") == []
    pool.restart()
    pool.send("user:ada", requests.Remove(["1.4"]))
    pool.pass_time(1)
    assert "1.6" in pool.running()


def test_a_job_stays_listed_until_it_is_removed(pool):
    pool.join("desk")
    pool.submit(2, LeaveJobInQueue="JobStatus == 4 && ExitCode == 3")
    pool.finish("1.0", 3)
    assert pool.batch.facts[-2].final_record.exit_code == 3
    pool.finish("1.1")
    [job] = pool.state.jobs_of(1)
    assert ads.job_ad(pool.state.clusters[1], job)["JobStatus"] == "4"
    assert pool.pass_time(2) == []
    assert pool.send("user:ada", requests.Hold(["1"])) == []
    pool.send("user:ada", requests.Remove(["1"]))
    assert pool.batch.facts[0].final_record.status == "completed"
    assert not pool.state.procs


def test_a_job_stays_listed_until_its_condition_ends(pool):
    pool.join("desk")
    pool.submit(LeaveJobInQueue="time() - CompletionDate < 3")
    pool.finish("1.0")
    assert pool.pass_time(2) == []
    assert [type(fact) for fact in pool.pass_time(1)] == [facts.JobsCleared]


def test_each_gpu_goes_to_one_job(pool):
    pool.join("plain", Cpus="8")
    pool.join("desk", Cpus="8", GPUs="3", DetectedGPUs='"0,1,GPU-abc"')

    def given():
        return [order.gpus for _, order in pool.orders if isinstance(order, orders.StartJob)]

    pool.submit(2, RequestGPUs="2")
    assert given() == [("0", "1")]
    pool.submit(2, RequestGPUs="1")
    assert given() == [("GPU-abc",)]
    pool.finish("1.0")
    assert given() == [("0", "1")]


def test_a_hold_and_a_release_list_no_more_of_a_throttled_cluster(pool):
    pool.submit(50, JobMaterializeLimit="3")
    pool.send("user:ada", requests.Hold(["1"]), requests.Release(["1"]))
    assert queue_counts.materialized(pool.state).tallies()[1].total() == 3
