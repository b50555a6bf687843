"""The owner types on a real terminal, and the jobs give way."""

import contextlib
import json
import threading

import pytest

from lull_events.model import facts
from tests.system.gated import Jobs, is_alive, output_of
from tests.system.site import contents
from tests.waiting import wait_until
from tests.workers.terminal import Terminal

pytestmark = pytest.mark.cgroups

GIVING_WAY = """
START = KeyboardIdle >= 2
SUSPEND = KeyboardIdle < 2
CONTINUE = KeyboardIdle >= 2
"""
SUSPENDED, UNSUSPENDED = "010", "011"


@pytest.fixture
def terminal(site):
    with contextlib.ExitStack() as opened:
        yield lambda name, **how: opened.enter_context(
            contextlib.closing(Terminal(site.folder / name, **how))
        )


@pytest.fixture
def up(site, monkeypatch):
    """The owner of desk1 has the terminals tty*. Nobody ever sits at desk2."""

    def up(config=GIVING_WAY):
        watched = f"OWNER_SOURCES = terminal:{site.folder}/tty*\n"
        site.up(desk1=f"NUM_CPUS = 2\n{watched}{config}", desk2=f"NUM_CPUS = 2\n{GIVING_WAY}")
        return Jobs(site, monkeypatch)

    return up


@contextlib.contextmanager
def typing(terminal, text="x"):
    gone = threading.Event()

    def go_on():
        while not gone.wait(0.05):
            terminal.type(text)

    typist = threading.Thread(target=go_on)
    typist.start()
    try:
        yield
    finally:
        gone.set()
        typist.join()


def pauses(jobs, job):
    """Only those for the owner: on a loaded machine, a silent worker causes pauses too."""
    return [fact for fact in jobs.facts(facts.JobPaused, job) if fact.cause == "policy"]


def status(site):
    words = ("-constraint", 'Machine == "desk1"', "-af", "State", "Activity", "KeyboardIdle")
    state, activity, idle_s = site.run("condor_status", *words).stdout.split()
    return state, activity, int(idle_s)


@pytest.mark.parametrize("freezer", ["", "BASE_CGROUP ="], ids=["cgroups", "signals"])
def test_input_freezes_the_whole_tree_and_it_resumes_with_nothing_lost(site, up, terminal, freezer):
    keyboard = terminal("tty1")
    jobs = up(GIVING_WAY + freezer)
    [job] = jobs.submit(on="desk1", arguments="family 500")
    [control] = jobs.submit(on="desk2", arguments="alone 500")
    family = jobs.family(job)

    with typing(keyboard, "hunter2"):
        [pause] = wait_until(lambda: pauses(jobs, job))
        assert pause.processes >= len(family)
        wait_until(lambda: jobs.stands_still(job, control))
        frozen = jobs.beats(job)
        wait_until(lambda: status(site) == ("Claimed", "Suspended", 0))
        jobs.let_beat(control, 8, ["main"])
        assert jobs.beats(job) == frozen

    jobs.let_beat(job, 2)
    wait_until(lambda: (now := status(site))[:2] == ("Claimed", "Busy") and now[2] >= 2)
    jobs.open_gate()
    wait_until(lambda: "005" in jobs.log_events(job) and "005" in jobs.log_events(control))
    assert not any(map(is_alive, family))
    outputs = [(site.folder / f"{one}.out").read_text() for one in (job, control)]
    assert outputs == [output_of(500)] * 2
    assert (jobs.runs(job), pauses(jobs, control)) == (["desk1"], [])
    assert jobs.log_events(job)[:4] == ["000", "001", SUSPENDED, UNSUSPENDED]
    assert "hunter2" not in json.dumps(site.events())
    assert [path for path, data in contents(site.home).items() if b"hunter2" in data] == []


