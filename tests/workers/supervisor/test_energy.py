"""The worker's meters at their boundaries, and its bills for jobs under real supervisors."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from lull_events.model import requests
from lull_events.model.measures import Energy, Usage
from lull_workers.base.protocol import Assignment
from lull_workers.daemon import rapl_watch
from lull_workers.daemon.rapl_watch import RaplWatch
from lull_workers.system import powercap
from tests import gpus
from tests.powercap import Powercap
from tests.workers.billed import billed_desktop, new_bills

STATED = {"PowerIdleWatts": "0", "PowerBusyWatts": str(10 * os.cpu_count())}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = Powercap(tmp_path / "sys")
    monkeypatch.setattr(powercap, "ZONES", tree.folder)
    return tree


@pytest.fixture
def watch(tree):
    watch = RaplWatch()
    assert watch.read() is None and watch.is_following
    return watch


def test_packages_and_memory_are_counted_once_and_across_a_wrap(tree, watch):
    for joules in (0.6, 60, 0, 6):
        tree.draw(joules)
        assert watch.read().used_mj == pytest.approx(joules * 1000)


def test_a_reset_of_a_counter_is_not_taken_for_a_wrap(tree, watch):
    tree.draw(60)
    watch.read()
    tree.set("intel-rapl:1", 5)
    assert watch.read() is None
    assert watch.read().used_mj == 0


@pytest.mark.parametrize("clocks", [["steady_ms"], ["steady_ms", "awake_ms"]])
def test_sleep_and_long_gaps_are_left_out(tree, watch, monkeypatch, clocks):
    for name in clocks:
        real = getattr(rapl_watch, name)
        monkeypatch.setattr(rapl_watch, name, lambda real=real: real() + 3_600_000)
    tree.draw(6)
    assert watch.read() is None
    tree.draw(6)
    assert watch.read().used_mj == pytest.approx(6000)


@pytest.mark.parametrize("has_zones", [False, True])
def test_counters_that_are_missing_or_damaged_give_nothing(tree, watch, has_zones):
    if has_zones:
        tree.set("intel-rapl:0:2", "")
    else:
        shutil.rmtree(tree.folder)
    for one in (watch, RaplWatch()):
        assert one.read() is None and not one.is_following


def test_counters_that_only_root_may_read_give_others_nothing(monkeypatch):
    def is_read():
        os.seteuid(user or 65534)
        try:
            (watch := RaplWatch()).read()
        finally:
            os.seteuid(user)
        return watch.is_following

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        tree, user = Powercap(Path(folder)), os.geteuid()
        monkeypatch.setattr(powercap, "ZONES", tree.folder)
        assert is_read()
        (tree.folder / "intel-rapl:1/energy_uj").chmod(0)
        assert not is_read()


def short_job(bills, number, tree, joules):
    bills.begin(Assignment(f"{number}.0", 1, 1, 1, 128, {}))
    tree.draw(joules)
    end = bills.billed(requests.Ended(f"{number}.0", 1, requests.Exited(0), Usage(0, 3)))
    return end.usage.energy


def test_a_series_of_short_jobs_is_billed_without_a_reading_for_each(tree, monkeypatch):
    readings, read = [], powercap.Meter.counters
    monkeypatch.setattr(powercap.Meter, "counters", lambda m: readings.append(1) or read(m))
    bills = new_bills({})
    bills.tick()
    assert not readings
    # The meter runs ahead of the bills, as it does when starting a job costs more than the job.
    energies = [short_job(bills, n, tree, joules=0.6 if n else 0.06) for n in range(200)]
    assert all(energy.rapl_mj and not energy.stated_mj for energy in energies)
    assert sum(energy.rapl_mj for energy in energies) <= tree.used_j * 1000
    assert len(readings) < 15
    bills.rest_if_idle()
    readings.clear()
    bills.tick()
    assert not readings


def test_stated_watts_count_only_where_rapl_is_turned_off_or_cannot_be_read(tree):
    metered = short_job(new_bills(STATED), 1, tree, joules=6)
    assert metered.rapl_mj and not metered.stated_mj
    stated = Energy(stated_mj=30, cpu_ms=3)
    assert short_job(new_bills(STATED, uses_rapl=False), 1, tree, joules=6) == stated
    tree.draw = lambda joules: shutil.rmtree(tree.folder, ignore_errors=True)
    assert [short_job(new_bills(STATED), 1, tree, joules=6) for _ in range(2)] == [stated] * 2


def test_stated_watts_stand_in_while_rapl_gives_no_price(tree):
    (bills := new_bills(STATED)).begin(Assignment("1.0", 1, 1, 1, 128, {}))
    paid = []
    for wall_ms in (29_000, 30_000):
        bills.measured(("1.0", 1), Usage(wall_ms, 1000))
        paid.append(bills._accounts["1.0", 1].paid)
    assert paid == [None, Energy(stated_mj=10_000, wall_ms=30_000, cpu_ms=1000)]
    end = bills.billed(requests.Ended("1.0", 1, requests.Exited(0), Usage(31_000, 2000)))
    assert end.usage.energy == Energy(stated_mj=20_000, wall_ms=31_000, cpu_ms=2000)


@pytest.mark.parametrize("uses_rapl", [False, True])
def test_a_checkpoint_is_billed_and_a_dead_supervisor_is_not(tree, uses_rapl):
    (bills := new_bills(STATED, uses_rapl)).begin(Assignment("1.0", 1, 1, 1, 128, {}))
    so_far = Usage(5000, 4000, energy=Energy(stated_mj=7, wall_ms=4000, cpu_ms=3000))
    saved = bills.billed(requests.Checkpointed("1.0", 1, 1, "0" * 64, 9, so_far, "it was due"))
    assert saved.usage.energy == Energy(stated_mj=10_007, wall_ms=5000, cpu_ms=4000)
    end = requests.Ended("1.0", 1, requests.Stopped("its supervisor died"))
    assert bills.billed(end) == end


@pytest.mark.parametrize("has_counter", [0, 1])
def test_a_gpu_is_billed_while_its_job_runs_and_not_while_it_is_frozen(
    tmp_path, monkeypatch, has_counter
):
    with gpus.built() as driver:
        driver.reset()
        (driver.folder / "watts").write_text(f"200 {has_counter}")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.folder))
        with billed_desktop(tmp_path, gpus.GEFORCE) as desktop:
            job = desktop.start_on_gpu(sys.executable, "-Sc", driver.job())
            desktop.wait_for_readings(3)
            desktop.instruct(job, pause=True)
            desktop.report_of(job, requests.Paused)
            desktop.wait_for_readings(4)
            desktop.instruct(job)
            desktop.wait_for_readings(3)
            (driver.folder / "finish").touch()
            used = desktop.end(job).usage
    assert used.energy == Energy(nvml_mj=used.energy.nvml_mj, wall_ms=used.wall_ms)
    assert 150 < used.energy.nvml_mj / used.wall_ms < 220
