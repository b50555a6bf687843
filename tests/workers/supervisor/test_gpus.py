"""Real supervisors and control groups, with stand-ins for NVIDIA's libraries."""

import os
import signal
import stat

import psutil
import pytest

from lull_events.model.requests import Exited, Paused, Resumed, Stopped
from lull_workers.base.gpu import GpuUse
from lull_workers.base.protocol import Stop
from lull_workers.system.linux import confinement
from tests import gpus
from tests.system.gated import is_alive
from tests.workers.supervised import Supervised

pytestmark = pytest.mark.cgroups

NEEDED = GpuUse(is_held=True, need="the owner needs it")
BOTH_WAYS = ["lock", "checkpoint", "restore", "unlock"]
IN_BOTH_VERSIONS = pytest.mark.parametrize("desktop", [1, 2], indirect=True)


@pytest.fixture(scope="module")
def driver():
    with gpus.built() as built:
        yield built


@pytest.fixture
def desktop(request, driver, tmp_path, monkeypatch):
    driver.reset()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.folder))
    monkeypatch.setattr(confinement, "_CONTROLLERS", ("freezer", "memory"))
    if version := getattr(request, "param", None):
        found = confinement.own_groups
        monkeypatch.setattr(
            confinement, "own_groups", lambda name: [g for g in found(name) if g.version == version]
        )
    cgroup_paths = confinement.prepare(tmp_path) or {}
    try:
        if not {"freezer", "devices"} <= cgroup_paths.keys():
            pytest.skip("may make no such cgroups here")
        desktop = Supervised(tmp_path, cgroup_paths)
        yield desktop
        desktop.close()
    finally:
        confinement.clean_up(tmp_path)


def paused(desktop, driver, allocate="cuMemAlloc_v2", frees=True):
    """The job, its process on the GPU, and its other one. Its limit has no room for a copy."""
    job = desktop.python(driver.job(allocate), memory_mb=64, frees_video_memory=frees)
    pids = map(int, desktop.printed(job, 2))
    desktop.instruct(job, pause=True)
    desktop.report_of(job, Paused)
    return job, *pids


def assert_goes_on_to_the_right_result(desktop, driver, job):
    desktop.instruct(job)
    desktop.report_of(job, Resumed)
    (driver.folder / "finish").touch()
    assert (desktop.end(job).outcome, desktop.output(job)[2:]) == (Exited(0), ["secret"])


def is_frozen(desktop):
    freezer = desktop.cgroup_paths["freezer"]
    (group,) = (entry.path for entry in os.scandir(freezer.path) if entry.is_dir())
    name, frozen = ("cgroup.freeze", "1") if freezer.version == 2 else ("freezer.state", "FROZEN")
    with open(f"{group}/{name}") as file:
        return file.read().strip() == frozen


@IN_BOTH_VERSIONS
def test_only_the_drivers_thread_runs_while_memory_is_given_back(desktop, driver):
    (driver.folder / "slow").touch()
    job, pid, other = paused(desktop, driver)
    desktop.instruct(job, pause=True, gpus=NEEDED)  # which need not evict it
    desktop.until(lambda: "checkpoint" in driver.calls())
    stopped = [psutil.STATUS_TRACING_STOP, psutil.STATUS_STOPPED]
    desktop.until(lambda: [psutil.Process(one).status() for one in (pid, other)] == stopped)
    desktop.instruct(job, pause=True, gpus=GpuUse(need=NEEDED.need))
    (driver.folder / "slow").unlink()
    desktop.until(lambda: not driver.holds(pid) and is_frozen(desktop))
    desktop.instruct(job)
    desktop.until(lambda: psutil.Process(other).status() == psutil.STATUS_SLEEPING)
    assert_goes_on_to_the_right_result(desktop, driver, job)
    assert driver.calls() == BOTH_WAYS
    assert desktop.end(job).usage.peak_memory_kb < 64 * 1024


