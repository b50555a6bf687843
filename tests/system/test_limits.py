"""Limits as a user meets them, in a running pool."""

import sys
from pathlib import Path

import pytest

from tests.system.gated import Jobs, is_alive
from tests.waiting import wait_until

pytestmark = pytest.mark.cgroups


@pytest.mark.parametrize("config", ["", "BASE_CGROUP ="], ids=["cgroups", "polling"])
def test_a_job_over_its_memory_is_held_with_the_figure(site, monkeypatch, config):
    site.up(config)
    jobs = Jobs(site, monkeypatch)
    code = "import time; held = bytes([1]) * (100 << 20); time.sleep(600)"
    [job] = jobs.submit(executable=sys.executable, arguments=["-c", code], request_memory=50)
    wait_until(lambda: jobs.pool.queue(job)[0].status == "held")
    reason = site.run("condor_q", job, "-af", "HoldReason").stdout
    assert "memory limit of 50 MB" in reason
    assert "Raise request_memory" in reason


def test_down_leaves_no_group_behind_after_everything_was_killed(site, monkeypatch):
    site.up()
    jobs = Jobs(site, monkeypatch)
    [job] = jobs.submit(arguments="family")
    family = jobs.family(job)
    records = list(site.home.glob("local/desktops/*/cgroups"))
    groups = [Path(line) for record in records for line in record.read_text().splitlines()]
    for process in (jobs.part("keeper"), jobs.part("worker", "desk1"), jobs.supervisor(job)):
        process.kill()
    site.run("lull", "down")
    wait_until(lambda: not any(map(is_alive, family)))
    assert [group for group in groups if group.exists()] == []
