"""A page and `lull why` answer for a whole group of jobs, and their commands do just that."""

import re

import pytest
from playwright.sync_api import expect

from lull_events.model import requests
from lull_events.model.measures import Usage
from lull_events.model.requests import Exited, OverMemory
from tests.browser import assert_accessible, assert_fits_a_phone, column
from tests.services.in_memory_pool import jobs, machine
from tests.system.crowd import Crowd
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nSTART = TARGET.Played =!= true"}
FULL = OverMemory("it took too much")


@pytest.fixture(scope="module")
def crowd(_running_site):
    with Crowd(_running_site) as joined:
        joined.join({"lab": machine(Cpus="64", Memory="999999", Start="TARGET.Played =?= true")})
        yield joined


@pytest.fixture
def page(page, link):
    page.goto(link)
    return page


@pytest.fixture
def play(shared, crowd):
    """Runs a job for each outcome, and ends it so. One whose outcome is None goes on running."""
    session, going_on = shared.session(), []

    def running(number):
        return sum(job.attempt is not None for job in session.view().state.records_of(number))

    def played(outcomes, memory=None, **attributes):
        asked = {"RequestMemory": [str(mb) for mb in memory or [128] * len(outcomes)]}
        once = {"Played": "true", "Requirements": "NumJobStarts == 0"}
        table = jobs(len(outcomes), asked, **once, **attributes)
        number = session.demand(requests.Submit(table))[0].cluster
        wait_until(lambda: running(number) == len(outcomes))
        for proc, outcome in enumerate(outcomes):
            job, usage = f"{number}.{proc}", Usage(60_000, peak_memory_kb=1024 * (200 + proc))
            ended = [requests.Ended(job, 1, outcome, usage)] if outcome else []
            going_on.extend([] if outcome else [job])
            crowd.send(("lab", report) for report in (requests.Started(job, 1), *ended))
        wait_until(lambda: running(number) == outcomes.count(None))
        return number

    yield played
    crowd.send(("lab", requests.Ended(job, 1, Exited(0))) for job in going_on)


def listed(page):
    return sorted(column(page, 1).all_inner_texts())


def commands_of(answer):
    return [one["command"] for one in answer["advice"] if one["command"]]


def in_a_shell(site, commands, **options):
    return [site.run("sh", "-c", command, **options).stdout for command in commands]


@pytest.mark.parametrize(
    ("outcomes", "sizes"),
    [
        ([FULL, None, FULL, FULL], [128, 128, 1024, 128]),
        ([FULL] * 3, [128] * 3),
        ([FULL] * 12 + [None], [128] * 13),
        ([FULL, FULL, None] * 6, [128 * (1 + n) for n in range(18)]),
    ],
)
def test_a_groups_commands_mend_that_group_alone(shared, pool, page, play, outcomes, sizes):
    number = play(outcomes, sizes)
    shared.run("lull", "edit", f"{number}.0", "request_memory=9000")
    page.goto(f"/clusters/{number}")
    commands = page.locator("#causes code").all_inner_texts()
    [told] = [one for one in shared.json("why", number) if one["status"] == "held"]
    assert (commands_of(told), told["stands_for"]) == (commands, outcomes.count(FULL))
    in_a_shell(shared, commands)
    queued = pool.queue(number)
    assert queued[0]["RequestMemory"] == 9000
    for job, outcome, before in zip(queued, outcomes, sizes, strict=True):
        assert job.status == ("idle" if outcome else "running")
        assert job["RequestMemory"] >= 2 * before if outcome else job["RequestMemory"] == before


@pytest.mark.parametrize("reasons", [['it\'s $HOME "a"'], [f"try {n}" for n in range(6)]])
def test_jobs_that_are_held_for_another_reason_stay_held(shared, pool, reasons):
    number = shared.submit("executable = /bin/true\nrequirements = false\nqueue 24")
    for turn, reason in enumerate(reasons):
        some = [f"{number}.{proc}" for proc in range(2 * turn, 24, 2 * len(reasons))]
        shared.session().demand(requests.Hold(some, reason))
    shared.session().demand(requests.Hold([str(number)], "the rest"))
    in_a_shell(shared, commands_of(shared.json("why", number)[0]))
    assert [job.status for job in pool.queue(number)] == ["idle", "held"] * 12


