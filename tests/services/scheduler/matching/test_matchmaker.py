from itertools import count

import pytest

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_services.scheduler.matching import waiting
from tests.services.in_memory_pool import EPOCH_MS, jobs, machine


def test_both_sides_requirements_must_hold(pool):
    pool.join("fussy", Start='TARGET.Owner == "bob"', HasGpu="true")
    pool.join("plain")
    assert pool.submit(Requirements="TARGET.HasGpu") == []
    assert pool.submit(user="bob", Requirements="TARGET.HasGpu") == [("2.0", "fussy")]


@pytest.mark.parametrize("text", ["undefined", "error", '"yes"', "1 / 0", "Requirements"])
def test_requirements_that_are_not_true_match_nothing(pool, text):
    pool.join("desk")
    assert pool.submit(Requirements=text) == []


def test_the_jobs_rank_chooses_and_the_machines_breaks_ties(pool):
    pool.join("a", Mips="100", Rank="9")
    pool.join("b", Mips="200")
    pool.join("c", Mips="200", Rank="1")
    assert pool.submit(3, Rank="Mips") == [("1.0", "c"), ("1.1", "b"), ("1.2", "a")]


def test_a_machine_takes_the_waiting_job_that_it_ranks_highest(pool):
    pool.submit()
    pool.submit(user="bob")
    assert pool.join("desk", Rank='TARGET.Owner == "bob"') == [("2.0", "desk")]


def test_at_equal_rank_the_owner_longest_away_gets_the_job(pool):
    for name, idle_s in (("a", 10), ("b", 900)):
        pool.join(name)
        pool.send(f"desktop:{name}", requests.OwnerLeft(idle_s))
    assert pool.submit() == [("1.0", "b")]


def test_jobs_pack_by_cpus_and_by_memory(pool):
    pool.join("desk", Cpus="5", Memory="1000")
    assert pool.submit(3, RequestCpus="2", RequestMemory="300") == [
        ("1.0", "desk"),
        ("1.1", "desk"),
    ]
    assert pool.submit(RequestMemory="401") == []
    pool.submit(RequestMemory="400")
    assert pool.facts[1:] == [facts.JobMatched("3.0", 1, "desk", 3, 1, 400)]


def test_a_job_takes_the_lowest_free_slot(pool):
    pool.join("desk", Cpus="3")
    pool.submit(4)
    pool.finish("1.1")
    assert pool.facts[-1] == facts.JobMatched("1.3", 1, "desk", 2, 1, 128)


def test_start_sees_the_slot_that_is_on_offer(pool):
    pool.join("desk", Cpus="4", Start="SlotID <= 2")
    assert len(pool.submit(4)) == 2


def test_priority_orders_a_users_own_jobs_and_nobody_elses(pool):
    pool.submit(user="bob")
    pool.submit(3, columns={"JobPrio": ["1", "-1", "99"]})
    assert [job for job, _ in pool.join("desk", Cpus="4")] == ["1.0", "2.2", "2.0", "2.1"]


def test_the_user_with_fewer_cpus_goes_first(pool):
    pool.submit(4)
    pool.submit(4, user="bob")
    assert [job for job, _ in pool.join("desk", Cpus="4")] == ["1.0", "2.0", "1.1", "2.1"]


@pytest.mark.parametrize(
    ("start", "requirements"),
    [
        ("KeyboardIdle > 10", "true"),
        ('MY["KeyboardIdle"] > 10', "true"),
        ("true", "TARGET.KeyboardIdle > 10"),
        (f"time() > {EPOCH_MS // 1000 + 10}", "true"),
        ("true", "time() - QDate > 10"),
        ("CurrentTime - TARGET.QDate > 10", "true"),
    ],
)
def test_time_alone_brings_a_match(pool, start, requirements):
    pool.join("desk", Start=start)
    pool.send("desktop:desk", requests.OwnerLeft(0))
    assert pool.submit(Requirements=requirements) == []
    assert pool.wait(10_000) == []
    assert pool.wait(1000) == [facts.JobMatched("1.0", 1, "desk", 1, 1, 128)]


def test_no_job_starts_where_it_would_be_frozen_at_once(pool):
    pool.join("desk", Suspend="KeyboardIdle < 60")
    assert pool.submit() == []
    pool.send("desktop:desk", requests.OwnerLeft(60))
    assert pool.matches == [("1.0", "desk")]


@pytest.mark.parametrize(
    "ads",
    [
        {"columns": {"RequestMemory": ["9999", "9999", "5", "9999"]}},
        {"columns": {"requestMEMORY": ["9999", "9999", None, "9999"]}},
        {"columns": {"Big": ["1", "1", "0", "1"]}, "Small": "!Big", "Requirements": "Small"},
        {"patterns": {"Number": ["", ""]}, "Requirements": "Number == 2"},
        {"Requirements": "ProcId == 2"},
        {"Requirements": 'eval("Proc" "Id") == 2'},
    ],
)
def test_jobs_of_one_cluster_are_judged_apart_where_they_differ(pool, ads):
    pool.join("desk", Cpus="4")
    assert pool.submit(4, **ads) == [("1.2", "desk")]


