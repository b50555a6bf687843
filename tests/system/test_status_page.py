"""The status page of a real pool, in Chromium."""

import contextlib
import csv
import hashlib
import os
import re
from pathlib import Path

import psutil
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from lull_events.model import requests
from lull_formats.classad import quote
from tests.browser import assert_fits_a_phone, column
from tests.screenshot import simulated_pool
from tests.services.in_memory_pool import jobs, machine
from tests.system.crowd import Crowd
from tests.waiting import wait_until

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'{{7*7}}" + "W" * 40
DESKTOPS = {"desk1": f"NUM_CPUS = 2\nMotto = {quote(HOSTILE)}\nSTARTD_ATTRS = Motto"}


def test_signing_in_and_out(shared, page, link):
    assert page.goto("/jobs").status == 401
    expect(page.locator("main")).to_contain_text("lull web")
    assert page.goto(link[:-2]).status == 401
    page.goto(link)
    expect(page).to_have_url("/")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert shared.session().token.secret not in link + cookie["value"]
    page.get_by_role("link", name="Machines").click()
    expect(column(page, 1)).to_have_text(["desk1"])
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in to see this pool")


def test_signing_out_voids_the_cookie_and_the_links_and_clears_every_tab(shared, page, link):
    later, elsewhere = (shared.json("web")["url"] for _ in range(2))
    page.goto(link)
    page.goto(later)
    [cookie] = page.context.cookies()
    bought = page.request.get("/api/links").json()["ticket"]
    tabs = {path: page.context.new_page() for path in ("/machines", "/pinning", "/jobs/999.0")}
    for path, tab in tabs.items():
        tab.add_init_script("Object.defineProperty(document, 'hidden', {get: () => true})")
        tab.goto(path)
        expect(tab.locator("footer")).to_contain_text("Signed in as")
    with page.context.browser.new_context() as other_browser:
        same_link = other_browser.new_page()
        same_link.goto(link)
        expect(same_link.locator("main")).to_contain_text("desk1")
        page.get_by_role("button", name="Sign out").click()
        for tab in (page, *tabs.values(), same_link):
            expect(tab.locator("h1")).to_have_text("Sign in to see this pool")
            assert "desk1" not in tab.content()
    assert page.go_back().status == 401

    def statuses():
        links = (link, later, later.replace(later[-8:], later[-8:].upper()), f"/?ticket={bought}")
        old = page.request.get("/", headers={"Cookie": f"{cookie['name']}={cookie['value']}"})
        return {old.status, *(page.request.get(one).status for one in links)}

    assert statuses() == {401}
    (web := psutil.Process(shared.pid("web"))).kill()
    web.wait(60)

    def is_back():
        with contextlib.suppress(PlaywrightError):
            return page.request.get(elsewhere.replace("/?", "/api/signed-in?")).ok

    wait_until(is_back)
    assert statuses() == {401}


def test_a_link_and_a_cookie_of_the_first_release_work_until_their_user_signs_out(shared, page):
    key, token = (shared.home / "local/server/tickets.key").read_bytes(), shared.session().token

    def old_ticket():
        nonce, secret = os.urandom(16), token.secret.encode()
        pad = hashlib.shake_256(key + nonce).digest(len(secret))
        masked = bytes(a ^ b for a, b in zip(secret, pad, strict=True))
        return f"/?ticket={token.principal}:{(nonce + masked).hex()}"

    link = old_ticket()
    assert page.goto(old_ticket()).ok and page.request.get(f"/api/links{link[1:]}").ok
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in to see this pool")
    assert page.goto(link).status == 401
    assert page.goto(shared.json("web")["url"]).ok


def test_it_follows_the_pool_without_disturbing_its_reader(shared, pool, page, link):
    cluster = pool.submit({"executable": "/bin/true", "hold": True}, count=40)
    page.goto(link)
    page.goto("/jobs")
    page.get_by_role("searchbox").fill("half-typ")
    page.evaluate("window.isTheSamePage = true; scrollTo(0, 300)")
    pool.submit({"executable": "/bin/false", "hold": True})
    expect(column(page, 2).last).to_have_text("false")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half-typ")
    assert page.evaluate("[window.isTheSamePage, scrollY]") == [True, 300]

    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_contain_text("Connection lost")
    last = page.get_by_role("link", name=f"{cluster.id}.39")
    last.focus()
    pool.remove(f"{cluster.id}.0")
    psutil.Process(shared.pid("web")).kill()  # the cookie outlives it
    page.context.set_offline(False)
    expect(column(page, 1)).to_have_count(40)
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(last).to_be_focused()


