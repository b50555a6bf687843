"""The owner's own commands, reloading, and the shipped policy on a live pool."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from lull_events.host.identity import peer_of
from lull_events.model import facts
from lull_workers.base.control_messages import Pause
from lull_workers.daemon import control
from lull_workers.system import addresses
from tests.programs import missing
from tests.system.gated import Jobs, output_of
from tests.system.test_owner import typing
from tests.waiting import wait_until
from tests.workers.terminal import Terminal

# Other tests load this machine, so load is put out of reach unless a test is about it.
OWNER_FIRST = """
use POLICY : OwnerFirst
NUM_CPUS = 1
StartIdleTime = 1
ContinueIdleTime = 1
BackgroundLoad = 1000
HighLoad = 1000
"""


@pytest.fixture
def up(site, monkeypatch):
    def up(**desktops):
        site.up(**desktops)
        return Jobs(site, monkeypatch)

    return up


@pytest.fixture
def terminal(site):
    with contextlib.closing(Terminal(site.folder / "tty")) as opened:
        yield opened


def running(jobs, **commands):
    [job] = jobs.submit(**commands)
    wait_until(lambda: jobs.runs(job))
    return job


def reasons(jobs, job):
    return [fact.reason for fact in jobs.facts(facts.JobPaused, job) if fact.cause == "policy"]


def is_frozen(site):
    return [job["frozen"] for job in site.json("owner", "status")[0]["jobs"]] == [True]


def test_the_owner_pauses_looks_and_resumes_with_no_token(site, up):
    jobs = up(desk1="NUM_CPUS = 2")
    job = running(jobs)
    token = site.home / "pools" / "local.token"
    hidden = token.rename(site.folder / "hidden")
    assert "paused until 20" in site.run("lull", "owner", "pause", "2h").stdout
    shown = site.run("lull", "owner", "status").stdout
    assert "takes no jobs: you paused this desktop" in shown
    assert [job, "gated.sh", "frozen"] == [
        w for w in shown.split() if w in (job, "gated.sh", "frozen")
    ]
    hidden.rename(token)

    wait_until(lambda: reasons(jobs, job) == ["owner pause"])
    wait_until(lambda: jobs.pool.machines("OwnerPaused"))
    [second] = jobs.submit()
    worker = jobs.part("worker", "desk1")
    worker.kill()
    wait_until(lambda: jobs.part("worker", "desk1") not in (None, worker))
    wait_until(
        lambda: subprocess.run(["lull", "owner", "status"], env=site.environ).returncode == 0
    )
    assert is_frozen(site) and not jobs.runs(second)

    site.run("lull", "owner", "resume")
    jobs.open_gate()
    site.run("lull", "wait")
    visits = site.json("owner", "history")
    assert sorted(visit["job"] for visit in visits) == [job, second]
    assert all(visit["usage"]["wall_ms"] > 0 and visit["program"] == "gated.sh" for visit in visits)
    assert "Nothing ran" in site.run("lull", "owner", "history", "--at", "yesterday 14:00").stdout
    site.run("lull", "down")
    assert site.json("owner", "history", "--desktop", "desk1") == visits
    assert (
        "mean desk1" in site.run("lull", "owner", "history", "--desktop", "desk", status=1).stderr
    )


def test_a_pause_ends_by_itself_and_a_bad_duration_is_refused(site, up):
    jobs = up(desk1="")
    job = running(jobs)
    assert "not a duration" in site.run("lull", "owner", "pause", "2", status=2).stderr
    site.run("lull", "owner", "pause", "2s")
    wait_until(lambda: jobs.facts(facts.JobResumed, job))


def test_a_job_may_not_pause_its_desktop(site, up):
    up(desk1="")
    assert "a job may not" in site.run("condor_run", "lull owner pause", status=1).stderr
    assert site.json("owner", "status")[0]["takes_jobs"]


def test_only_the_person_at_the_machine_may_pause_it(site, up, terminal):
    if os.getuid() != 0:
        pytest.skip("it takes root to act as other users")
    up(desk1=f"OWNER_SOURCES = terminal:{site.folder}/tty")
    os.chown(site.folder / "tty", 60001, -1)
    address = addresses.address_of("owner", (site.home / "local" / "desktops" / "desk1").resolve())

    def is_refused(uid):
        if (child := os.fork()) == 0:
            try:
                os.setuid(uid)
                os._exit(1 if control.call(address, Pause(0)).refusal else 0)
            finally:
                os._exit(2)
        return {0: False, 1: True}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

    assert (is_refused(60001), is_refused(60002)) == (False, True)


def test_a_reload_touches_no_job_and_a_bad_file_keeps_the_old_one(site, up):
    jobs = up(desk1="NUM_CPUS = 1")
    job, worker = running(jobs), jobs.part("worker", "desk1")
    site.write("desk1.conf", "NUM_CPUS = 3")
    site.run("condor_reconfig")
    assert [machine["Cpus"] for machine in jobs.pool.machines()] == [3]
    site.write("desk1.conf", "NUM_CPUS = 4\nSTART = (")
    assert "desk1.conf, line 2" in site.run("condor_reconfig", status=1).stderr
    assert [machine["Cpus"] for machine in jobs.pool.machines()] == [3]
    assert jobs.part("worker", "desk1") == worker
    assert (jobs.runs(job), reasons(jobs, job)) == (["desk1"], [])


def test_only_the_desktops_that_are_named_are_reconfigured(site, up):
    jobs = up(desk1="NUM_CPUS = 1", desk2="NUM_CPUS = 1")

    def cpus():
        return {machine["Machine"]: machine["Cpus"] for machine in jobs.pool.machines()}

    site.write("desk1.conf", "START = (")
    site.write("desk2.conf", "NUM_CPUS = 2")
    said = site.run("condor_reconfig", "slot1@desk2").stdout
    assert (said, cpus()) == ('Sent "Reconfig" command to master desk2\n', {"desk1": 1, "desk2": 2})
    assert "Can't find address" in site.run("condor_reconfig", "-name", "desk3", status=1).stderr
    site.write("desk1.conf", "NUM_CPUS = 3")
    assert len(site.run("condor_reconfig", "-all").stdout.splitlines()) == 2
    assert cpus() == {"desk1": 3, "desk2": 2}


def test_a_desktop_that_minds_its_owner_takes_no_job_while_it_can_see_nothing(site, up):
    nowhere = f"OWNER_SOURCES = terminal:{site.folder}/later/*\n"
    jobs = up(desk1=OWNER_FIRST + nowhere, desk2=nowhere)
    [waiting] = jobs.submit(on="desk1")
    running(jobs, on="desk2")
    minding, heedless = site.json("owner", "status")
    assert "no source works" in minding["why"] and not heedless["unseen"]
    assert not jobs.runs(waiting)
    (site.folder / "later").mkdir()
    wait_until(lambda: jobs.runs(waiting))


def test_a_jobs_timers_outlast_its_worker(site, up):
    jobs = up(desk1="")
    running(jobs)
    timers = site.home / "local" / "desktops" / "desk1" / "timers.json"
    saved = wait_until(lambda: timers.exists() and timers.read_text())
    worker = jobs.part("worker", "desk1")
    worker.kill()
    wait_until(lambda: jobs.part("worker", "desk1") not in (None, worker))
    site.run("lull", "up", "--detach")
    wait_until(lambda: jobs.facts(facts.JobResumed))
    site.run("lull", "owner", "resume")  # which makes the new worker save its timers
    assert timers.read_text() == saved


def test_a_named_program_counts_as_the_owner(site, up):
    program = site.folder / f"math{os.getpid()}"
    shutil.copy(shutil.which("sleep") or missing("sleep"), program)
    jobs = up(desk1=f"{OWNER_FIRST}OWNER_PROGRAMS = other, {program.name.upper()}")
    job = running(jobs)
    with subprocess.Popen([program, "600"]) as at_work:
        try:
            wait_until(lambda: reasons(jobs, job) == ["program"])
            assert "OWNER_PROGRAMS" in site.run("lull", "owner", "status").stdout
        finally:
            at_work.kill()
    jobs.open_gate()
    site.run("lull", "wait")
    assert (site.folder / f"{job}.out").read_text() == output_of()


def test_a_long_frozen_job_gets_its_soft_signal_and_moves_once_a_machine_is_free(
    site, up, terminal
):
    watched = f"OWNER_SOURCES = terminal:{site.folder}/tty\nMaxSuspendTime = 1\n"
    jobs = up(desk1=f"{OWNER_FIRST}{watched}ContinueIdleTime = 600")
    script = 'trap "echo saved >> notes; exit 1" USR1; echo $LULL_MACHINE >> notes'
    script += "; until [ -e gate ]; do sleep 0.05; done"
    cluster = jobs.pool.submit(
        {"executable": "/bin/sh", "arguments": ["-c", script], "kill_sig": "USR1"}
    )
    wait_until(lambda: jobs.lines("notes"))
    terminal.type("x")
    wait_until(lambda: reasons(jobs, "1.0") == ["terminal"])
    assert site.json("owner", "status")[0]["last_source"] == "terminal"

    site.run("lull", "up", "--detach", "--desktop", "desk2")
    wait_until(lambda: len(jobs.lines("notes")) == 3)
    jobs.open_gate()
    assert cluster.wait(60)[0].exit_code == 0
    assert jobs.lines("notes") == ["desk1", "saved", "desk2"]


def test_the_machines_rank_preempts_under_htcondors_policy(site, up):
    config = (
        'use POLICY : Desktop\nNUM_CPUS = 1\nSTART = True\nSUSPEND = False\nRANK = Team =?= "ours"'
    )
    jobs = up(desk1=config)
    guest = running(jobs)
    [own] = jobs.pool.submit({"executable": "/bin/true", "+Team": '"ours"'}).wait(60)
    assert own.exit_code == 0
    assert "RANK" in jobs.facts(facts.JobPreempted, guest)[0].reason


@pytest.mark.cgroups
def test_falling_capacity_confines_running_jobs_and_admits_no_other(site, up, terminal):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it takes two CPUs to see jobs confined to one")
    live = "if (KeyboardIdle < 4)\nNUM_CPUS = 1\nelse\nNUM_CPUS = 3\nendif\n"
    jobs = up(desk1=f"OWNER_SOURCES = terminal:{site.folder}/tty\n{live}")
    both = [running(jobs), running(jobs)]
    pids = [int(wait_until(lambda job=job: jobs.lines(f"{job}.pids"))[0]) for job in both]

    def cpus_in_use():
        return len(set().union(*map(os.sched_getaffinity, pids)))

    with typing(terminal):
        wait_until(lambda: cpus_in_use() == 1)
        wait_until(lambda: jobs.pool.machines("Cpus == 1"))
        wait_until(lambda: "confined to 1" in site.run("lull", "owner", "status").stdout)
        [third] = jobs.submit()
        assert [job.status for job in jobs.pool.queue()] == ["running", "running", "idle"]
    wait_until(lambda: jobs.runs(third) and cpus_in_use() > 1)
    assert not jobs.facts(facts.JobPreempted) and not any(reasons(jobs, job) for job in both)


@pytest.mark.cgroups
def test_the_doctor_says_what_is_weaker_without_cgroups(site, up):
    up(desk1="BASE_CGROUP =")
    weaker = [finding for finding in site.json("doctor") if finding["state"] == "weaker"]
    assert any(found["check"] == "limits" and "cgroup" in found["detail"] for found in weaker)


def test_a_hung_worker_is_named_and_the_others_are_served(site, up):
    up(desk1="NUM_CPUS = 1", desk2="NUM_CPUS = 1")
    folder = site.home / "local" / "desktops" / "desk2"
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(addresses.address_of("owner", folder))
        worker = psutil.Process(peer_of(link)[0])
    worker.suspend()
    try:
        paused = site.run("lull", "owner", "pause", status=1)
        asked = site.run("lull", "owner", "status", "--desktop", "desk2", status=1)
    finally:
        worker.resume()
    assert paused.stdout.startswith("desk1 is paused")
    assert "desk2 does not answer" in paused.stderr and "desk2 does not answer" in asked.stderr


def test_reconfig_says_when_jobs_no_longer_yield_and_when_a_file_is_bad(site, up):
    up(desk1=OWNER_FIRST)
    told = site.run("condor_config_val", "-name", "desk1", "-v", "HighLoad").stdout
    assert told.startswith("HighLoad = 1000\n")
    file = Path(told.partition(" # at: ")[2].partition(", line")[0])
    file.write_text("START = (")
    assert "The old settings stay." in site.run("condor_reconfig", status=1).stderr
    file.write_text("")
    assert "no longer will" in site.run("condor_reconfig").stderr
    wait_until(lambda: "Jobs go on while the owner" in site.run("lull", "doctor").stdout)
    for moment in ("now", "2pm", "yesterday 2:30 PM", "2026-03-01 2pm", "2026-03-01"):
        assert site.json("owner", "history", "--at", moment) == []
