"""Which jobs are queued ahead on a desktop, and when they go back."""

import pytest

from lull_events.model import facts, ids, orders, requests
from lull_events.model.accounts import Share
from lull_events.model.measures import Usage
from lull_events.model.queue_ahead import LEASE_MS
from lull_events.model.requests import Ended, Exited, Returned, Started, Together, TookUp
from tests.services.in_memory_pool import InMemoryPool, jobs

QUEUEING = {"TakesJobsAhead": "true"}


@pytest.fixture
def pool():
    pool = InMemoryPool()
    pool.join("desk", **QUEUEING)
    return pool


@pytest.fixture
def queued(pool):
    """1.1 runs, and the next ten are queued behind it."""
    pool.submit(100)
    finish(pool, "1.0")
    assert list(pool.state.ahead) == [f"1.{proc}" for proc in range(2, 12)]
    return pool


def finish(pool, job, wall_ms=17, exit_code=0):
    return pool.report(job, Ended, Exited(exit_code), Usage(wall_ms))


def hand_on(pool, job, successor):
    attempt = pool.state.jobs[job].attempt
    end = Ended(job, attempt.number, Exited(0), Usage(17))
    both = Together([end, TookUp(successor, 1, attempt.slot)])
    return pool.send(f"desktop:{attempt.machine}", both)


def sent(pool, kind):
    return [order for _, order in pool.orders if isinstance(order, kind)]


def give_back(pool):
    (batch,) = {(one.machine, one.batch) for one in pool.state.ahead.values()}
    return pool.send(f"desktop:{batch[0]}", Returned(batch[1]))


def test_queued_jobs_stay_idle_and_are_not_charged(queued):
    (order,) = sent(queued, orders.QueueAhead)
    assert [job for job, *_ in order.jobs] == list(queued.state.ahead)
    assert order.first.lease.duration_ms == LEASE_MS
    assert queued.state.tallies()[1] == {"idle": 98, "running": 1}
    assert queued.state.users["ada"].held_cpus == 1
    assert queued.why("1.5").summary == "is queued ahead on desk."


def test_a_job_takes_over_the_slot_and_then_gets_a_full_lease(queued):
    hand_on(queued, "1.1", "1.2")
    assert (queued.running(), queued.state.jobs["1.2"].attempt.slot) == (["1.2"], 1)
    assert not sent(queued, orders.StartJob)
    queued.wait(1000)
    (renewal,) = sent(queued, orders.Renew)
    assert renewal.attempts == [("1.2", 1)]
    assert renewal.lease.duration_ms > LEASE_MS


def test_the_queue_is_refilled_once_it_is_half_empty(queued):
    for proc in range(1, 5):
        hand_on(queued, f"1.{proc}", f"1.{proc + 1}")
        assert not sent(queued, orders.QueueAhead)
    hand_on(queued, "1.5", "1.6")
    assert list(queued.state.ahead) == [f"1.{proc}" for proc in range(7, 17)]


@pytest.mark.parametrize(("wall_ms", "exit_code"), [(1000, 0), (17, 1)])
def test_nothing_is_queued_behind_a_long_job_or_a_failure(pool, wall_ms, exit_code):
    pool.submit(100)
    finish(pool, "1.0", wall_ms, exit_code)
    assert (pool.running(), pool.state.ahead) == (["1.1"], {})


@pytest.mark.parametrize(
    "attributes",
    [
        {"ConcurrencyLimits": '"db"'},
        {"ConcurrencyLimits": 'strcat("db", TARGET.Machine)'},
        {"DeferralTime": "1800000000", "DeferralWindow": "100"},
        {"PeriodicHold": "NumJobStarts > 5"},
        {"NextJobStartDelay": "0"},
        {"WantCheckpoint": "true"},
        {"Requirements": "TARGET.SlotID == 1"},
        {"ShouldTransferFiles": '"YES"', "InputsStaged": "true"},
    ],
)
def test_jobs_that_need_a_decision_of_their_own_are_not_queued(pool, attributes):
    pool.submit(100, **attributes)
    finish(pool, "1.0")
    assert (pool.running(), pool.state.ahead) == (["1.1"], {})