def test_output_is_not_input_but_a_new_terminal_and_dev_tty_count(up, terminal):
    screen = terminal("tty1")
    jobs = up()
    [job] = jobs.submit(on="desk1")
    for _ in range(10):
        screen.show("compiling")
        jobs.let_beat(job, 1, ["main"])
    assert (pauses(jobs, job), jobs.facts(facts.MachineBusy)) == ([], [])

    for name, how in (("tty2", {}), ("tty3", {"through_dev_tty": True})):
        before = len(pauses(jobs, job))
        with typing(terminal(name, **how)):
            wait_until(lambda: len(pauses(jobs, job)) > before)  # noqa: B023
        wait_until(lambda: jobs.pool.queue(job)[0].status == "running")


def test_no_job_starts_while_the_owner_is_present(site, up, terminal):
    keyboard = terminal("tty1")
    jobs = up()
    jobs.open_gate()
    assert status(site)[:2] == ("Unclaimed", "Idle")
    with typing(keyboard):
        wait_until(lambda: status(site) == ("Owner", "Idle", 0))
        [waiting] = jobs.submit(on="desk1")
        others = jobs.submit(4)
        wait_until(lambda: len(jobs.facts(facts.JobCompleted)) == 4)
        assert [jobs.runs(job) for job in (waiting, *others)] == [[]] + [["desk2"]] * 4
    wait_until(lambda: jobs.facts(facts.JobCompleted, waiting))
    assert jobs.runs(waiting) == ["desk1"]


def test_preempt_evicts_and_the_job_runs_again_elsewhere(site, up, terminal):
    keyboard = terminal("tty1")
    jobs = up(GIVING_WAY + 'PREEMPT = Activity == "Suspended" && $(ActivityTimer) >= 1')
    [job] = jobs.submit(arguments="family", rank='Machine == "desk1"')
    family = jobs.family(job)
    with typing(keyboard):
        wait_until(lambda: jobs.runs(job) == ["desk1", "desk2"])
        assert not any(map(is_alive, family))
    jobs.open_gate()
    wait_until(lambda: "005" in jobs.log_events(job))
    assert jobs.log_events(job) == ["000", "001", SUSPENDED, UNSUSPENDED, "004", "001", "005"]
    [eviction] = jobs.facts(facts.JobPreempted)
    assert (eviction.machine, eviction.reason) == ("desk1", "PREEMPT expression evaluated to True")
    assert (site.folder / f"{job}.out").read_text() == output_of()


def test_a_job_gives_way_while_redis_is_stopped_and_the_pool_hears_later(up, terminal):
    keyboard = terminal("tty1")
    jobs = up()
    [job], [control] = jobs.submit(on="desk1", arguments="family"), jobs.submit(on="desk2")
    jobs.family(job)
    jobs.let_beat(control, 1, ["main"])
    redis = jobs.part("redis")
    redis.suspend()
    try:
        with typing(keyboard):
            wait_until(lambda: jobs.stands_still(job, control))
        jobs.let_beat(job, 2)
    finally:
        redis.resume()
    wait_until(lambda: jobs.facts(facts.JobResumed, job))
    paused, resumed = pauses(jobs, job)[0], jobs.facts(facts.JobResumed, job)[0]
    assert paused.machine == "desk1"
    assert paused.late_ms >= resumed.paused_ms > 0


def test_a_new_worker_keeps_the_job_frozen_for_the_owner(up, terminal):
    keyboard = terminal("tty1")
    jobs = up()
    [job], [control] = jobs.submit(on="desk1", arguments="family"), jobs.submit(on="desk2")
    jobs.family(job)
    with typing(keyboard):
        wait_until(lambda: pauses(jobs, job) and jobs.stands_still(job, control))
        frozen = jobs.beats(job)
        jobs.part("worker", "desk1").kill()
        [waiting] = jobs.submit(on="desk1")
        jobs.site.run("lull", "up", "--detach")
        jobs.let_beat(control, 30, ["main"])
        assert (jobs.beats(job), jobs.runs(waiting)) == (frozen, [])
    jobs.let_beat(job, 2)
