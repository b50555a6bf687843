"""A job's page and a machine's say what `lull why` says, and their advice works."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from lull_events.model import requests
from lull_events.model.measures import Usage
from tests.browser import assert_accessible, assert_fits_a_phone
from tests.services.in_memory_pool import jobs, machine
from tests.system.crowd import Crowd
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nPREEMPT = TARGET.Unwanted =?= true && JobRunTime > 1"}


def figure(page, name):
    return page.locator("#usage > div").filter(has_text=name)


def follow_the_advice(site, page):
    commands = page.locator("#why code").all_inner_texts()
    for command in commands:
        site.run(*shlex.split(command))
    return [command.split()[1] for command in commands]


def test_a_crash_has_its_name_its_files_and_its_memory(shared, pool, page, link):
    script = shared.write("crash.sh", "#!/bin/sh\necho about to crash >&2\nkill -SEGV $$\n")
    (shared.folder / "crash.sh").chmod(0o755)
    described = {"executable": str(script), "error": "crash.err", "request_memory": "300"}
    [job] = pool.submit(described).wait(timeout=60)
    page.goto(link)
    page.goto(f"/jobs/{job.id}")
    said = f"Job {job.id} has failed on desk1, with signal 11 (SIGSEGV)."
    expect(page.locator("#why h2")).to_have_text(said)
    assert shared.run("lull", "why", job.id).stdout.startswith(said)
    expect(figure(page, "Peak memory")).to_contain_text(re.compile(r"\d+% of 3\d\d MB requested"))
    expect(page.locator(".facts")).to_contain_text(f"Folder{shared.folder}")
    expect(page.locator(".facts")).to_contain_text("crash.err")
    [command] = page.locator("#why code").all_inner_texts()
    assert "about to crash" in shared.run(*shlex.split(command)).stderr
    assert_accessible(page)
    assert_fits_a_phone(page, f"/jobs/{job.id}")


def test_a_job_held_by_hand_is_only_released(shared, pool, page, link):
    cluster = pool.submit({"executable": "/bin/true", "hold": True})
    page.goto(link)
    page.goto(f"/jobs/{cluster.id}.0")
    assert_accessible(page)
    assert follow_the_advice(shared, page) == ["release"]
    assert cluster.wait(timeout=60)[0].succeeded


@pytest.mark.parametrize(
    ("outcome", "request_name"),
    [
        (requests.OverMemory("it took too much"), "RequestMemory"),
        (requests.OverDisk("it wrote too much"), "RequestDisk"),
    ],
)
def test_a_job_held_at_a_limit_gets_more(shared, pool, page, link, outcome, request_name):
    with Crowd(shared) as crowd:
        crowd.join({"office": machine()})
        wanted = jobs(Requirements='Machine == "office"', RequestMemory="256", RequestDisk="2048")
        job = f"{shared.session().demand(requests.Submit(wanted))[0].cluster}.0"
        before = wait_until(lambda: [j for j in pool.queue(job) if j.machine])[0][request_name]
        ended = requests.Ended(job, 1, outcome)
        crowd.send(("office", one) for one in (requests.Started(job, 1), ended, requests.Leaving()))
        page.goto(link)
        page.goto(f"/jobs/{job}")
        expect(page.locator("#why")).to_contain_text(outcome.reason)
    assert follow_the_advice(shared, page) == ["edit", "release"]
    [after] = pool.queue(job)
    assert (after.status, after[request_name]) == ("idle", 2 * before)


def test_a_job_that_ran_out_of_time_gets_more(shared, pool, page, link):
    slow = {"executable": "/bin/sleep", "arguments": "600", "allowed_execute_duration": "1"}
    job = f"{pool.submit(slow).id}.0"
    page.goto(link)
    page.goto(f"/jobs/{job}")
    expect(page.locator("h1")).to_contain_text("Held")
    assert follow_the_advice(shared, page) == ["edit", "release"]
    assert pool.queue(job)[0]["AllowedExecuteDuration"] == 2


def test_each_attempt_shows_its_time_and_a_freeze_its_reason(shared, page, link):
    with Crowd(shared) as crowd:
        ada, bob = crowd.user("ada"), crowd.user("bob")
        crowd.join({"office": machine(Start='Owner == "ada"')})
        submit = requests.Submit(jobs(Requirements='Machine == "office"'))
        job = f"{ada.demand(submit)[0].cluster}.0"
        wait_until(lambda: job in ada.view().state.jobs)
        crowd.send([("office", requests.Started(job, 1))])
        page.goto(f"/jobs/{job}?token={ada.token.for_web}")
        expect(figure(page, "Run time")).to_contain_text(re.compile(r"[2-9]\.\d s\s*so far"))
        evicted = requests.Ended(job, 1, requests.Stopped("PREEMPT"), Usage(wall_ms=3_600_000))
        crowd.send([("office", evicted)])
        wait_until(lambda: ada.view().state.jobs[job].attempts == 2)
        paused = requests.Paused(job, 2, 1, reason="battery")
        crowd.send(("office", report) for report in (requests.Started(job, 2), paused))
        expect(figure(page, "Run time")).to_contain_text(re.compile(r"s in this attempt"))
        expect(page.locator(".facts")).not_to_contain_text("1 h")

        told, plain = "is frozen on office: the machine is on battery.", "is frozen on office."
        for reader, summary in ((shared.session(), told), (ada, told), (bob, plain)):
            assert reader.demand(requests.Why(job))[0].report.summary == summary
            for path in (f"/jobs/{job}", "/machines/office"):
                page.goto(f"{path}?token={reader.token.for_web}")
                expect(page.locator("#why")).to_contain_text(f"Job {job} {summary}")
                assert ("on battery" in page.inner_text("main")) == (summary == told)
        assert_accessible(page)
        crowd.send([("office", requests.Ended(job, 2, requests.Exited(0)))])
        crowd.send([("office", requests.Leaving())])


def test_a_desktop_says_that_it_drains_or_evicts(shared, pool, page, link):
    stubborn = {"shell": "trap '' TERM; while [ ! -e done ]; do sleep 0.2; done"}
    job = f"{pool.submit(stubborn | {'job_max_vacate_time': '300'}).id}.0"
    page.goto(link)
    page.goto("/machines/desk1")
    expect(page.locator("h1")).to_contain_text("Working")
    shared.run("lull", "drain", "desk1", "--within", "1h", "--reason", "a new disk")
    expect(page.locator("h1")).to_contain_text("Draining")
    expect(page.locator("#drain")).to_contain_text("a new disk")
    assert_accessible(page)
    shared.run("lull", "drain", "desk1", "--cancel")
    shared.run("lull", "rm", job)
    shared.write("done", "")
    wait_until(lambda: not pool.queue(job))

    (shared.folder / "done").unlink()
    job = f"{pool.submit(stubborn | {'job_max_vacate_time': '300', '+Unwanted': 'true'}).id}.0"
    expect(page.locator("h1")).to_contain_text("Giving way")
    said = f"Job {job} is being stopped on desk1: PREEMPT expression evaluated to True"
    expect(page.locator("#why")).to_contain_text(said)
    assert shared.run("lull", "why", job).stdout.startswith(said)
    shared.write("done", "")
