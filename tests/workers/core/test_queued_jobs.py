"""When a desktop starts a job that is queued ahead, and when it returns one."""

import pytest
from msgspec.structs import replace

from lull_events.model import orders
from lull_events.model.measures import Sample
from lull_events.model.requests import Ended, Exited, Returned, Started, Together, TookUp
from lull_workers.core.worker_state import Begin, WorkerState
from tests.workers.core.test_worker_state import JOB, MACHINE, T0, at, start, type_at

BATCH, DONE = 7, Ended("1.0", 1, Exited(0))


def queue(*jobs):
    return orders.QueueAhead.of(BATCH, at(2).steady_ms, [replace(job, slot=0) for job in jobs])


@pytest.fixture
def state():
    state = WorkerState("desk1", MACHINE, "boot", Sample(), last_input_ms=T0 - 100_000)
    state.handle_order(replace(start(), slot=2), at(0))
    return state


def test_each_job_comes_out_of_a_batch_as_it_went_in():
    jobs = [
        start("1.1", ad=JOB | {"A": "1"}, environment={"X": "", "Y": "y"}),
        start("1.2", ad=JOB | {"B": "2"}, environment={"X": "x"}),
    ]
    order = orders.QueueAhead.of(BATCH, 0, jobs)
    assert [order.start_of(0), order.start_of(1)] == jobs


def test_the_next_job_takes_the_slot_of_one_that_succeeds(state):
    assert state.handle_order(queue(start("1.1"), start("1.2")), at(0)) == []
    report, begin = state.handle_update(DONE, at(1))
    assert report == Together([DONE, TookUp("1.1", 1, 2)])
    assert isinstance(begin, Begin)
    assert (begin.assignment.key, begin.environment["_CONDOR_SLOT"]) == (("1.1", 1), "slot2")


@pytest.mark.parametrize(
    ("queued", "end", "second"),
    [
        (start("1.1"), Ended("1.0", 1, Exited(3)), 1),
        (start("1.1"), DONE, 2),
        (start("2.0"), DONE, 1),
        (start("1.1", cpus=2), DONE, 1),
    ],
    ids=["after a failure", "too late", "of another cluster", "larger"],
)
def test_otherwise_the_slot_goes_back_to_the_scheduler(state, queued, end, second):
    state.handle_order(queue(queued), at(0))
    assert state.handle_update(end, at(second)) == [end]


@pytest.mark.parametrize(
    "queued",
    [
        start("1.1", ad=JOB | {"WantCheckpoint": "true"}),
        start("1.1", ad=JOB | {"Arguments": '"\'unclosed"'}),
        start("1.1", lease=orders.Lease("an earlier worker", T0, 60_000)),
    ],
)
def test_a_job_that_cannot_begin_is_returned_with_its_batch(state, queued):
    state.handle_order(queue(queued, start("1.2")), at(0))
    end, returned = state.handle_update(DONE, at(1))
    assert (end, type(returned), returned.batch, state.attempts) == (DONE, Returned, BATCH, {})


def test_the_owners_arrival_returns_them_after_freezing_what_runs(state):
    state.handle_order(queue(start("1.1")), at(0))
    freeze, *_, returned = type_at(state, 1)
    assert freeze.instruction.pause
    assert (type(returned), returned.batch) == (Returned, BATCH)


def test_a_copy_of_a_returned_batch_is_dropped(state):
    state.handle_order(order := queue(start("1.1")), at(0))
    assert [one.batch for one in state.handle_order(orders.Recall(BATCH), at(0))] == [BATCH]
    state.handle_order(order, at(0))
    assert state.handle_update(DONE, at(1)) == [DONE]


def test_a_new_worker_tells_again_that_a_job_was_taken_up(state):
    state.handle_order(queue(start("1.1")), at(0))
    _, begin = state.handle_update(DONE, at(1))
    new = WorkerState("desk1", MACHINE, "next boot", Sample(), last_input_ms=0)
    told = new.adopt(begin.assignment, [Started("1.1", 1)], None, at(2))
    assert told == [TookUp("1.1", 1, 2), Started("1.1", 1)]