def test_a_worker_of_the_last_release_gets_no_queue():
    pool = InMemoryPool()
    pool.join("old")
    pool.submit(100)
    finish(pool, "1.0")
    assert (pool.running(), pool.state.ahead) == (["1.1"], {})


def test_jobs_go_to_a_free_desktop_only_once_they_are_returned(pool):
    pool.submit(8)
    finish(pool, "1.0")
    assert list(pool.state.ahead) == [f"1.{proc}" for proc in range(2, 7)]
    assert pool.join("other", Cpus="3") == [("1.7", "other")]
    assert len(sent(pool, orders.Recall)) == 1
    give_back(pool)
    assert pool.matches == [("1.2", "other"), ("1.3", "other")]


@pytest.mark.parametrize(
    ("user", "attributes"), [("ada", {}), ("ada", {"JobPrio": "-1"}), ("bob", {})]
)
def test_a_worse_claim_does_not_take_a_free_slot_from_them(pool, user, attributes):
    pool.send("admin:root", requests.SetShare("user", "bob", Share(factor=1e9)))
    pool.submit(8)
    finish(pool, "1.0")
    pool.submit(20, user=user, **attributes)
    assert pool.join("other", Cpus="7") == [("1.7", "other")]
    assert len(sent(pool, orders.Recall)) == 1
    give_back(pool)
    assert [job for job, _ in pool.matches] == ["1.2", "1.3", "1.4", "1.5", "1.6", "2.0"]


def test_a_slot_waits_for_them_only_if_it_suits_them_and_they_need_it(pool):
    pool.submit(5, Requirements="TARGET.Odd =!= true")
    finish(pool, "1.0")
    assert list(pool.state.ahead) == ["1.2", "1.3"]
    pool.submit(20)
    assert pool.join("odd", Odd="true") == [("2.0", "odd")]
    started = [pool.join(name) for name in "abcd"]
    assert started == [[("1.4", "a")], [], [], [("2.1", "d")]]
    hand_on(pool, "1.1", "1.2"), hand_on(pool, "1.2", "1.3")  # before the recall has arrived
    assert pool.running("b") + pool.running("c") == ["2.2", "2.3"]


@pytest.mark.parametrize(
    ("sender", "happening"),
    [
        ("user:bob", requests.Submit(jobs())),
        ("user:ada", requests.Submit(jobs(JobPrio="5"))),
        ("admin:root", requests.Drain("desk")),
        ("desktop:desk", requests.OwnerLeft(5)),
        ("desktop:desk", requests.Leaving()),
    ],
)
def test_a_better_claim_or_a_change_of_the_desktop_recalls_them(queued, sender, happening):
    queued.send(sender, happening)
    assert len(sent(queued, orders.Recall)) == 1


@pytest.mark.parametrize(
    ("user", "attributes"),
    [("ada", {}), ("bob", {"Requirements": "false"}), ("bob", {"NiceUser": "true"})],
)
def test_a_worse_claim_does_not(queued, user, attributes):
    queued.submit(user=user, **attributes)
    assert not sent(queued, orders.Recall)


def test_the_slot_then_goes_to_the_user_with_the_better_claim(queued):
    queued.submit(user="bob")
    give_back(queued)
    finish(queued, "1.1")
    assert (queued.running(), queued.state.ahead) == (["2.0"], {})


def test_users_who_hold_their_shares_both_get_a_queue():
    pool = InMemoryPool()
    pool.submit(100), pool.submit(100, user="bob")
    pool.join("desk", Cpus="4", **QUEUEING)
    finish(pool, "1.0"), finish(pool, "2.0")
    assert {ids.split_id(job)[0] for job in pool.state.ahead} == {1, 2}
    assert not sent(pool, orders.Recall)


def test_a_user_above_a_new_ceiling_gets_no_more():
    pool = InMemoryPool()
    pool.join("desk", Cpus="3", **QUEUEING)
    pool.submit(100)
    pool.send("admin:root", requests.SetShare("user", "ada", Share(ceiling=1)))
    finish(pool, "1.0")
    assert (len(pool.running()), pool.state.ahead) == (2, {})


