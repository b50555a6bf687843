"""The search, the lists of jobs and a cluster's page, of a real pool in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from lull_events.model import keys, requests
from lull_events.model.measures import Usage
from lull_events.model.requests import Exited, OverMemory
from lull_formats.classad import quote
from tests.browser import PHONE, assert_accessible, assert_fits_a_phone, column, tab
from tests.screenshot import simulated_pool
from tests.services.in_memory_pool import jobs, machine
from tests.system.crowd import Crowd
from tests.waiting import wait_until

DESKTOPS = {"desk1": "START = False"}
FINE, HOSTILE = Exited(0), "<img src=x onerror=alert(1)>%_'\"" + "W" * 60
NOWHERE = {"Requirements": "Memory > 99999999"}


def over(peak_mb):
    return OverMemory(f"The job needed more than 128 MB, and was stopped at {peak_mb} MB.")


def play(crowd, user, outcomes, machines=("lab1",), **attributes):
    """Submits a job for each outcome, to those machines in turn, and ends it so."""
    places = [machines[proc % len(machines)] for proc in range(len(outcomes))]
    wants = {"Requirements": [f"Machine == {quote(name)}" for name in places]}
    table = jobs(len(outcomes), wants, RequestMemory="128", **attributes)
    number = user.demand(requests.Submit(table))[0].cluster
    names = [f"{number}.{proc}" for proc in range(len(outcomes))]

    def running():
        return sum(job.attempt is not None for job in user.view().state.records_of(number))

    wait_until(lambda: running() == len(names))
    for proc, (job, place, outcome) in enumerate(zip(names, places, outcomes, strict=True)):
        usage = Usage(60_000, 50_000, peak_memory_kb=1024 * (20 + proc))
        reports = requests.Started(job, 1), requests.Ended(job, 1, outcome, usage)
        crowd.send((place, report) for report in reports)
        if len(machines) > 1:  # or the order of their ends would be the scheduler's choice
            wait_until(lambda ended=proc + 1: running() == len(names) - ended)
    wait_until(lambda: not running())
    return number


@pytest.fixture(scope="module")
def crowd(_running_site):
    """Has ended cluster 1 (ada's Fold) and cluster 2 (Bob's 50 of render)."""
    with Crowd(_running_site) as joined:
        joined.join({name: machine(Cpus="64", Memory="65536") for name in ("lab1", "Lab10")})
        joined.ada, joined.bob = joined.user("ada"), joined.user("Bob")
        failures = [Exited(1), Exited(None, 11), Exited(1), Exited(2), Exited(1)]
        play(joined, joined.ada, [FINE] * 4 + failures, ("lab1", "Lab10"), JobBatchName='"Fold Ü"')
        play(joined, joined.bob, [FINE] * 50, ("Lab10",), Cmd='"/opt/render"')
        yield joined


@pytest.fixture
def page(crowd, page, link):
    page.goto(link)
    return page


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def tabs(page):
    found = page.locator(".tabs a").all_inner_texts()
    return dict(re.fullmatch(r"(\D+) (\d.*)", text).groups() for text in found)


def test_an_ended_cluster_has_its_outcomes_causes_and_spreads(page):
    page.goto("/jobs?id=1")
    page.get_by_role("link", name="Summary of cluster 1").click()
    expect(page.locator("#progress h2")).to_have_text("9 of 9 jobs finished")
    expect(page.locator(".outcomes a")).to_have_text(["Completed 4", "Failed 5"])
    expect(page.locator(".causes .size")).to_have_text(["3 jobs", "1 job", "1 job"])
    causes = page.locator(".causes strong").all_inner_texts()
    assert causes[0] == "exit code 1" and {*causes[1:]} == {"exit code 2", "signal 11 (SIGSEGV)"}
    expect(page.locator(".causes li").first).to_contain_text("All were on lab1")
    expect(page.locator("#spread-memory dd")).to_have_text(["20 MB", "24 MB", "28 MB", "28 MB"])
    expect(page.locator("#spread-memory a").last).to_have_attribute("href", "/jobs/1.8")
    expect(page.locator("#spread-time")).to_contain_text("9 jobs that ran")
    assert_accessible(page)
    page.get_by_role("link", name="3 jobs").click()
    expect(column(page, 1)).to_have_text(["1.8", "1.6", "1.4"])
    expect(page.locator(".trouble")).to_have_text(["exit code 1"] * 3)
    assert_accessible(page)
    assert_fits_a_phone(page, "/clusters/1", "/jobs?id=1", "/jobs?q=lab&state=failed")
    assert [page.goto(f"/clusters/{one}").status for one in ("999", "1.x", "9" * 30)] == [404] * 3


def test_holds_that_differ_in_place_or_amount_are_one_cause(crowd, page):
    missing = requests.Unstartable("No such file: in.txt", 13, 2)
    outcomes = [over(130), over(1400), missing, over(131), FINE]
    number = play(crowd, crowd.ada, outcomes, ("lab1", "Lab10"), JobBatchName=quote(HOSTILE))
    page.goto(f"/clusters/{number}")
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    expect(page.locator(".causes .size").first).to_have_text("3 jobs")
    expect(page.locator(".causes li").first).to_contain_text("request_memory=256MB")
    assert_accessible(page)
    assert_fits_a_phone(page, f"/jobs?id={number}", f"/clusters/{number}")
    page.get_by_role("link", name="3 jobs").click()
    expect(column(page, 1)).to_have_text([f"{number}.{proc}" for proc in (0, 1, 3)])
    expect(page.locator(".trouble").first).to_have_text(over(130).reason)


def test_one_box_finds_ids_names_users_and_machines_in_queue_and_history(crowd, page):
    named = jobs(2, patterns={"JobBatchName": ['"refold-', '-2024"']}, **NOWHERE)
    waiting = crowd.bob.demand(requests.Submit(named))[0].cluster
    for text, count in (
        *(("FOLD", 11), ('"fold ü"', 9), ("refold-1", 1), ("2024", 2), ("bob render", 50)),
        *(("fold ADA", 9), ("fold lab1", 5), ("fold LAB10", 4), ("fold lab", 9), ("1 2", 59)),
        *(("2 SLOT1@lab10", 1), ("2 slot1@lab1", 0), (f"{waiting}", 2), ("f_ld", 0), ("f%d", 0)),
    ):
        find(page, text)
        assert tabs(page)["All"] == str(count), text
        expect(page.locator("tbody tr")).to_have_count(min(count, 50))
        expect(page.get_by_role("searchbox")).to_have_value(text)
    assert_accessible(page)
    find(page, "fold")
    assert column(page, 1).all_inner_texts()[:3] == [f"{waiting}.0", f"{waiting}.1", "1.8"]
    page.get_by_role("link", name="Failed 5").click()
    expect(column(page, 1)).to_have_text([f"1.{proc}" for proc in range(8, 3, -1)])
    for job in ("1.5", f"{waiting}.1"):
        find(page, f" {job} ")
        expect(page).to_have_url(f"/jobs/{job}")
    find(page, "3.1100")
    expect(page.locator(".empty")).to_contain_text("No such jobs")
    find(page, "slot1@DESK1")
    page.locator("#found").get_by_role("link", name="desk1").click()
    expect(page).to_have_url("/machines/desk1")
    assert page.goto("/jobs?q=" + "a+" * 11).status == 400


def test_exactly_fifty_jobs_have_no_further_page(shared, page):
    page.goto("/jobs?state=finished&id=2")
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(page.locator(".pager")).to_have_count(0)
    ends = [
        page.request.get(f"/api/history?cluster=2&limit={n}").json()["before"] for n in (49, 50)
    ]
    assert ends[0] and ends[1] is None


def test_pages_jump_and_run_from_the_queue_into_the_history(crowd, page):
    cy = crowd.user("cy")
    number = cy.demand(requests.Submit(jobs(220, **NOWHERE)))[0].cluster
    cy.demand(requests.Remove([f"{number}.{proc}" for proc in range(60, 220)]))
    page.goto("/jobs?user=cy")
    assert [tabs(page)[name] for name in ("All", "In the queue", "Finished")] == [
        "220",
        "60",
        "160",
    ]
    page.get_by_role("link", name="All 220").click()

    def shown(*procs):
        expect(column(page, 1)).to_have_text([f"{number}.{proc}" for proc in procs])

    page.get_by_role("link", name="Last").click()
    shown(*range(79, 59, -1))
    page.set_viewport_size(PHONE)
    page.get_by_label("Page", exact=True).fill("2")
    page.keyboard.press("Enter")
    shown(*range(50, 60), *range(219, 179, -1))
    assert_accessible(page)
    page.get_by_role("link", name="First").click()
    shown(*range(50))
    assert_fits_a_phone(page, "/jobs?user=cy&state=all&page=3")


def test_every_page_counts_as_condor_q_does(shared, crowd, page):
    throttled = jobs(20, JobMaterializeLimit="3", **NOWHERE)
    number = crowd.ada.demand(requests.Submit(throttled))[0].cluster
    kept = play(crowd, crowd.ada, [FINE, Exited(3)], LeaveJobInQueue="true")
    shared.write("flow.dag", "JOB Second {\nexecutable = /bin/true\nhold = true\nqueue\n}\n")
    shared.run("condor_submit_dag", "flow.dag")
    totals = "6 jobs; 2 completed, 0 removed, 3 idle, 0 running, 1 held"
    wait_until(lambda: totals in shared.run("condor_q", "-allusers", "-totals").stdout)

    page.goto("/")
    expect(page.locator(".figures dd:not(.note)")).to_have_text(["0", "0", "3", "3"])
    page.goto("/jobs")
    counts = [tabs(page)[name] for name in ("In the queue", "Running", "Waiting", "Held")]
    assert counts == ["6 + 1 workflow", "0 + 1 workflow", "3", "1"]
    expect(page.locator("#held-back")).to_contain_text("17 more jobs")
    for state, procs in (("finished", (0, 1)), ("failed", (1,)), ("queue", (0, 1))):
        page.goto(f"/jobs?id={kept}&state={state}")
        expect(column(page, 1)).to_have_text([f"{kept}.{proc}" for proc in procs])
    page.goto(f"/clusters/{kept}")
    expect(page.locator(".outcomes a")).to_have_text(["Completed 1", "Failed 1"])
    page.goto(f"/clusters/{number}")
    expect(page.locator(".outcomes a")).to_have_text(["Waiting 3"])
    expect(page.locator("#held-back")).to_contain_text("17 more jobs")
    assert_accessible(page)
    assert shared.json("top")["jobs"] == {"running": 0, "suspended": 0, "idle": 3, "held": 1}
    assert page.goto(f"/jobs/{number}.19").ok
    page.goto(f"/clusters/{kept + 1}")
    expect(page).to_have_url(f"/jobs/{kept + 1}.0")
    find(page, "flow.dag true second")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_odd_searches_find_nothing_and_fail_nothing(page):
    for query in ("q=%00", "q=%ff%22", "q=slot99999999999@", "user=%00", f"cause={'9' * 15}"):
        assert page.goto(f"/jobs?state=all&{query}").ok
        expect(page.locator(".empty")).to_contain_text("No such jobs")


def test_the_queue_is_listed_while_the_history_is_rebuilt(browser):
    with simulated_pool(desktops=3) as (server, link), tab(browser, link) as page:
        server.redis.raw.delete(keys.progress(keys.HISTORY_VIEW))
        assert page.goto(link.replace("/?", "/jobs?")).ok
        # Which of them have started depends on the hour at which the simulated week ends.
        assert column(page, 3).all_inner_texts().count("Waiting") >= 6
        expect(page.locator("#tab-finished")).to_have_text("Finished")