def test_many_jobs_go_by_their_cluster_unless_others_are_held(shared):
    number = shared.submit("executable = /bin/true\nrequirements = false\nqueue 1003")
    shared.run("lull", "hold", *(f"{number}.{proc}" for proc in range(1001)))
    assert commands_of(shared.json("why", number)[0]) == [f"lull release {number}"]
    shared.run("lull", "hold", f"{number}.1002", "--reason", "another")
    said = in_a_shell(shared, commands_of(shared.json("why", number)[0]))
    assert said == ["1001 job(s) released.\n"]


def test_other_members_get_no_commands(shared, crowd, page):
    number = shared.submit("executable = /bin/true\nhold = true\nqueue 2")
    page.goto(f"/clusters/{number}")
    expect(page.locator("#causes code")).to_have_text(f"lull release {number}")
    page.context.clear_cookies()
    page.goto(f"/clusters/{number}?token={crowd.user('bob').token.for_web}")
    expect(page.locator("#causes")).to_contain_text("submitted on hold")
    expect(page.locator("#causes code")).to_have_count(0)


@pytest.mark.parametrize("last", [Exited(0), None])
def test_why_gives_the_failures_that_the_page_shows(shared, page, play, last):
    number = play([Exited(1), Exited(None, 11), Exited(1), Exited(0), FULL, last])
    shared.run("lull", "rm", f"{number}.4")
    told = {one["job"]: one for one in shared.json("why", number)}
    page.goto(f"/clusters/{number}")
    sizes = [told[f"{number}.{proc}"]["stands_for"] for proc in (0, 1, 4)]
    assert sizes == [2, 1, 1]
    expect(page.locator("#causes .size")).to_have_text(["2 jobs", "1 job", "1 job"])
    for proc, cause in zip((0, 1, 4), page.locator("#causes strong").all(), strict=True):
        assert cause.text_content() in told[f"{number}.{proc}"]["summary"]
    assert sum(one["stands_for"] for one in told.values()) == 6


def test_a_clusters_page_says_why_its_jobs_wait(shared, page):
    wants = 'requirements = Machine == "$(m)"\nqueue 2 m in (nope other nope)'
    number = shared.submit(f"executable = /bin/true\n{wants}")
    page.goto(f"/clusters/{number}")
    expect(page.locator("#waits .size")).to_have_text(["4 jobs", "2 jobs"])
    for told, row in zip(shared.json("why", number), page.locator("#waits li").all(), strict=True):
        expect(row).to_contain_text(told["causes"][0]["text"])
    assert_accessible(page)
    assert_fits_a_phone(page, f"/clusters/{number}")


@pytest.mark.parametrize("dag", ["it's.dag", "flows/x.dag"])
def test_a_failed_workflow_is_resumed_from_any_folder(shared, page, dag):
    shared.write("step.sub", "shell = echo $(JOB) >> ran; test $(JOB) = a -o -e mended\nqueue")
    shared.write(dag, "JOB a step.sub\nJOB b step.sub\nPARENT a CHILD b\n")
    (shared.folder / "mended").unlink(missing_ok=True)
    ran = shared.write("ran", "")
    number = shared.json("submit", dag, "-maxjobs", 3)["cluster"]
    shared.run("lull", "wait", number, status=1)
    command = commands_of(shared.json("why", number)[0])[-1]
    page.goto(f"/jobs/{number}")
    expect(page.locator("#why")).to_contain_text(f"rescue file, with what is not done: {command}")
    shared.write("mended", "")
    [said] = in_a_shell(shared, [command], cwd="/")
    again = re.search(r"cluster (\d+)", said)[1]
    shared.run("lull", "wait", again)
    assert ran.read_text().split() == ["a", "b", "b"]
    assert shared.json("history", again)[0]["ad"]["DAGMan_MaxJobs"] == 3


