"""Given this desktop, when that happens, then exactly these actions."""

import subprocess
import sys

import pytest

from lull_events.model import orders, requests
from lull_events.model.measures import Sample
from lull_events.model.requests import (
    Declined,
    Ended,
    Exited,
    OwnerArrived,
    OwnerLeft,
    Paused,
    Started,
)
from lull_formats.submit import Launch
from lull_workers.base.protocol import Assignment, DesiredState, Stop
from lull_workers.core.attempt import GRACE_MS, Now
from lull_workers.core.worker_state import Begin, Instruct, WorkerState

T0 = 1_000_000
LEASE = orders.Lease("boot", T0, 60_000)
KEY = ("1.0", 1)
JOB = {"Cmd": '"/bin/sim"', "Iwd": '"/data"'}
MACHINE = {
    "Cpus": "2",
    "Memory": "100",
    "Requirements": "Start",
    "Start": "KeyboardIdle >= 30",
    "Suspend": "KeyboardIdle < 5",
    "Continue": "KeyboardIdle >= 20",
    "Preempt": 'Activity == "Suspended" && time() - EnteredCurrentActivity >= 40',
}


def at(seconds):
    return Now(1_800_000_000 + seconds, T0 + seconds * 1000)


def start(job="1.0", attempt=1, cpus=1, memory_mb=10, ad=JOB, lease=LEASE, environment=None):
    return orders.StartJob(job, attempt, 1, cpus, memory_mb, ad, environment or {}, lease)


def desired(pause, until_ms=LEASE.until_ms, input_us=None):
    return Instruct(KEY, DesiredState(pause, until_ms, input_us))


def type_at(state, seconds):
    return state.owner_input(at(seconds).steady_ms * 1000, at(seconds))


def tick(state, seconds):
    return [a for a in state.tick(at(seconds)) if not isinstance(a, requests.Heartbeat)]


@pytest.fixture
def state():
    return WorkerState("desk1", MACHINE, "boot", Sample(), last_input_ms=T0 - 100_000)


@pytest.fixture
def busy(state):
    state.handle_order(start(), at(0))
    return state


def test_the_core_imports_no_shell():
    code = "import sys, lull_workers.core.worker_state; print(*sorted(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith("lull_workers.")] == [
        "lull_workers.base",
        "lull_workers.base.disk_limit",
        "lull_workers.base.gpu",
        "lull_workers.base.protocol",
        "lull_workers.core",
        "lull_workers.core.actions",
        "lull_workers.core.admission",
        "lull_workers.core.attempt",
        "lull_workers.core.disk_guard",
        "lull_workers.core.gpu_sharing",
        "lull_workers.core.gpus",
        "lull_workers.core.home_work",
        "lull_workers.core.machine_state",
        "lull_workers.core.memory_shares",
        "lull_workers.core.queued_jobs",
        "lull_workers.core.worker_state",
    ]


