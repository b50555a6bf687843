"""Acting and reading output on a shared pool, over TLS, in Chromium.

ada and bob work on `near`, and bob is an administrator. cy has a laptop with an agent.
"""

import contextlib
import sys

import pytest
from playwright.sync_api import expect

from tests.browser import assert_accessible, chromium, tab
from tests.system.acting import (
    button,
    confirm,
    expect_refusal,
    expect_result,
    pass_in,
    post,
    stream,
)
from tests.system.institute import institute
from tests.system.site import contents
from tests.system.test_agent import agents_on
from tests.system.test_other_users import changed
from tests.waiting import wait_until

# It fails until its folder has a file `fixed`. The words are in no ad, and so in no fact.
SCRIPT = "#!/bin/sh\necho canary of $(id -un)\necho canary in error >&2\ntest -e fixed\n"
FAILING = "executable = job.sh\noutput = $(Cluster).out\nerror = $(Cluster).err\n"
AS_A_MACHINE = """
import pathlib, sys
from lull_events.model import keys
from lull_events.store.connection import Connection, NotAllowed
from lull_workers.base.setup import Setup
try:
    token = Setup.read(pathlib.Path(sys.argv[1])).token
    Connection(token).call("BRPOP", keys.home_calls("institute"), 0.01)
except NotAllowed:
    print("refused")
"""


@pytest.fixture(scope="module")
def site():
    with institute() as site:
        site.start_server("UID_DOMAIN = institute\n")
        site.near, site.guest, site.laptop = map(site.plug_in, ("near", "guest", "laptop"))
        site.near.join(site.invite())
        site.guest.join(site.invite("--guest"))
        site.server.run("lull", "user", "add", "bob", "--admin")
        site.laptop.run("lull", "login", site.server.json("user", "add", "cy")["token"], user="cy")
        site.wait_for(site.near, site.guest)
        for user in ("ada", "cy"):
            site.write(user, "job.sh", SCRIPT)
        with chromium(site.server) as site.browser:
            yield site


@contextlib.contextmanager
def signed_in(site, user, machine=None):
    link = (machine or site.near).json("web", "--act", user=user)["url"]
    with tab(site.browser, link) as page:
        page.goto(link)
        yield page, pass_in(link)


def submit(site, user, text, machine=None):
    site.write(user, "job.sub", f"{text}\nqueue\n")
    done = (machine or site.near).run("condor_submit", "-terse", "job.sub", user=user)
    return int(done.stdout.partition(".")[0])


def run_to_its_end(site, user, text, machine=None):
    cluster = submit(site, user, text, machine)
    wait_until(lambda: not site.attribute(cluster, "ProcId"))
    return cluster


def test_only_its_user_reads_and_reruns_a_failed_job_and_does_so_as_that_user(site):
    cluster = run_to_its_end(site, "ada", FAILING)
    for user, machine in (("bob", site.near), ("cy", site.laptop)):
        with signed_in(site, user, machine) as (page, the_pass):
            page.goto(f"/jobs/{cluster}.0")
            expect(page.locator("#output, #controls")).to_have_count(0)
            for path in (f"/api/output/{cluster}.0", f"/api/rerun/{cluster}"):
                status, text = post(page, path, the_pass)
                assert status == 403 and "Only its user, ada" in text
    with signed_in(site, "ada") as (page, _):
        page.goto(f"/jobs/{cluster}.0")
        expect(stream(page, "Output")).to_have_text("canary of ada")
        expect(stream(page, "Error")).to_have_text("canary in error")
        assert_accessible(page)
        (output := site.home_of("ada") / f"{cluster}.out").unlink()
        output.symlink_to(site.write("bob", "private", "bob's own"))
        page.get_by_role("button", name="Read again").click()
        expect(page.locator("#output")).to_contain_text("It cannot be read: Permission denied.")
        site.write("ada", "fixed", "")
        confirm(page, "Rerun")
        expect_result(page, f"Submitted 1 job again, as cluster {cluster + 1}.")
    site.near.run("lull", "wait", cluster + 1, user="ada")
    assert (site.home_of("ada") / f"{cluster + 1}.out").read_text() == "canary of ada\n"
    assert [path for path, data in contents(site.pool_folder).items() if b"canary" in data] == []


def test_nothing_is_read_or_rerun_as_an_account_that_has_expired(site):
    cluster = run_to_its_end(site, "ada", "shell = false")
    expired = changed(site.near, "shadow", lambda text: f"{text}ada:*:19000:0:99999:7::1:\n")
    with signed_in(site, "ada") as (page, the_pass), expired:
        for path in (f"/api/output/{cluster}.0", f"/api/rerun/{cluster}"):
            status, text = post(page, path, the_pass)
            assert status == 503 and "near: nothing can be done as ada" in text


def test_a_desktop_that_its_owner_keeps_reads_output_but_does_no_rerun(site):
    cluster = run_to_its_end(site, "ada", "shell = echo kept; false\noutput = kept.out")
    with signed_in(site, "ada") as (page, _), contextlib.ExitStack() as afterwards:
        site.near.run("lull", "owner", "pause")
        afterwards.callback(site.near.run, "lull", "owner", "resume")
        page.goto(f"/jobs/{cluster}.0")
        expect(stream(page, "Output")).to_have_text("kept")
        confirm(page, "Rerun")
        expect_refusal(page, "near: it takes no work now")


