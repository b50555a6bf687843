"""The accounts of a real pool in Chromium, beside their CSV and `lull acct`."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from lull_events.model import requests
from lull_events.model.measures import Energy, Usage
from lull_events.model.requests import Exited, Stopped
from lull_formats.classad import quote
from tests.browser import assert_accessible, assert_fits_a_phone, column
from tests.services.in_memory_pool import jobs, machine
from tests.system.crowd import Crowd
from tests.waiting import wait_until

DESKTOPS = {"desk1": "START = False"}
GROUPS = "GROUP_NAMES = physics, mar1\nGROUP_MEMBERS_physics = *\nGROUP_MEMBERS_mar1 = *"
GROUPS += "\nGROUP_ACCEPT_SURPLUS = True"
FORMULA = '=sum(1,2)&"<b>"'
# A heading of the page, with that of `lull acct` and the column of the CSV.
SAME = {
    "Core hours": ("CORE_H", "core_hours"),
    "Jobs": ("JOBS", "jobs"),
    "Failed, or removed after running": ("FAILED", "failed"),
    "Efficiency": ("EFFICIENCY", "efficiency"),
    "Mean wait in minutes": ("MEAN_WAIT_MIN", "mean_wait_min"),
    "Hours lost": ("LOST_H", "lost_hours"),
    "Watt-hours": ("ENERGY_WH", "energy_wh"),
    "CPUs": ("CPUS", "cpus"),
    "Exit status": ("EXIT", "exit_status"),
}


@pytest.fixture(scope="module")
def crowd(_running_site):
    """Of ada's jobs two have failed, and three were removed: one ran, and two never did."""
    _running_site.up(GROUPS, **DESKTOPS)
    with Crowd(_running_site) as joined:
        joined.join({name: machine(Cpus="16", Memory="65536") for name in ("lab1", "lab2")})
        ada, bob = joined.ada, joined.bob = joined.user("ada"), joined.user("bob")

        def run(user, place, group, *ends, **attributes):
            """Each end is that of an attempt: its outcome, or None for a removal, and seconds."""
            wants = {"Requirements": f'Machine == "{place}"', "AcctGroup": quote(group)}
            number = user.demand(requests.Submit(jobs(**wants, **attributes)))[0].cluster
            job = f"{number}.0"
            for attempt, (outcome, seconds) in enumerate(ends, 1):
                wait_until(lambda n=attempt: user.view().state.job(number, 0).attempts == n)
                joined.send([(place, requests.Started(job, attempt))])
                wait_until(lambda n=attempt: user.view().state.job(number, 0).starts == n)
                if outcome is None:
                    user.demand(requests.Remove([job]))
                ms = seconds * 1000
                usage = Usage(ms, ms * 5 // 8, energy=Energy(ms * 47, wall_ms=ms))
                joined.send([(place, requests.Ended(job, attempt, outcome or Stopped("x"), usage))])
            wait_until(lambda: number not in user.view().state.clusters)

        run(ada, "lab1", "physics", (Exited(1), 5_000_018), RequestCpus="3")
        run(ada, "lab2", "physics", (Exited(None, 11), 18), JobBatchName=quote(FORMULA))
        run(ada, "lab1", "physics", (None, 777))
        never = ada.demand(requests.Submit(jobs(2, Requirements="false")))[0].cluster
        ada.demand(requests.Remove([str(never)]))
        run(bob, "lab2", "physics", (Stopped("the owner stayed"), 1234), (Exited(0), 4321))
        run(bob, "lab1", "mar1", (Exited(0), 41))
        yield joined


@pytest.fixture
def page(crowd, page, link):
    page.goto(link)
    return page


def downloaded(page, text="Download CSV"):
    with page.expect_download() as download:
        page.get_by_role("link", name=text).click()
    return Path(download.value.path()).read_text()


def assert_all_agree(site, page, by, *options):
    """Every figure of the page's table is that of `lull acct`, and is in the CSV."""
    is_jobs = by == "job"
    spreadsheet = downloaded(page)
    whole = ["--jobs"] if is_jobs else ["--by", f"month,{by}"]
    assert spreadsheet == site.run("lull", "acct", *whole, *options, "--csv").stdout
    lines = list(csv.DictReader(spreadsheet.splitlines()))
    table = site.run("lull", "acct", *(whole if is_jobs else ["--by", by]), *options).stdout
    heading, *printed = (re.split(r"  +", line) for line in table.splitlines())
    printed = [dict(zip(heading, row, strict=True)) for row in printed if row[0] != "TOTAL"]
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    heading, *shown = page.locator("#totals tr, #attempts tr").evaluate_all(cells)
    shown.reverse()  # a job's attempts, into the order in which they ran
    shown.sort(key=lambda row: row[0])
    assert {title.lower() for title in heading if title not in SAME} <= {"bar", "from", *lines[0]}
    for row, of_command, line in zip(shown, printed, lines, strict=True):
        assert row[0] == of_command[by.upper()] == line[by].removeprefix("'")
        for title, text in zip(heading, row, strict=True):
            if title in SAME:
                figure, (key, name) = text.replace(",", "").replace("\N{EN DASH}", "-"), SAME[title]
                form = ".0%" if "%" in figure else f".{len(figure.partition('.')[2])}f"
                assert figure == of_command[key], title
                assert figure == (format(float(line[name]), form) if line[name] else "-"), title
    return lines


def test_a_group_leads_to_its_users_machines_and_jobs_and_all_figures_agree(shared, page):
    page.goto("/accounting")
    page.get_by_role("link", name="By group").click()
    expect(column(page, 3).first).to_have_text("4,168.1028")
    groups = assert_all_agree(shared, page, "group")
    assert [line["group"] for line in groups] == ["'mar1", "physics"]
    assert_accessible(page)
    page.get_by_role("link", name="physics").click()
    assert len(assert_all_agree(shared, page, "user", "--group", "physics")) == 2
    expect(column(page, 3).first).to_have_text("4,166.90")
    page.get_by_role("link", name="By job").click()
    attempts = assert_all_agree(shared, page, "job", "--group", "physics")
    assert len(attempts) == 5 and attempts[1]["name"] == f"'{FORMULA}"
    assert_accessible(page)
    page.go_back()
    page.get_by_role("link", name="ada", exact=True).click()
    chosen = ("--group", "physics", "--user", "ada")
    assert len(assert_all_agree(shared, page, "machine", *chosen)) == 2
    page.get_by_role("link", name="lab2").click()
    assert_all_agree(shared, page, "job", *chosen, "--machine", "lab2")
    expect(page.locator("#attempts td").nth(1)).to_have_text(FORMULA)
    assert_fits_a_phone(page, "/accounting?by=group", page.url)
    page.get_by_role("link", name="Remove the filter Machine").click()
    expect(page.locator("#totals .name")).to_have_text(["lab1", "lab2"])
    page.goto("/accounting?user=nobody")
    expect(page.locator(".empty")).to_contain_text("Nothing is billed for this filter")
    assert_accessible(page)


def test_the_label_says_which_removed_jobs_count(page):
    page.goto("/accounting?user=ada")
    expect(page.locator(".figures div").nth(1)).to_have_text(
        re.compile(r"Jobs that ran\s*3\s*3 failed, or were removed after running")
    )
    expect(page.locator("main")).to_contain_text("removed before it ran, is not counted")


def test_the_released_csv_keeps_its_columns_in_their_places(page):
    released = "month,user,jobs,wall_s,cpu_s,wall_x_cpus_s,lost_s,wall_x_gpus_s,failed,mean_wait_s"
    assert page.request.get("/accounting.csv").text().startswith(f"{released},efficiency,moves,")


def test_the_csv_of_jobs_tells_only_their_user_when_they_were_evicted(crowd, page):
    for user, is_told in ((crowd.bob, True), (crowd.ada, False)):
        text = page.request.get(f"/accounting.csv?by=job&token={user.token.for_web}").text()
        [evicted] = (row for row in csv.DictReader(text.splitlines()) if row["lost_s"] == "1234")
        assert (bool(evicted["started"]), bool(evicted["wait_s"])) == (is_told, is_told)