def test_a_hidden_tab_asks_nothing(page, link):
    page.clock.install()
    page.add_init_script("Object.defineProperty(document, 'hidden', {get: () => !window.seen})")
    page.goto(link)
    page.evaluate("window.asked = 0; window.fetch = () => new Promise(() => window.asked++); null")
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == 0
    page.evaluate("window.seen = true; document.dispatchEvent(new Event('visibilitychange'))")
    assert page.evaluate("asked") == 1


def test_open_pages_share_one_reading_but_each_shows_its_token(shared, page, link):
    crowd, refresh = Crowd(shared), {"Lull-Refresh": "1"}
    page.goto(link)
    before = crowd.redis_calls("hgetall")
    assert all(page.request.get("/jobs", headers=refresh).ok for _ in range(30))
    assert crowd.redis_calls("hgetall") - before < 30  # a single reading takes five
    assert page.request.get("/jobs?token=viewer:web:wrong", headers=refresh).status == 401


def test_a_job_from_its_wait_to_its_bill(shared, pool, page, link):
    wanting = {"executable": "/bin/false", "requirements": "Memory > 99999999"}
    job = f"{pool.submit(wanting | {'environment': 'PASSWORD=hunter2'}).id}.0"
    page.goto(link)
    page.goto(f"/jobs?id={job}")
    expect(page.locator("#why")).to_contain_text("Memory > 99999999")
    assert "hunter2" not in page.content()
    shared.run("condor_qedit", job, "Requirements", "true")
    story = ["Submitted", "Edited", "Matched with desk1", "Started", "Failed"]
    expect(page.locator(".timeline strong")).to_have_text(story)
    expect(page.locator("h1")).to_contain_text("Failed")
    page.goto("/jobs?state=finished")
    expect(column(page, 1).first).to_have_text(job)

    page.get_by_role("link", name="Accounting").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    expected = shared.run("lull", "acct", "--by", "month,user", "--csv").stdout
    assert Path(download.value.path()).read_text() == expected
    [row] = csv.DictReader(expected.splitlines())
    expect(page.locator("#totals td").nth(3)).to_have_text(row["jobs"])


def test_users_text_stays_text_and_fits_a_phone(pool, page, link):
    named = {"executable": "/bin/true", "hold": True, "+JobBatchName": quote(HOSTILE)}
    job = f"/jobs/{pool.submit(named).id}.0"
    page.goto(link)
    page.goto("/jobs")
    pool.submit(named)  # this one comes by a refresh
    expect(column(page, 2)).to_have_text([HOSTILE] * 2)
    page.get_by_role("searchbox").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#filter-q")).to_contain_text(HOSTILE[:60])
    expect(column(page, 2)).to_have_text([HOSTILE] * 2)
    expect(page.get_by_role("searchbox")).to_have_value(HOSTILE)
    for path, text in ((job, HOSTILE), ("/machines/desk1", quote(HOSTILE))):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(text)
    assert page.goto("/machines/<img src=x>").status == 404
    expect(page.locator("main")).to_contain_text("<img src=x>")
    assert_fits_a_phone(page, "/", "/jobs", job, "/machines", "/machines/desk1", "/accounting")
    page.goto(f"/jobs?id={pool.submit(named | {'+JobBatchName': quote('x' * 200)}).id}")
    assert column(page, 2).locator("span").bounding_box()["height"] < 50  # two lines


def test_a_wrong_address_gets_a_page_that_says_so(page, link):
    page.goto(link)
    for path, status, text in (
        ("/nowhere", 404, "no page"),
        ("/jobs/777.0", 404, "no job 777.0"),
        ("/jobs/x", 404, "12.0"),
        ("/jobs?page=-1", 400, "whole number"),
        ("/jobs?state=lost", 400, "one of these: all, queue, running"),
        ("/machines/desk2", 404, "desk1"),
        ("/accounting?month=2024-13", 400, "2024-03"),
    ):
        assert page.goto(path).status == status
        expect(page.locator(".problem")).to_contain_text(text)


