"""Each button beside the command that its dialog prints, and what a rerun says of itself."""

import pytest
from playwright.sync_api import expect

from tests.browser import assert_accessible
from tests.system.acting import button, confirm, expect_refusal, expect_result
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nMEMORY = 8192"}
FAILING = "shell = exit 1\nrequest_memory = $(m)\nqueue m in (100,4000,100)"
MIXED = """shell = exec python3 grow.py
request_memory = 40
queue
hold = true
request_memory = 2GB
queue
request_memory = RequestCpus * 3000
queue"""


@pytest.fixture
def acting(page, shared):
    page.goto(shared.json("web", "--act")["url"])
    return page


@pytest.fixture(params=["button", "command"])
def use(request, shared, page):
    """Does what a button offers, either way. With `refusal`, it must be refused with that."""
    url = shared.json("web", "--act")["url"]
    is_pressed = request.param == "button"
    page.goto(url if is_pressed else url.partition("#")[0])

    def use(path, name, memory=None, refusal=None):
        page.goto(path)
        button(page, name).click()
        if memory is not None:
            page.get_by_label("Memory for each job").fill(memory)
        if not is_pressed:
            command = page.locator("#ask-command").inner_text()
            ran = shared.run("sh", "-c", command, status=int(bool(refusal)))
            assert (refusal or "") in ran.stderr
            return
        if page.get_by_role("dialog").is_visible():
            page.get_by_role("dialog").get_by_role("button", name=name).click()
        if refusal:
            expect_refusal(page, refusal)
        else:
            expect(page.locator("#outcome")).to_have_class("done")

    return use


def ended(site, text):
    cluster = site.submit(text)
    site.wait_for_empty_queue()
    return cluster


def memory_of(site, cluster):
    site.wait_for_empty_queue()
    jobs = sorted(site.json("history", str(cluster)), key=lambda job: job["id"])
    return [job["ad"]["RequestMemory"] for job in jobs]


def test_queued_jobs_and_a_machine(shared, use):
    def jobs():
        return [(job["status"] == "held", job["ad"]["RequestMemory"]) for job in shared.json("q")]

    shared.write("grow.py", "import time\nheld = b'x' * 2**27\ntime.sleep(600)\n")
    path = f"/clusters/{shared.submit(MIXED)}"
    wait_until(lambda: jobs()[0][0])
    use(path, "Raise memory", "1,5GB", refusal="not an amount")
    use(path, "Raise memory", "0.5 GB")
    assert jobs()[:2] == [(False, 512), (True, 2048)]
    assert shared.run("condor_q", "-af", "RequestMemory").stdout.split()[2] == "3000"
    use(path.replace("clusters", "jobs") + ".1", "Raise memory", "2GB", refusal="no more than")
    use(path, "Hold")
    assert [is_held for is_held, _ in jobs()] == [True] * 3
    use("/machines/desk1", "Drain")
    wait_until(lambda: shared.json("status")[0]["State"] == "Drained")
    assert "drain" not in shared.json("status")[0]["DrainReason"]
    use(path, "Release")
    assert [is_held for is_held, _ in jobs()] == [False] * 3
    use(path, "Remove")
    shared.wait_for_empty_queue()
    use("/machines/desk1", "Cancel the drain")
    assert shared.json("status")[0]["State"] != "Drained"


def test_a_rerun_with_more_memory_gives_no_job_less(shared, use, page):
    cluster = ended(shared, FAILING)
    use(f"/clusters/{cluster}", "Rerun with more memory", "4", refusal="no more than before")
    use(f"/clusters/{cluster}", "Rerun with more memory", "200MB")
    assert memory_of(shared, cluster + 1) == [200, 4000, 200]
    use(f"/clusters/{cluster + 1}", "Rerun the failures")
    assert memory_of(shared, cluster + 2) == [200, 4000, 200]
    page.goto(f"/clusters/{cluster + 1}")
    expect(page.locator("#reruns")).to_have_text(
        f"Repeats cluster {cluster}. Rerun as cluster {cluster + 2}."
    )
    shared.run("lull", "rerun", str(cluster + 2), "request_memory=50")
    assert memory_of(shared, cluster + 3) == [50] * 3


def test_a_rerun_says_what_it_takes_and_that_there_has_been_one(shared, acting):
    cluster = shared.submit("shell = exit $(Process)\nqueue 3\nhold = true\nqueue")
    shared.run("lull", "rm", f"{cluster}.3")
    shared.wait_for_empty_queue()
    acting.goto(f"/jobs/{cluster}.1")
    confirm(acting, "Rerun the failures")
    taken = "This submits 3 jobs again: 2 that failed, and 1 that was removed"
    expect(acting.locator("#ask-effect")).to_contain_text(taken)
    expect_result(acting, "Submitted 3 jobs again")
    for path in (f"/jobs/{cluster}.1", f"/clusters/{cluster}"):
        acting.goto(path)
        assert_accessible(acting)
        button(acting, "Rerun the failures").click()
        expect(acting.locator("#ask-effect")).to_contain_text(f"already, as cluster {cluster + 1}")
        expect(acting.locator("#ask-effect")).to_contain_text(taken)


@pytest.mark.parametrize(
    ("line", "end"), [("environment = PW=1", " PW=VALUE"), ("getenv = true", "")]
)
def test_a_refused_rerun_ends_with_a_command_that_works(shared, acting, line, end):
    cluster = ended(shared, f"shell = false\n{line}\nqueue")
    acting.goto(f"/clusters/{cluster}")
    confirm(acting, "Rerun with more memory", "1GB")
    expect_refusal(acting, "terminal")
    command = acting.locator("#ask-trouble").inner_text().rpartition(": ")[2]
    assert command == f"lull rerun {cluster} --failed --raise-memory 1024MB{end}"
    shared.run("sh", "-c", command)
    assert memory_of(shared, cluster + 1) == [1024]