def test_a_hold_in_a_sub_workflow_shows_in_its_parent(shared, pool, page):
    shared.write("held.sub", "executable = /bin/true\nhold = true\nqueue")
    shared.write("inner.dag", "JOB deep held.sub\n")
    number = shared.json("submit", shared.write("outer.dag", "SUBDAG EXTERNAL in inner.dag"))[
        "cluster"
    ]
    [held] = wait_until(lambda: [job for job in pool.queue() if job.status == "held"])
    assert f"in which job {held.id} is held" in shared.run("lull", "why", number).stdout
    page.goto(shared.json("web", "--act")["url"])
    page.goto(f"/jobs/{number}.0")
    expect(page.locator("#node-in .badge")).to_have_text("Held")
    expect(page.locator("#why")).to_contain_text("Its only node is not done")
    expect(page.locator("#output")).to_contain_text("Nothing written yet")


def test_a_shell_job_goes_by_its_line(shared, page):
    lines = "shell = printf '%s' \"$(word)\"\nhold = true\nqueue word in (plum pear)"
    number = shared.submit(lines)
    page.goto(f"/jobs/{number}.1")
    expect(page.locator(".title .name")).to_have_text("printf '%s' \"pear\"")
    expect(page.locator(".facts")).to_contain_text(shared.json("q", number)[1]["command"])
    for _ in ("queue", "history"):
        for typed, procs in (("printf", [0, 1]), ("pear", [1])):
            page.goto(f"/jobs?q={typed}")
            assert listed(page) == [f"{number}.{proc}" for proc in procs]
        shared.empty_queue()


def test_ids_and_causes_are_found(page, play):
    number = play([Exited(0), Exited(None, 7), Exited(3), OverMemory("a gluttonous job"), None])
    for typed, procs in {
        f"{number}.1 {number}.4 {number}.9": [1, 4],
        f"{number}.1 {number}.2 sigbus": [1],
        f"{number}.1 {number}": [0, 1, 2, 3, 4],
        "SIGBUS": [1],
        f'{number} "exit code 3"': [2],
        "gluttonous": [3],
    }.items():
        page.goto(f"/jobs?q={typed}")
        assert listed(page) == [f"{number}.{proc}" for proc in procs], typed
        expect(page.locator("#tab-all span")).to_have_text(str(len(procs)))
    for address, meant in {
        f"/jobs/{number}": f"/clusters/{number}",
        f"/clusters/{number}.1": f"/jobs/{number}.1",
        "/machines/slot1@desk1": "/machines/desk1",
    }.items():
        page.goto(address)
        assert page.url.endswith(meant)


def test_a_forgotten_desktop_leads_to_its_jobs(shared, crowd, page):
    crowd.join({"gone": machine(Start="TARGET.Last =?= true")})
    table = jobs(Last="true", Requirements='Machine == "gone"')
    job = f"{shared.session().demand(requests.Submit(table))[0].cluster}.0"
    wait_until(lambda: job in shared.session().view().state.jobs)
    crowd.send([("gone", requests.Started(job, 1))])
    shared.run("lull", "drain", "gone", "--within", "1h")
    page.goto(f"/jobs/{job}")
    expect(page.locator("#drain")).to_contain_text(re.compile(r"gone is draining.* \d\d:\d\d:\d\d"))
    crowd.send(("gone", one) for one in (requests.Ended(job, 1, Exited(0)), requests.Leaving()))
    wait_until(lambda: not shared.session().view().state.machines["gone"].online)
    shared.session().demand(requests.Forget("gone"))
    page.goto("/machines/gone")
    assert listed(page) == [job]


def test_a_hold_at_exit_names_the_exit_and_a_meter_warns(shared, page, play):
    number = play([Exited(3), Exited(4)], OnExitHold="ExitCode != 0")
    shared.run("lull", "edit", f"{number}.0", "request_memory=64")
    page.goto(f"/jobs/{number}.0")
    expect(page.locator("#why h2")).to_contain_text("evaluated to TRUE, after exit code 3")
    expect(page.locator(".meter.over")).to_have_count(1)
    expect(page.locator(".timeline p").last).to_have_text("RequestMemory")
    assert shared.json("q", number)[0]["ad"]["HoldReason"].endswith("evaluated to TRUE")
    page.goto(f"/clusters/{number}")
    expect(page.locator("#causes li")).to_have_count(2)