def test_each_member_acts_with_their_own_rights(site):
    job = f"{submit(site, 'ada', 'shell = sleep 600')}.0"
    with signed_in(site, "cy", site.laptop) as (page, the_pass):
        for action in ("hold", "release", "remove", "memory"):
            status, text = post(page, f"/api/{action}/{job}?memory=1GB", the_pass)
            assert status == 403 and "belongs to ada" in text
        for action in ("drain", "cancel-drain"):
            assert post(page, f"/api/{action}/near", the_pass)[0] == 403
        page.goto("/machines/near")
        expect(page.locator("#controls")).to_have_count(0)
    with signed_in(site, "bob") as (page, the_pass):
        wait_until(lambda: site.attribute(job, "NumJobStarts") == "1")
        assert post(page, f"/api/output/{job}", the_pass)[0] == 403
        page.goto(f"/jobs/{job}")
        button(page, "Hold").click()
        expect_result(page, f"Held job {job}.")
    assert "(by user bob)" in site.attribute(job, "HoldReason")


def test_a_job_on_a_guest_is_seen_live_but_the_guest_gets_no_homes_calls(site):
    text = "shell = echo here > made; echo begun; sleep 600\noutput = live.out\nallow_guest = true"
    cluster = submit(site, "ada", f'{text}\nrequirements = Machine == "guest"')
    with signed_in(site, "ada") as (page, _):
        page.goto(f"/jobs/{cluster}.0")
        expect(page.locator("#output")).to_contain_text("Folder on guest")
        expect(stream(page, "Output")).to_have_text("begun")
        expect(page.get_by_role("cell", name="made")).to_be_visible()
        confirm(page, "Remove")
        expect_result(page, "Removed")
    for machine, said in ((site.guest, "refused\n"), (site.near, "")):
        assert (
            machine.run(sys.executable, "-c", AS_A_MACHINE, machine.desktop_folder).stdout == said
        )


def test_an_agent_serves_what_was_submitted_on_its_machine_and_nothing_else(site):
    cluster = run_to_its_end(site, "cy", FAILING, site.laptop)
    domain = site.laptop.json("history", cluster, user="cy")[0]["ad"]["FileSystemDomain"]
    text = f'shell = true\nhold = true\n+FileSystemDomain = "{domain}"'
    from_elsewhere = submit(site, "cy", text, site.near)
    waiting = submit(site, "cy", f"{FAILING}hold = true", site.laptop)
    with signed_in(site, "cy", site.near) as (page, _):
        for agent in wait_until(lambda: agents_on(site.laptop)):
            agent.kill()
        page.goto(f"/jobs/{waiting}.0")
        button(page, "Release").click()
        expect(page.locator("#output")).to_contain_text("The output is still on the server.")
        page.goto(f"/jobs/{cluster}.0")
        expect(page.locator("#output")).to_contain_text("Your agent on laptop does not answer.")
    with signed_in(site, "cy", site.laptop) as (page, _):
        page.goto(f"/jobs/{waiting}.0")
        expect(stream(page, "Output")).to_have_text("canary of cy")
        expect(page.locator("#output")).not_to_contain_text("after the job had ended")
        page.goto(f"/jobs/{cluster}.0")
        expect(stream(page, "Output")).to_have_text("canary of cy")
        confirm(page, "Rerun with more memory", "200MB")
        expect_result(page, "Submitted 1 job again")
        page.get_by_role("link", name="Open cluster").click()
        page.goto(f"/jobs/{page.url.rpartition('/')[2]}.0")
        expect(page.get_by_role("button", name="Rerun", exact=True)).to_be_visible()
        expect(stream(page, "Error")).to_have_text("canary in error")
        page.goto(f"/jobs/{from_elsewhere}.0")
        expect(page.locator("#output")).to_contain_text("only jobs that were submitted on its")
        site.laptop.run("lull", "rm", from_elsewhere, user="cy")
        confirm(page, "Rerun")
        expect_refusal(page, "only jobs that were submitted on its")


def test_a_nodes_cause_is_for_every_member_and_its_output_for_its_user(site):
    site.write("ada", "node.sub", f"{FAILING}arguments = x\nqueue\n".replace("job.sh", "node.sh"))
    site.write("ada", "node.sh", "#!/bin/sh\necho canary in error >&2\nexit 3\n")
    site.write("ada", "x.dag", "JOB a node.sub\nJOB b node.sub\nSCRIPT PRE b node.sh\n")
    number = site.near.json("submit", "x.dag", user="ada")["cluster"]
    site.near.run("lull", "wait", number, user="ada", status=1)
    assert site.near.run("lull", "logs", number, user="ada").stdout.count("canary in error") == 2
    for user, machine in (("ada", site.near), ("cy", site.laptop)):
        with signed_in(site, user, machine) as (page, _):
            for node, title in (("a", "Error"), ("b", "Output")):
                page.goto(f"/jobs/{number}.0")
                page.locator("#troubled").get_by_role("link", name=node, exact=True).click()
                expect(page.locator("#why h2")).to_contain_text("exited with 3")
                if user == "ada":
                    expect(stream(page, title)).to_contain_text("canary in error")
                else:
                    expect(page.locator("#output")).to_have_count(0)
            assert_accessible(page)


def test_a_revoked_users_pass_ends(site):
    """It comes last, since cy stays revoked."""
    with signed_in(site, "cy", site.laptop) as (page, the_pass):
        page.goto("/static/lull.svg")  # of the same origin, and it does not reload itself
        assert post(page, "/api/pass", the_pass)[0] == 200
        site.server.run("lull", "user", "revoke", "cy")
        assert post(page, "/api/pass", the_pass)[0] == 401
