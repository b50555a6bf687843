"""Many short jobs in a real pool, where most are queued ahead."""

from collections import Counter

import pytest

from lull_events.model import facts
from tests.system.gated import Jobs
from tests.waiting import wait_until

pytestmark = pytest.mark.cgroups

DESKTOPS = {"desk": "NUM_CPUS = 2"}
SCRIPT = """#!/bin/sh
echo "$LULL_JOB" >> "${LULL_JOB%.*}.ran"
echo "this is $LULL_JOB"
"""


@pytest.fixture
def jobs(shared, monkeypatch):
    return Jobs(shared, monkeypatch)


def submit_until_queued_ahead(jobs, count):
    """On a busy machine no job is short, so this may take several clusters."""

    def attempt():
        script = jobs.site.write("short.sh", SCRIPT)
        cluster = jobs.submit(count, executable=script)[0].partition(".")[0]
        while len(jobs.lines(f"{cluster}.ran")) < count:
            queued = jobs.facts(facts.JobsQueuedAhead)
            if any(str(fact.cluster) == cluster for fact in queued):
                return cluster
        return None

    return wait_until(attempt)


def test_each_runs_once_and_is_logged_and_billed_once(jobs):
    cluster = submit_until_queued_ahead(jobs, 200)
    jobs.site.wait_for_empty_queue()
    names = [f"{cluster}.{proc}" for proc in range(200)]
    assert Counter(jobs.lines(f"{cluster}.ran")) == Counter(names)
    assert [jobs.lines(f"{job}.out") for job in names] == [[f"this is {job}"] for job in names]
    jobs.site.run("condor_wait", "log", cluster)
    told = {tuple(one for one in jobs.log_events(job) if one != "006") for job in names}
    assert told == {("000", "001", "005")}
    billed = [row["job"] for row in jobs.site.json("acct", "--jobs") if row["job"] in names]
    assert Counter(billed) == Counter(names)


def test_once_a_hold_is_answered_no_job_starts_that_the_log_does_not_have(jobs):
    cluster = submit_until_queued_ahead(jobs, 5000)
    jobs.site.run("condor_hold", cluster)
    matched = {fact.job for fact in jobs.facts(facts.JobMatched)}
    wait_until(lambda: not jobs.site.run("condor_q", "-run", "-af", "ProcId").stdout)
    assert set(jobs.lines(f"{cluster}.ran")) <= matched
    assert {fact.job for fact in jobs.facts(facts.JobMatched)} == matched