def test_an_owner_may_leave_and_come_back_halfway(desktop, driver):
    (driver.folder / "slow").touch()
    job, pid, _ = paused(desktop, driver)
    desktop.until(lambda: "checkpoint" in driver.calls())
    desktop.instruct(job)
    (driver.folder / "slow").unlink()
    desktop.report_of(job, Resumed)
    desktop.instruct(job, pause=True)
    desktop.until(lambda: not driver.holds(pid) and is_frozen(desktop))
    (driver.folder / "slow").touch()
    desktop.instruct(job)
    desktop.until(lambda: driver.calls().count("restore") == 2)
    desktop.instruct(job, pause=True)
    desktop.until(lambda: True)
    (driver.folder / "slow").unlink()
    desktop.until(lambda: driver.calls().count("checkpoint") == 3)
    assert_goes_on_to_the_right_result(desktop, driver, job)
    assert driver.calls() == BOTH_WAYS * 3


def test_a_job_with_managed_memory_stays_frozen_and_goes_on(desktop, driver):
    job, pid, _ = paused(desktop, driver, "cuMemAllocManaged")
    desktop.until(lambda: "checkpoint" in driver.calls() and is_frozen(desktop))
    assert driver.holds(pid)
    assert_goes_on_to_the_right_result(desktop, driver, job)
    assert driver.calls() == ["lock", "checkpoint", "unlock"]


@pytest.mark.parametrize("trouble", ["off", "managed", "no room in RAM"])
def test_a_job_that_keeps_its_memory_leaves_when_that_is_needed(desktop, driver, trouble):
    allocate = "cuMemAllocManaged" if trouble == "managed" else "cuMemAlloc_v2"
    job = desktop.python(driver.job(allocate), frees_video_memory=trouble != "off")
    pid = desktop.printed(job, 2)[0]
    if trouble == "no room in RAM":
        driver.use(pid, "C", memory_mb=2**30)
    desktop.instruct(job, pause=True, gpus=NEEDED)
    assert desktop.end(job).outcome == Stopped(NEEDED.need)
    assert driver.calls() == (["lock", "checkpoint"] if trouble == "managed" else [])


def test_a_job_whose_memory_cannot_be_put_back_is_evicted(desktop, driver):
    job, pid, _ = paused(desktop, driver)
    desktop.until(lambda: not driver.holds(pid))
    (driver.folder / "full").touch()
    desktop.instruct(job)
    assert desktop.end(job).outcome == Stopped("its video memory could not be put back")


@pytest.mark.parametrize("reason", ["removed", "its supervisor died"])
def test_nothing_is_left_of_a_job_that_ends_during_a_copy(desktop, driver, reason):
    (driver.folder / "slow").touch()
    job, pid, _ = paused(desktop, driver)
    desktop.until(lambda: "checkpoint" in driver.calls())
    supervisor = psutil.Process(pid).parent()
    processes = supervisor.children(recursive=True)
    assert len(processes) >= 3
    if reason == "removed":
        desktop.supervisors.instruct(job, Stop(reason, grace_ms=60_000))
    else:
        supervisor.send_signal(signal.SIGKILL)
    assert desktop.end(job).outcome == Stopped(reason)
    desktop.until(lambda: not any(map(is_alive, processes)))


@IN_BOTH_VERSIONS
def test_each_job_of_a_supervisor_opens_only_its_own_devices(desktop, tmp_path):
    null, zero = (1, 3), (1, 5)
    for name, number in {"first": zero, "second": (1, 7), "other": null}.items():
        os.mknod(tmp_path / name, stat.S_IFCHR | 0o666, os.makedev(*number))
    if os.statvfs(tmp_path).f_flag & os.ST_NODEV:
        pytest.skip("the temporary folder allows no devices")
    script = "for name in first second other; do (: < $name) 2>&- && echo $name; done"
    for denied, opened in [
        ((zero,), ["second", "other"]),
        (((1, 7),), ["first", "other"]),
        ((zero, (1, 7)), ["other"]),
        ((zero, (1, 7)), ["other"]),
        ((), ["first", "second", "other"]),
    ]:
        job = desktop.start("/bin/sh", "-c", script, denied_devices=denied)
        assert (desktop.end(job).outcome, desktop.output(job)) == (Exited(0), opened)