def test_a_new_machine_may_tell_apart_jobs_that_were_alike(pool):
    pool.join("full", Start="false")
    pool.submit(3, columns={"Project": ['"a"', '"b"', '"a"']})
    assert pool.join("desk", Cpus="3", Start='Project == "b"') == [("1.1", "desk")]


def test_a_new_policy_applies_to_waiting_jobs(pool):
    pool.join("desk", Start="false")
    pool.submit()
    pool.send("desktop:desk", requests.Advertise(machine()))
    assert pool.matches == [("1.0", "desk")]


@pytest.mark.parametrize(
    "ads",
    [
        {"patterns": {"Out": ['"out.', '"']}},
        {"Seed": "ProcId * 7"},
        {"Requirements": "ProcId >= 0"},
    ],
)
def test_a_million_jobs_are_one_fact_and_cost_no_work_each(pool, ads):
    pool.join("desk")
    pool.submit(10**6, **ads)
    assert pool.facts == [
        facts.JobsSubmitted(1, "ada", jobs(10**6, **ads)),
        facts.JobMatched("1.0", 1, "desk", 1, 1, 128),
    ]
    assert list(pool.state.jobs) == ["1.0"]
    assert pool.finish("1.0") == [("1.1", "desk")]


def test_jobs_that_all_differ_get_their_turn_a_window_at_a_time(pool, monkeypatch):
    monkeypatch.setattr(waiting, "WINDOW", 4)
    pool.submit(30, Requirements="ProcId != 1")
    pool.send("user:ada", requests.Remove([f"1.{proc}" for proc in range(4, 20)]))
    started = [job for job, _ in pool.join("desk", Cpus="30", Memory="9999")]
    assert started == [f"1.{proc}" for proc in (0, 2, 3, *range(20, 30))]


def test_an_idle_pool_appends_nothing(pool):
    pool.join("desk", Start="KeyboardIdle > 10")
    pool.send("desktop:desk", requests.OwnerLeft(0))
    pool.submit(Requirements="false")
    length = len(pool.log)
    for seconds in range(5, 300, 5):
        pool.wait(5000)
        pool.join("desk", Start="KeyboardIdle > 10")
        pool.send("desktop:desk", requests.OwnerLeft(seconds + 0.3))
    assert len(pool.log) == length


def test_a_search_that_runs_out_of_time_lets_other_users_go_first_and_then_goes_on(pool):
    def match_with_time_for(looks):
        left = iter([False] * looks)
        return pool.scheduler.match(pool.now, lambda: next(left, True))

    pool.join("desk", Cpus="2")
    for user, ads in (("ada", jobs(50, Requirements="ProcId == 49")), ("bob", jobs())):
        pool.scheduler.handle(Principal("user", user), requests.Submit(ads), pool.now)
    assert match_with_time_for(5)
    assert list(pool.state.jobs) == []
    assert match_with_time_for(5)
    assert list(pool.state.jobs) == ["2.0"]
    while match_with_time_for(5):
        pass
    assert list(pool.state.jobs) == ["2.0", "1.49"]


def test_a_search_that_ran_out_of_time_does_not_cost_its_user_their_share_of_a_full_pool(pool):
    pool.join("desk", Cpus="4")
    pool.submit(50, user="bob")
    pool.submit(50, RequestMemory="100")
    pool.clock_ms += 10
    ended = requests.Ended("1.0", 1, requests.Exited(0))
    pool.scheduler.handle(Principal("desktop", "desk"), ended, pool.now)
    assert pool.scheduler.match(pool.now, lambda: True)
    pool.settle()
    assert pool.matches == [("1.4", "desk")]
    pool.wait(1000)
    assert pool.finish("1.1") == [("2.0", "desk")]


def test_a_user_is_not_moved_back_because_others_starts_have_used_up_the_time(pool):
    pool.join("desk", Cpus="2")
    for user, memory in (("bob", "100"), ("ada", "200")):
        submit = requests.Submit(jobs(50, RequestMemory=memory))
        pool.scheduler.handle(Principal("user", user), submit, pool.now)
    looks_after_a_start = count()
    assert pool.scheduler.match(pool.now, lambda: pool.state.jobs and next(looks_after_a_start))
    assert list(pool.state.jobs) == ["1.0"]
    pool.settle()
    assert list(pool.state.jobs) == ["1.0", "2.0"]


def test_memory_that_a_running_job_was_given_is_not_offered_again(pool):
    pool.join("desk", Cpus="4")
    pool.submit()
    pool.report("1.0", requests.MemoryRaised, 900)
    assert pool.submit(RequestMemory="500") == []
    assert pool.finish("1.0") == [("2.0", "desk")]