def test_only_its_user_and_administrators_see_a_jobs_pauses(shared, page, link):
    with Crowd(shared) as crowd:
        ada, bob = crowd.user("ada"), crowd.user("bob")
        crowd.join({"office": machine(Start='Owner == "ada"')})
        submit = requests.Submit(jobs(Requirements='Machine == "office"'))
        job = f"{ada.demand(submit)[0].cluster}.0"
        wait_until(lambda: job in ada.view().state.jobs)
        reports = requests.Started(job, 1), requests.Paused(job, 1, 1), requests.Resumed(job, 1, 1)
        ended = requests.Ended(job, 1, requests.Exited(0))
        crowd.send(("office", report) for report in (*reports, ended, requests.Leaving()))
        wait_until(lambda: job not in ada.view().state.jobs)
    viewer = shared.json("info")["web_url"]
    for address, pauses in (
        (link, 1),
        (f"/?token={ada.token.for_web}", 1),
        (f"/?token={bob.token.for_web}", 0),
        (viewer, 0),
    ):
        page.goto(address)
        page.goto(f"/jobs/{job}")
        titles = page.locator(".timeline strong").all_inner_texts()
        assert titles[2:] == ["Started", *["Frozen", "Resumed"] * pauses, "Completed"]


def test_the_public_view_has_figures_and_no_names(shared, pool, page):
    assert page.goto("/public").status == 404
    assert shared.json("web")["public_url"] is None
    shared.up("PUBLIC_UTILISATION = True", **DESKTOPS)
    pool.submit({"executable": "/bin/sleep", "arguments": "600"})
    page.goto("/")
    page.get_by_role("link", name="utilisation").click()
    expect(page).to_have_url(shared.json("web")["public_url"])
    expect(page.locator(".figures div").first).to_have_text(re.compile(r"work\s*1\s*of 2 online"))
    expect(page.get_by_role("img", name="of the CPUs ran jobs")).to_have_count(2)
    user = shared.session().token.principal.name
    assert not re.search(rf"\b(desk1|sleep|{re.escape(user)})\b", page.inner_text("body"))
    for path in ("/", "/jobs", "/machines/desk1", "/accounting.csv", "/api/links", "/metrics"):
        assert page.request.get(path).status == 401
    assert_fits_a_phone(page, "/public")


def test_a_week_is_drawn_and_a_lost_scheduler_is_told(browser):
    with simulated_pool(desktops=3) as (server, link), browser.new_context() as context:
        (page := context.new_page()).goto(link)
        expect(page.locator(".desks a")).to_have_count(3)
        expect(page.get_by_role("img", name=re.compile(r"7 days: [1-9]\d%"))).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        server.store.close()
        expect(page.get_by_role("alert")).to_contain_text("The scheduler is not running")


def test_a_thousand_machines_and_a_hundred_thousand_jobs(site, browser):
    site.up(desk1="START = False")
    link = site.json("web")["url"]
    with Crowd(site) as crowd, browser.new_context(base_url=link.partition("?")[0]) as context:
        crowd.join({f"pc{number:03}": machine() for number in range(999)})
        crowd.user("ada").demand(requests.Submit(jobs(100_000)))
        crowd.user("bob").demand(requests.Submit(jobs(70, Requirements="Memory > 99999999")))
        page = context.new_page()
        wait_until(lambda: page.goto(link).ok)
        expect(page.locator(".map .working")).to_have_count(999)
        expect(page.locator(".map a")).to_have_count(1000)
        figures = page.locator("#users tbody tr").first.locator(".number")
        expect(figures).to_have_text(["999", "0", "99,001", "0"])
        page.get_by_title("pc998: Working").click()
        expect(column(page, 4)).to_have_text(["ada"])

        page.goto("/jobs?state=idle&page=1981")
        expect(column(page, 1)).to_have_text(["1.99999", *(f"2.{proc}" for proc in range(49))])
        page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text("99,051\N{EN DASH}99,071 of 99,071")
        page.goto("/jobs?user=bob&page=999")
        expect(column(page, 1)).to_have_text([f"2.{proc}" for proc in range(50, 70)])
        page.goto("/machines?name=PC99&state=working")
        expect(column(page, 1)).to_have_count(9)
        assert_fits_a_phone(page, "/", "/jobs?page=2000", "/machines")
