"""The owner's page in Chromium, and everybody whom it must keep out."""

import contextlib
import http.client
import http.server
import json
import os
import subprocess
import sys
import threading
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from lull.admin.owner_page.routes import last_night
from tests.browser import PHONE, assert_accessible
from tests.programs import require
from tests.system.gated import Jobs
from tests.system.test_owner_controls import running
from tests.waiting import wait_until
from tests.workers.owner.hardware import NOBODY

ODD_USER = "<b>o'neil</b>"
HOUR_MS = 3_600_000
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(module_site):
    evening_s, morning_s = (int(one.timestamp()) for one in last_night(datetime.now()))
    steps = {
        evening_s - 900: {"early": 5 * HOUR_MS},
        evening_s: {"ada": HOUR_MS, ODD_USER: HOUR_MS // 2},
        morning_s - 900: {"ada": 2 * HOUR_MS},
        morning_s: {"late": HOUR_MS},
    }
    (folder := module_site.home / "local/desktops/desk1").mkdir(parents=True)
    (folder / "given.json").write_text(json.dumps({"total_ms": 1234 * HOUR_MS, "steps": steps}))
    hours = "OWNER_MIN_HOURS = 01:00-05:00\nALLOWED_HOURS = Mon-Sun"
    module_site.up(desk1=f"NUM_CPUS = 4\nMEMORY = 8192\n{hours}")
    module_site.environ["BROWSER"] = "true"
    return module_site


@contextlib.contextmanager
def serving(site, *command):
    with site.start(*command or ("lull", "owner", "app", "--page")) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def url(site):
    with serving(site) as (_, url):
        yield url


@pytest.fixture
def page(browser, url):
    with contextlib.closing(browser.new_context(viewport=PHONE)) as context:
        yield context.new_page()


def status_of(site):
    [status] = site.json("owner", "status")
    return status


def tab_to(page, locator):
    for _ in range(40):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard does not reach it")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_it_shows_who_ran_but_nothing_of_their_jobs(site, page, url, monkeypatch):
    page.goto(url)
    rows = page.locator("#night-1 tbody tr")
    assert [row.split() for row in rows.all_inner_texts()] == [["ada", "3.0"], [ODD_USER, "0.5"]]
    assert_accessible(page)
    assert page.locator(".figures dd:not(.note)").all_inner_texts()[::2] == ["3.5", "1,234.0"]
    running(Jobs(site, monkeypatch), arguments="private-word")
    expect(page.locator("h1")).to_contain_text("Working")
    assert fits(page)
    assert not any(word in page.content() for word in ("private-word", "gated", "line 1"))

    tab_to(page, page.get_by_role("button", name="Pause until I resume"))
    page.keyboard.press("Enter")
    expect(page.locator("#now-1")).to_contain_text("Paused until you resume")
    assert [job["frozen"] for job in status_of(site)["jobs"]] == [True]
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Working")
    site.empty_queue()


def test_limits_are_set_by_keyboard_and_a_refusal_loses_nothing(site, page, url):
    page.goto(url)
    expect(page.locator("form.limits")).to_contain_text("administrator allows only Mon-Sun")
    tab_to(page, page.get_by_label("Whenever the computer is free"))
    page.keyboard.press("ArrowDown")
    tab_to(page, page.get_by_label("Fri", exact=True))
    page.keyboard.press("Space")
    assert fits(page)
    for label, text in {"CPUs": "9", "Memory in GB": "1.5"}.items():
        tab_to(page, page.get_by_label(label))
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Not saved. This desktop lends at most 4 CPUs.")
    page.get_by_label("CPUs").fill("2")
    page.get_by_label("to", exact=True).fill("03:00")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("asks for the hours 01:00-05:00")
    page.get_by_label("to", exact=True).fill("07:30")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".saved")).to_be_visible()
    chosen = {"hours": "18:00-07:30, Fri, Sat, Sun", "cpus": 2, "memory_mb": 1536}
    assert status_of(site)["limits"]["in_force"] == chosen

    page.get_by_label("Whenever the computer is free").check()
    for label in ("CPUs", "Memory in GB"):
        page.get_by_label(label).fill("")
    page.get_by_role("button", name="Save").click()
    wait_until(lambda: not any(status_of(site)["limits"]["in_force"].values()))


