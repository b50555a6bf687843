"""Given these readings of the GPUs, then this for each job."""

import pytest
from msgspec.structs import replace

from lull_events.model.measures import Sample
from lull_events.model.requests import Declined, Ended, Stopped
from lull_formats import classad
from lull_workers.base.gpu import Gpu, GpuReading, GpuUse
from lull_workers.core import gpu_sharing, gpus
from lull_workers.core.worker_state import Begin, WorkerState
from tests.workers.core.test_worker_state import MACHINE, T0, at, start, tick, type_at

A, B = "GPU-aaaaaaaa", "GPU-bbbbbbbb"
FOUND = [Gpu(A, {}, ((195, 0),)), Gpu(B, {}, ((195, 1),))]


def desktop(**policy):
    ad = gpus.advertised(MACHINE | {"Cpus": "4"} | policy, FOUND, lends_all=True)
    state = WorkerState("desk", ad, "boot", Sample(), last_input_ms=T0 - 100_000)
    state.gpus.reserve_mb = 512
    return state


def begin(state, job, *ids, seconds=0):
    return state.handle_order(replace(start(job), gpus=ids), at(seconds))[-1]


def paused(actions):
    return {key[0]: desired.pause for key, desired in actions}


def test_the_owners_use_is_presence_for_that_gpu_alone():
    state = desktop()
    for job in (("1.0", A), ("2.0", B), ("3.0",)):
        begin(state, *job)
    state.gpus_read([GpuReading(A, owner_uses_it=True), GpuReading(B)], at(1))
    assert paused(tick(state, 1)) == {"1.0": True, "2.0": False, "3.0": False}
    assert (state.attempts["1.0", 1].why_frozen, state.sample.owners_gpus) == ("gpu", (A,))
    state.gpus_read([GpuReading(A), GpuReading(B)], at(2))
    assert paused(tick(state, 20))["1.0"] and not paused(tick(state, 21))["1.0"]
    assert [state.owners_gpus(at(seconds)) for seconds in (30, 31)] == [(A,), ()]


def test_no_job_starts_on_a_gpu_that_the_owner_uses():
    state = desktop()
    state.gpus_read([GpuReading(A, owner_uses_it=True)], at(0))
    assert begin(state, "1.0", A) == Ended("1.0", 1, Declined("the owner is using its GPU"))
    assert isinstance(begin(state, "2.0", B), Begin)
    type_at(state, 1)
    assert state.owners_gpus(at(1)) == ()  # so nothing has to be watched


def test_a_policy_that_ignores_the_owner_ignores_their_gpu_too():
    state = desktop(Start="true", Suspend="false")
    state.gpus_read([GpuReading(A, owner_uses_it=True)], at(0))
    assert isinstance(begin(state, "1.0", A), Begin)
    assert paused(tick(state, 1)) == {"1.0": False}


@pytest.mark.parametrize(
    ("reading", "use"),
    [
        (GpuReading(A, 512, False, True, 70, 900), GpuUse(70, 900, True)),
        (GpuReading(A, 511, False, True, 0, 9), GpuUse(0, 9, True, gpu_sharing.MEMORY_IS_SHORT)),
        (GpuReading(A, 4000, True, False, 0, 0), GpuUse(need=gpu_sharing.OWNER_USES_IT)),
        (GpuReading(A, 5000, False, True, 70, None), GpuUse(70, 3000, True)),  # as on Windows
        (GpuReading(B, 0, True, True, 70, 900), GpuUse()),
    ],
)
def test_a_supervisor_hears_of_its_own_gpus(reading, use):
    state = desktop()
    state.gpus_read([GpuReading(A, free_mb=8000)], at(0))
    begin(state, "1.0", A)
    [(_, desired)] = state.gpus_read([reading], at(1))
    assert desired.gpus == use


def test_a_job_is_denied_the_files_that_only_others_need():
    shared = [Gpu(f"MIG-{n}", {}, ((195, 2), (240, n))) for n in (1, 2)]
    assert gpus.denied_devices([], FOUND) == ((195, 0), (195, 1))
    assert gpus.denied_devices([A, "MIG-2"], FOUND + shared) == ((195, 1), (240, 1))
    unknown = gpus.uuids(classad.parse_attributes({"DetectedGPUs": '"1"'}))
    assert gpus.denied_devices([*unknown.values()], FOUND) == ()


def test_the_scheduler_hears_that_the_owner_has_a_gpu_before_it_is_freed():
    state = desktop()
    begin(state, "1.0", A)
    state.tick(at(0))
    state.gpus_read([GpuReading(A, owner_uses_it=True)], at(1))
    heartbeat, end = state.handle_update(
        evicted := Ended("1.0", 1, Stopped("for the owner")), at(1)
    )
    assert (heartbeat.sample.owners_gpus, heartbeat.attempts, end) == ((A,), [("1.0", 1)], evicted)
