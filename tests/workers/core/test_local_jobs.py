"""A job of the local universes on its submit machine."""

import pytest

from lull_events.model import orders
from lull_events.model.measures import Sample
from lull_formats.slotless import FIRST_LOCAL_SLOT
from lull_workers.core import admission
from lull_workers.core.actions import Begin
from lull_workers.core.attempt import Now
from lull_workers.core.worker_state import WorkerState

MACHINE = {"Requirements": "KeyboardIdle > 60", "Preempt": "KeyboardIdle < 60", "Cpus": "1"}
MACHINE |= {"Memory": "256", "DetectedCpus": "8", "DetectedMemory": "4096"}
JOB = {"Cmd": '"/bin/true"', "RequestMemoryIsDefault": "true", "submittedbyowner": "true"}


def at(seconds):
    return Now(1_800_000_000 + seconds, seconds * 1000)


def start(state, job, slot, user, now, cpus=0):
    lease = orders.Lease("boot", now.steady_ms, 10**7)
    order = orders.StartJob(job, 1, slot, cpus, 256 * cpus, JOB | {"Owner": f'"{user}"'}, {}, lease)
    return state.handle_order(admission.with_owner_noted(order, "owner".__eq__), now)


@pytest.mark.parametrize(("user", "gives_way"), [("owner", False), ("colleague", True)])
def test_it_starts_at_once_and_only_a_colleagues_gives_way(user, gives_way):
    state = WorkerState("desk", MACHINE, "boot", Sample(), last_input_ms=0)
    [begin] = start(state, "1.0", FIRST_LOCAL_SLOT, user, at(1))
    assert (begin.assignment.cpus, begin.assignment.memory_mb) == (8, 4096)
    [(_, desired)] = state.tick(at(2))[:1]
    assert (desired.pause, desired.cpus) == (gives_way, None)
    [(_, desired)] = state.tick(at(100))[:1]
    assert not desired.pause
    assert isinstance(start(state, "2.0", 1, "ada", at(100), cpus=1)[-1], Begin)
    state.owner_input(101 * 10**6, at(101))
    local = state.attempts["1.0", 1]
    assert (bool(local.why_frozen), local.stop) == (gives_way, None)