def answer_to(url, method="GET", **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as link:
        link.request(method, parts.path, "desktop=local/desk1&pause=RESUME", headers)
        return link.getresponse().status


def test_requests_that_a_web_site_could_make_are_refused(url):
    own = f"http://{urlsplit(url).netloc}"
    assert (answer_to(url), answer_to(url, "POST", Origin=own)) == (200, 303)
    assert answer_to(f"{own}/") == 403
    assert answer_to(url, Host=f"rebound.example:{urlsplit(url).port}") == 403
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert answer_to(url, "POST", **origin) == 403


def test_a_site_that_knows_the_address_can_neither_frame_nor_read_nor_post(site, page, url):
    fields = "<input name=desktop value=local/desk1><button name=pause value=PAUSE>Go</button>"
    html = f"<iframe src={url}></iframe><form method=post action={url}>{fields}</form>"

    class OtherSite(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{html}".encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        assert "desk1" not in page.frames[1].content()
        assert page.evaluate("url => fetch(url).then(() => 'read', () => 'kept')", url) == "kept"
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("only for the person who opened it")
        other.shutdown()
    assert status_of(site)["paused_until_s"] is None


def fetching(url):
    return [
        require("curl"),
        "-s",
        "--noproxy",
        "127.0.0.1",
        "-o",
        os.devnull,
        "-w",
        "%{http_code}",
        url,
    ]


def test_a_job_of_the_owners_own_is_refused(site, url):
    assert site.run(*fetching(url)).stdout == "200"
    assert site.run("condor_run", " ".join(fetching(url))).stdout == "403"
    for words in ("--page", ""):
        said = site.run("condor_run", f"lull owner app {words}", status=1).stderr
        assert "a job may not" in said.lower()


def test_another_user_is_refused_and_a_confined_browser_is_not(site, url):
    if os.getuid() != 0:
        pytest.skip("it takes root to act as other users")
    assert subprocess.check_output(fetching(url), user=NOBODY, cwd="/") == b"403"
    as_a_flatpak = ("unshare", "--user", "--pid", "--fork", "--mount", "--ipc")
    assert site.run(*as_a_flatpak, *fetching(url)).stdout == "200"


def test_the_server_ends_once_nobody_uses_the_page(site, page):
    impatient = "from lull.admin.owner_page import server; server.UNUSED_S = 10; server.open_page()"
    with serving(site, sys.executable, "-c", impatient) as (server, url):
        page.goto(url)
        page.route("**/*", lambda route: route.abort())
        expect(page.locator("#live")).to_contain_text("This page has closed")
        assert server.wait(60) == 0


def test_without_a_browser_it_says_so(site):
    environ = site.environ | {"BROWSER": "false", "DISPLAY": "", "WAYLAND_DISPLAY": "", "TERM": ""}
    said = site.run("lull", "owner", "app", "--page", env=environ, status=1).stderr
    assert "no web browser has opened the page" in said


def test_an_opener_that_opens_nothing_is_noticed(site):
    code = "from lull.admin.owner_page import server as s; s.UNOPENED_S = 0"
    code += "; import lull.commands; lull.commands.main()"
    done = site.run(sys.executable, "-c", code, "owner", "app", "--page", status=1)
    assert "no web browser has opened the page" in done.stderr


def test_a_worker_that_hangs_is_not_said_to_be_off(site, page, url, monkeypatch):
    (worker := Jobs(site, monkeypatch).part("worker", "desk1")).suspend()
    try:
        page.goto(url, timeout=60_000)
        said = page.locator("main").inner_text()
    finally:
        worker.resume()
    assert "Lull does not answer" in said and "not running" not in said
    expect(page.locator("h1")).to_contain_text("desk1")