def test_a_start_begins_the_job(state):
    order = start(cpus=2, environment={"GOMAXPROCS": "7", "LULL_JOB": "forged"})
    environment = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        **dict.fromkeys(("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS"), "2"),
        **dict.fromkeys(("MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS"), "2"),
        **dict.fromkeys(("CUBACORES", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"), "2"),
        **dict.fromkeys(("TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"), "2"),
        "CUDA_VISIBLE_DEVICES": "",  # although this desktop has counted no GPU
        "HIP_VISIBLE_DEVICES": "-1",
        "ONEAPI_DEVICE_SELECTOR": "!*:gpu",
        "BATCH_SYSTEM": "HTCondor",
        "_CONDOR_JOB_PIDS": "",
        "GOMAXPROCS": "7",
        "_CONDOR_SLOT": "slot1",
        "LULL_JOB": "1.0",
        "LULL_MACHINE": "desk1",
    }
    launch = Launch(["/bin/sim"], "/data", "/dev/null", "/dev/null", "/dev/null")
    assignment = Assignment(*KEY, 1, 2, 10, JOB)
    [begin] = state.handle_order(order, at(0))
    assert begin == Begin(assignment, launch, environment, LEASE.until_ms, begin.machine_ad)
    slot = {"Name": '"slot1@desk1"', "Cpus": "2", "Memory": "10", "TotalMemory": "100"}
    assert slot.items() <= begin.machine_ad.items()


def test_a_repeated_start_is_dropped_while_the_job_runs_and_after_it(busy):
    assert busy.handle_order(start(), at(1)) == []
    end = Ended(*KEY, Exited(0))
    assert busy.handle_update(end, at(2)) == [end]
    assert busy.handle_update(end, at(2)) == []
    busy.handle_order(orders.Renew(LEASE, []), at(3))  # answers a heartbeat from before the end
    assert busy.handle_order(start(), at(3)) == []
    assert [type(action) for action in busy.handle_order(start(attempt=2), at(3))] == [Begin]


def test_a_start_for_another_boot_or_past_its_lease_is_dropped(state):
    assert state.handle_order(start(lease=orders.Lease("earlier", T0, 60_000)), at(0)) == []
    assert state.handle_order(start(), at(60)) == []
    assert state.is_empty


@pytest.mark.parametrize("size", [{"cpus": 2}, {"memory_mb": 91}])
def test_a_job_without_room_is_declined_once(busy, size):
    declined = Ended("2.0", 1, Declined("the desktop has no room for it"))
    assert busy.handle_order(start("2.0", **size), at(0)) == [OwnerLeft(100), declined]
    assert busy.handle_order(start("2.0", **size), at(0)) == []


def test_a_job_is_declined_while_the_owner_is_there(state):
    type_at(state, 0)
    arrived, declined = state.handle_order(start(), at(1))
    assert arrived == OwnerArrived() and isinstance(declined.outcome, Declined)
    assert declined.outcome.reason.startswith("the desktop refuses it: START demands KeyboardIdle")


@pytest.mark.parametrize("ad", [{"Cmd": "1 +"}, JOB | {"Arguments": f'"\'{"x" * 5000}"'}])
def test_a_broken_job_is_unstartable_in_words_that_the_scheduler_accepts(state, ad):
    [end] = state.handle_order(start(ad=ad), at(0))
    assert (type(end.outcome), end.outcome.code) == (requests.Unstartable, 6)
    assert requests.decode(requests.encode(end)) == end


def test_a_stop_that_overtakes_its_start_prevents_it(state):
    stop = orders.StopJob(*KEY, "removed")
    assert state.handle_order(stop, at(0)) == [Ended(*KEY, Declined("removed"))]
    assert state.handle_order(start(), at(1)) == []


def test_a_stop_is_repeated_until_the_job_has_ended(busy):
    stop = Instruct(KEY, Stop("removed", GRACE_MS))
    assert busy.handle_order(orders.StopJob(*KEY, "removed"), at(1)) == [stop]
    assert tick(busy, 2) == [stop, desired(False)]
    busy.handle_update(Ended(*KEY, requests.Stopped("removed")), at(3))
    assert tick(busy, 3) == []


def test_only_a_renewal_for_this_boot_and_attempt_extends_the_lease(busy):
    later = orders.Lease("boot", T0 + 5000, 60_000)
    assert (
        busy.handle_order(orders.Renew(orders.Lease("earlier", T0 * 2, 60_000), [KEY]), at(5)) == []
    )
    assert busy.handle_order(orders.Renew(later, [("1.0", 2)]), at(5)) == []
    assert tick(busy, 5) == [desired(False)]
    assert busy.handle_order(orders.Renew(later, [KEY]), at(5)) == [desired(False, later.until_ms)]
    assert busy.handle_order(orders.Renew(LEASE, [KEY]), at(6)) == [desired(False, later.until_ms)]


def test_an_introduction_tells_everything_and_a_short_lease_quickens_the_heartbeat(busy):
    beat = requests.Heartbeat("boot", T0, Sample(), [KEY])
    told = busy.handle_order(orders.Introduce(), at(0))
    assert told == [requests.Advertise(MACHINE), OwnerLeft(100), beat]
    assert [busy.heartbeat_is_due(at(s)) for s in (1, 4, 5)] == [False, False, True]
    busy.handle_order(orders.Renew(orders.Lease("boot", T0, 4000), []), at(0))
    assert busy.heartbeat_is_due(at(1))


def test_the_job_hears_of_the_owner_first_and_the_pool_hears_only_changes(busy):
    assert type_at(busy, 1) == [desired(True, input_us=at(1).steady_ms * 1000), OwnerArrived()]
    assert type_at(busy, 2) == []
    assert tick(busy, 6) == [desired(True)]
    assert tick(busy, 7) == [desired(True), OwnerLeft(5)]
    assert tick(busy, 21) == [desired(True)]
    assert tick(busy, 22) == [desired(False)]


def test_a_job_is_evicted_when_the_owner_stays(busy):
    type_at(busy, 0)
    type_at(busy, 39)
    assert tick(busy, 39) == [desired(True)]
    stop = Instruct(KEY, Stop("PREEMPT expression evaluated to True", GRACE_MS))
    assert tick(busy, 40) == [stop, desired(True)]


def test_an_adopted_jobs_news_is_sent_again_and_its_pause_holds():
    state = WorkerState("desk1", MACHINE, "boot", Sample(), last_input_ms=T0 - 10_000)
    updates = [Started(*KEY), Paused(*KEY, 1, "policy")]
    assert state.adopt(Assignment(*KEY, 1, 1, 10, JOB), updates, None, at(0)) == updates
    assert state.handle_order(start(), at(0)) == []
    assert tick(state, 0) == [desired(True, until_ms=0)]
    assert tick(state, 10) == [desired(False, until_ms=0)]


def test_an_adopted_job_that_has_ended_is_only_reported(state):
    updates = [Started(*KEY), Ended(*KEY, Exited(3))]
    assert state.adopt(Assignment(*KEY, 1, 1, 10, JOB), updates, None, at(0)) == updates
    assert state.is_empty
    assert state.handle_order(start(), at(0)) == []


def test_a_leaving_desk_stops_its_jobs_and_takes_no_more(busy):
    stop = Instruct(KEY, Stop("the desktop left the pool", 100))
    assert busy.leave(100) == [requests.Leaving(), stop]
    assert busy.handle_order(orders.Introduce(), at(9)) == []
    assert busy.tick(at(9)) == [stop, desired(False)]
    declined = Ended("2.0", 1, Declined("the desktop is leaving the pool"))
    assert busy.handle_order(start("2.0"), at(9)) == [OwnerLeft(109), declined]


def test_a_job_is_told_of_its_machine(state):
    ad = JOB | {"Arguments": '"$$(Machine) $$(Absent:7) $$([Memory / Size])"', "Size": "4"}
    [begin] = state.handle_order(
        start(ad=ad, environment={"A": "$$(Cpus)", "B": "$$(date)"}), at(0)
    )
    assert begin.launch.argv[1:] == ["desk1", "7", "25"]
    assert (begin.environment["A"], begin.environment["B"]) == ("2", "$$(date)")
    [ended] = state.handle_order(start("1.1", ad=JOB | {"Out": '"$$(Absent)"'}), at(0))
    assert ended.outcome.reason.startswith("Cannot expand '$$(Absent)', which is undefined")
