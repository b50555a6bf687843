"""Acting and reading output from the pages of a personal pool, in Chromium."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser import PHONE, assert_accessible
from tests.system.acting import (
    button,
    confirm,
    expect_refusal,
    expect_result,
    pass_in,
    post,
    stream,
)
from tests.system.site import command_line, contents
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nMEMORY = 2048"}
HELD = "shell = true\nhold = true\nqueue"
FROM_ELSEWHERE = """async ([pool, path, pass]) => {
    const tries = [
        {credentials: "include", mode: "no-cors"},
        {credentials: "include"},
        {credentials: "include", headers: {"Lull-Pass": pass}},
    ].map((options) => fetch(pool + path, {method: "POST", ...options}).then(
        (response) => response.text(), () => ""));
    return (await Promise.all(tries)).join("") + localStorage.length;
}"""


@pytest.fixture
def act_link(shared):
    return shared.json("web", "--act")["url"]


@pytest.fixture
def acting(page, act_link):
    page.goto(act_link)
    return page


def queued(site, text):
    return f"{site.submit(text)}.0"


def ended(site, text):
    cluster = site.submit(text)
    site.wait_for_empty_queue()
    return cluster


def status_of(site, job):
    return site.json("q", job)[0]["status"]


def assert_pleasant(page):
    assert_accessible(page)
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_job_is_released_held_and_removed_by_keyboard(shared, acting):
    job = queued(shared, "shell = sleep 600\nhold = true\nqueue")
    expect(acting).to_have_url("/")
    acting.goto(f"/jobs/{job}")
    expect(acting.locator("footer")).to_contain_text("can act until")
    button(acting, "Release").press("Enter")
    expect_result(acting, f"Released job {job}.")
    expect(button(acting, "Hold")).to_be_focused()
    acting.keyboard.press("Enter")
    expect_result(acting, f"Held job {job}.")
    assert "via the status page" in shared.json("q", job)[0]["reason"]
    button(acting, "Remove").press("Enter")
    expect(acting.get_by_role("button", name="Cancel")).to_be_focused()
    assert_pleasant(acting)
    acting.keyboard.press("Enter")
    assert status_of(shared, job) == "held"
    confirm(acting, "Remove")
    expect_result(acting, f"Removed job {job}.")
    assert_accessible(acting)
    shared.wait_for_empty_queue()


def test_a_refusal_is_shown(shared, acting):
    job = queued(shared, HELD)
    acting.add_init_script("Object.defineProperty(document, 'hidden', {get: () => true})")
    acting.goto(f"/jobs/{job}")
    shared.run("lull", "rm", job)
    button(acting, "Release").click()
    expect_result(acting, f"Job {job} is not in the queue.")


def test_more_memory_releases_only_the_jobs_that_outgrew_theirs(shared, acting, act_link):
    shared.write("grow.py", "import time\nheld = b'x' * 2**27\ntime.sleep(600)\n")
    text = "shell = exec python3 grow.py\nrequest_memory = 32\nqueue\nhold = true\nqueue\n"
    text += "request_memory = 1GB\nqueue"
    cluster = shared.submit(text)
    wait_until(lambda: status_of(shared, f"{cluster}.0") == "held")
    acting.goto(f"/jobs/{cluster}.0")
    advised = acting.locator("#why code").first.inner_text().rpartition("=")[2]
    button(acting, "Raise memory").click()
    expect(acting.locator("#ask-command")).to_have_text(f"lull raise-memory {cluster}.0 {advised}")
    assert_pleasant(acting)
    acting.keyboard.press("Escape")
    for amount, cause in (
        ("MY.Owner", "not an amount"),
        ("0", "not an amount"),
        ("32", "outgrown"),
    ):
        confirm(acting, "Raise memory", amount)
        expect_refusal(acting, cause)
        acting.keyboard.press("Escape")
    acting.goto(f"/clusters/{cluster}")
    confirm(acting, "Raise memory", "0.5 GB")
    expect_result(acting, "Set the memory of 2 jobs to 512 MB, and released 1 that")
    wait_until(lambda: status_of(shared, f"{cluster}.0") == "running")
    assert status_of(shared, f"{cluster}.1") == "held"
    assert [job["ad"]["RequestMemory"] for job in shared.json("q")] == [512, 512, 1024]
    shared.run("lull", "edit", f"{cluster}.1", "request_memory=0.5 GB")
    by_page, by_command = [one for one in shared.events() if one["type"] == "job.edited"][-2:]
    assert by_page["attributes"] == by_command["attributes"]


def test_the_failures_are_rerun_once_with_more_memory(shared, acting, act_link):
    cluster = ended(shared, "shell = test -e fixed || exit $(Process)\nqueue 3")
    shared.write("fixed", "")
    acting.goto(f"/clusters/{cluster}")
    assert_pleasant(acting)
    button(acting, "Rerun with more memory").click()
    acting.get_by_label("Memory for each job").fill("300MB")
    with acting.expect_request("**/api/rerun/*") as sent:
        acting.get_by_role("dialog").get_by_role("button", name="Rerun").dblclick()
    expect_result(acting, f"Submitted 2 jobs again, as cluster {cluster + 1}.")
    assert f"cluster {cluster + 1}" in post(acting, sent.value.url, pass_in(act_link))[1]
    shared.wait_for_empty_queue()
    again = [job for job in shared.json("history") if int(job["id"].split(".")[0]) > cluster]
    assert [(job["outcome"], job["ad"]["RequestMemory"]) for job in again] == [
        ("succeeded", 300)
    ] * 2
    acting.get_by_role("link", name=f"Open cluster {cluster + 1}").click()
    expect(acting).to_have_url(f"/clusters/{cluster + 1}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("getenv = true", "getenv"),
        ("batch_name = $ENV(PATH)", "take PATH from your shell"),
        ("environment = KEY=1", "KEY"),
        ("universe = local", "rerun them there"),
    ],
)
def test_a_rerun_that_needs_the_users_shell_is_refused(shared, acting, line, cause):
    cluster = ended(shared, f"shell = false\n{line}\nqueue")
    acting.goto(f"/jobs/{cluster}.0")
    confirm(acting, "Rerun")
    expect_refusal(acting, cause)
    expect(acting.locator("#ask-command")).to_have_text(f"lull rerun {cluster} --failed")
    assert shared.submit(HELD) == cluster + 1


def test_a_workflow_and_a_command_from_lull_run_are_not_rerun(shared, acting, act_link):
    shared.run("lull", "run", "false", status=1)
    shared.write("node.sub", "shell = false\nqueue")
    shared.run("condor_submit_dag", shared.write("flow.dag", "JOB A node.sub"))
    shared.wait_for_empty_queue()
    later = shared.submit(HELD)
    for back, cause in enumerate(("a workflow's node", "Submit the DAG file", "'lull run'"), 1):
        status, text = post(acting, f"/api/rerun/{later - back}", pass_in(act_link))
        assert status == 409 and cause in text


def test_an_administrator_drains_a_machine_and_cancels_that(shared, acting):
    acting.goto("/machines/desk1")
    button(acting, "Drain").click()
    acting.get_by_label("Its running jobs leave").select_option(label="at once")
    expect(acting.locator("#ask-command")).to_have_text("lull drain desk1 --now")
    assert_pleasant(acting)
    acting.get_by_role("dialog").get_by_role("button", name="Drain").click()
    expect_result(acting, "desk1 starts no more jobs")
    assert shared.json("status")[0]["State"] == "Drained"
    button(acting, "Cancel the drain").click()
    expect_result(acting, "desk1 is back in service.")
    assert shared.json("status")[0]["State"] != "Drained"


def test_a_running_jobs_output_is_live_from_one_helper_and_is_stored_nowhere(shared, acting):
    shared.write("live.sh", "#!/bin/sh\nwhile cat say; do cat say >&2; sleep 0.2; done\nexit 3\n")
    shared.write("say", "first-canary\n")
    job = queued(shared, "executable = live.sh\noutput = out\nerror = err\nqueue")
    acting.goto(f"/jobs/{job}")
    helpers = set()
    for word in ("first-canary", "second-canary", "third-canary"):
        shared.write("say", f"{word}\n")
        expect(stream(acting, "Output")).to_contain_text(word)
        expect(stream(acting, "Error")).to_contain_text(word)
        tunnels = (one for one in psutil.process_iter() if job in command_line(one))
        helpers |= {one.pid for one in tunnels if str(shared.home) in one.cwd()}
    assert len(helpers) == 1
    expect(acting.locator("#output")).to_contain_text("Live from desk1")
    assert_pleasant(acting)
    (shared.folder / "say").unlink()
    expect(acting.get_by_role("button", name="Read again")).to_be_visible()
    expect(stream(acting, "Error")).to_contain_text("No such file")
    expect(acting.get_by_role("cell", name="live.sh")).to_be_visible()
    assert_accessible(acting)
    assert [path for path, data in contents(shared.home).items() if b"-canary" in data] == []


def test_odd_files_get_a_clear_answer(shared, acting):
    job = queued(shared, "shell = false\noutput = odd\nerror = odd\nqueue")
    shared.wait_for_empty_queue()
    odd, output = shared.folder / "odd", acting.locator("#output")
    shared.write("<img src=x onerror=alert(1)>\x1b\udcff", "")

    def expect_again(text):
        acting.get_by_role("button", name="Read again").click()
        expect(output).to_contain_text(text)

    acting.goto(f"/jobs/{job}")
    expect(output).to_contain_text("It is empty.")
    expect(output).to_contain_text("<img src=x onerror=alert(1)>")
    odd.write_bytes(b"\x1b[31m<script>alert(1)</script>\x1b[0m\n")
    expect_again("<script>")
    expect(stream(acting, "Output and error")).to_have_text("<script>alert(1)</script>")
    with odd.open("r+b") as file:
        file.seek(2**40)
        file.write(b"\nthe last line\n")
    os.utime(odd, (2**32, 2**32))
    expect_again("the end of 1 TB")
    expect(stream(acting, "Output and error")).to_have_text("the last line")
    expect(output).to_contain_text("after the job had ended")
    assert_pleasant(acting)
    odd.write_bytes(bytes(range(256)))
    expect_again("It is not text.")
    odd.unlink()
    expect_again("It cannot be read: No such file")
    os.mkfifo(odd)
    expect_again("It is not a plain file")


def test_a_job_that_never_started_does_not_show_an_earlier_jobs_output(shared, acting):
    shared.write("earlier.out", "stale")
    acting.goto("/jobs/" + queued(shared, f"output = earlier.out\n{HELD}"))
    expect(acting.locator("#output")).to_contain_text("The job has not started yet.")
    expect(acting.locator("#output pre")).to_have_count(0)


def test_without_a_pass_the_page_says_how_to_act_and_a_link_in_another_tab_unlocks_it(
    shared, page, link, act_link
):
    job = queued(shared, HELD)
    page.goto(link)
    page.goto(f"/jobs/{job}")
    expect(page.locator("#output")).to_contain_text(f"lull logs --both {job}")
    assert_pleasant(page)
    button(page, "Release").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"lull release {job}")
    expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Cancel"])
    assert_accessible(page)
    assert status_of(shared, job) == "held"
    page.context.new_page().goto(act_link)
    page.get_by_role("dialog").get_by_role("button", name="Release").click()
    expect_result(page, f"Released job {job}.")


def test_only_a_valid_pass_acts_or_reads(shared, page, link, act_link):
    job, the_pass = queued(shared, HELD), pass_in(act_link)
    token, ticket = shared.session().token, link.partition("ticket=")[2]
    start, end, signature = the_pass.split("~")
    forged = (f"{start}~{int(end) + 1}~{signature}", f"{ticket}~{end}~{signature}", "~~", "é")
    page.goto(link)
    for path in (f"/api/remove/{job}", f"/api/output/{job}", f"/api/rerun/{job[:-2]}"):
        for given in (None, ticket, token.for_web, *forged):
            assert post(page, path, given)[0] == 401
        for query in (f"ticket={ticket}", f"token={token.for_web}"):
            assert post(page, f"{path}?{query}")[0] == 401
        for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
            assert page.request.post(path, headers={"Lull-Pass": the_pass, **origin}).status == 403
    viewer = urlsplit(shared.json("info")["metrics_url"]).query.removeprefix("token=")
    for query in ("", f"&ticket={ticket}", f"&token={token.for_web}"):
        assert page.request.get(f"/api/links?act_s=60{query}").status == 403
    for bearer, for_s, status in ((viewer, 60, 403), (token.for_web, 7201, 400)):
        headers = {"Authorization": f"Bearer {bearer.replace('%3A', ':')}"}
        assert page.request.get(f"/api/links?act_s={for_s}", headers=headers).status == status
    assert status_of(shared, job) == "held"
    assert post(page, f"/api/remove/{job}", the_pass)[0] == 200


def test_a_pass_ends_by_itself_and_with_signing_out(shared, acting, act_link):
    job = queued(shared, HELD)
    brief = shared.json("web", "--act", "--for", "6s")["url"]
    acting.goto(brief)
    acting.goto(f"/jobs/{job}")
    expect(acting.locator("#controls .without-pass")).to_be_visible()
    expect(acting.locator("#output-seen")).to_be_empty()
    wait_until(lambda: post(acting, "/api/pass", pass_in(brief))[0] == 401)
    assert post(acting, "/api/pass", pass_in(act_link))[0] == 200
    acting.goto(act_link)
    acting.get_by_role("button", name="Sign out").click()
    expect(acting.locator("h1")).to_have_text("Sign in to see this pool")
    assert acting.evaluate("localStorage.length") == 0
    assert post(acting, f"/api/release/{job}", pass_in(act_link))[0] == 401


def test_a_page_on_another_port_gets_the_cookie_but_can_neither_act_nor_read(
    shared, acting, act_link
):
    job, cookies = queued(shared, HELD), []

    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    pool, the_pass = act_link.partition("/?")[0], pass_in(act_link)
    with ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        other = acting.context.new_page()
        other.goto(f"http://{urlsplit(pool).hostname}:{server.server_port}/")
        for path in (f"/api/remove/{job}", f"/api/output/{job}"):
            assert other.evaluate(FROM_ELSEWHERE, [pool, path, the_pass]) == "0"
        server.shutdown()
    assert the_pass.split("~")[0] in cookies[0] and the_pass.split("~")[2] not in cookies[0]
    replayed = acting.request.post(
        f"/api/remove/{job}", headers={"Cookie": cookies[0], "Origin": pool}
    )
    assert replayed.status == 401
    assert status_of(shared, job) == "held"


def test_signing_in_leads_to_the_page_that_was_opened_signed_out(shared, page, act_link):
    job = queued(shared, HELD)
    for wanted in ("/machines?name=d%26k+1", f"/jobs/{job}"):
        page.context.clear_cookies()
        assert page.goto(wanted).status == 401
        page.goto(act_link)
        expect(page).to_have_url(wanted)
    expect(page.locator("footer")).to_contain_text("can act until")
    page.goto(act_link)
    expect(page).to_have_url("/")
    (cookie,) = page.context.cookies()
    for elsewhere in ("//127.0.0.1:1/", "/%5C127.0.0.1:1", "http://127.0.0.1:1/"):
        page.context.add_cookies(
            [cookie | {"name": f"{cookie['name']}-wanted", "value": elsewhere}]
        )
        page.goto(act_link)
        expect(page).to_have_url("/")


def test_a_ticket_signs_in_through_a_redirection_and_on_an_error_page(shared, page, link):
    job, ticket = queued(shared, HELD), link.partition("?")[2]
    for start, end in ((f"/jobs?id={job}&", f"/jobs/{job}"), ("/jobs/999.0?", "/jobs/999.0")):
        page.context.clear_cookies()
        page.goto(start + ticket)
        expect(page).to_have_url(end)
        assert page.goto("/machines").ok