def test_a_job_that_starts_just_before_a_hold_is_stopped_like_any_other(queued):
    assert ask(queued, requests.Hold(["1"], key="k")) == []
    (recall,) = sent(queued, orders.Recall)
    hand_on(queued, "1.1", "1.2")
    assert queued.state.job(1, 1) is None  # it had succeeded, and is not run again
    queued.send("desktop:desk", Started("1.2", 1), Returned(recall.batch))
    assert [(order.job, order.attempt) for order in sent(queued, orders.StopJob)] == [("1.2", 1)]
    assert [answer.jobs for _, answer in queued.batch.answers if answer.key == "k"] == [98]
    assert queued.state.tallies()[1]["held"] == 98
    assert (queued.state.job(1, 2).starts, queued.state.job(1, 3).attempts) == (1, 0)


def ask(pool, request):
    """Sends a user's request, whose answer may come later, and returns the answers so far."""
    pool.send("user:ada", request, requests.Why("1.1"))
    return [answer for _, answer in pool.batch.answers if answer.key]


def test_a_request_about_other_jobs_does_not_wait(queued):
    (answer,) = ask(queued, requests.Remove(["1.50"], key="k"))
    assert (answer.jobs, sent(queued, orders.Recall)) == (1, [])


def test_a_silent_desktop_keeps_them_until_the_lease_has_ended(queued):
    ask(queued, requests.Remove(["1.5"], key="k"))
    for _ in range(LEASE_MS // 1000 + 1):
        queued.wait(1000)
        assert (len(queued.state.ahead), len(sent(queued, orders.Recall))) == (10, 1)
    queued.wait(1000), queued.wait(1000)
    assert (queued.state.ahead, queued.state.job(1, 5)) == ({}, None)
    hand_on(queued, "1.1", "1.2")  # too late: the job gets a new attempt
    assert queued.state.jobs["1.2"].attempt.number == 2


@pytest.mark.parametrize(
    "change",
    [
        requests.Hold(["1", "2"], key="k"),
        requests.Remove(["1", "2"], key="k"),
        requests.Edit(["1", "2"], {"Requirements": "false"}, key="k"),
    ],
)
def test_a_silent_desktop_delays_a_request_only_for_the_jobs_queued_on_it(queued, change):
    queued.submit(5)
    assert ask(queued, change) == []
    assert queued.join("other", Cpus="4") == []
    give_back(queued)
    assert [answer.jobs for _, answer in queued.batch.answers if answer.key == "k"] == [104]
    assert queued.running("other") == []


def test_clusters_that_suit_no_desktop_do_not_keep_others_from_being_queued(pool):
    for number in range(400):
        pool.submit(Requirements=f"TARGET.Kind =?= {number}")
    pool.submit(100)
    finish(pool, "401.0")
    assert len(pool.state.ahead) == 10


def test_a_pause_of_the_scheduler_does_not_end_their_lease(queued):
    ask(queued, requests.Remove(["1.5"], key="k"))
    queued.wait(1000), queued.wait(2 * LEASE_MS), queued.wait(1000)
    assert len(queued.state.ahead) == 10


def test_a_new_scheduler_accepts_what_was_started_and_recalls_the_rest(queued):
    queued.restart()
    assert len(sent(queued, orders.Recall)) == 1
    assert queued.join("other") == [("1.12", "other")]
    hand_on(queued, "1.1", "1.2")
    assert queued.running("desk") == ["1.2"]
    (returned,) = give_back(queued)
    assert (type(returned), returned.procs) == (facts.JobsReturned, [(3, 12)])


@pytest.mark.parametrize(
    ("machine", "report"),
    [
        ("other", TookUp("1.2", 1, 1)),
        ("desk", TookUp("1.50", 1, 1)),
        ("desk", TookUp("1.2", 2, 1)),
        ("desk", TookUp("1.2", 1, 0)),
    ],
)
def test_a_desktop_can_take_up_only_what_was_queued_on_it(queued, machine, report):
    assert queued.send(f"desktop:{machine}", report) == []
    assert queued.answer.problem == "not_found"


def test_a_repeated_return_leaves_a_later_batch_alone(queued):
    first = queued.state.ahead["1.5"].batch
    assert queued.send("desktop:other", Returned(first)) == []
    give_back(queued), queued.wait(1000), finish(queued, "1.1")
    assert "1.5" in queued.state.ahead
    assert queued.send("desktop:desk", Returned(first)) == []
