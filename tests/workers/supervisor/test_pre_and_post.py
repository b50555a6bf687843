"""PreCmd and PostCmd under real supervisors."""

import os

import pytest

from lull_events.model.requests import CommandExited, Exited, Paused, Started, Stopped
from lull_workers.base.protocol import CheckpointSpec, CommandSpec, Stop
from tests.workers.supervised import Supervised

WAIT = "touch there; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(scope="module")
def _desktop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desktop")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        desktop = Supervised(folder, None)
        yield desktop
        desktop.close()


@pytest.fixture
def desktop(_desktop):
    yield _desktop
    _desktop.end_all()
    for name in ("there", "go", "post"):
        (_desktop.folder / name).unlink(missing_ok=True)


def command(stage, script, success=None):
    return {stage.lower(): CommandSpec(stage, ["/bin/sh", "-c", script], {}, success)}


def exits(desktop, key):
    reports = (one for one in desktop.updates if isinstance(one, CommandExited))
    return {one.stage: one.exited for one in reports if one.job == key[0]}


@pytest.mark.parametrize("stage", ["Pre", "Post"])
def test_a_command_is_frozen_and_billed_with_the_job(desktop, stage):
    spin = "until [ $(cut -d' ' -f14 /proc/$$/stat) -ge 10 ]; do i=0; {}; done"
    work = spin.format("while [ $((i+=1)) -lt 9999 ]; do :; done")
    job = desktop.start("/bin/true", **command(stage, f"{work}; echo $$ > post; {WAIT}"))
    desktop.report_of(job, Started)
    desktop.until((desktop.folder / "there").exists)
    desktop.instruct(job, pause=True)
    desktop.report_of(job, Paused)
    with open(f"/proc/{int((desktop.folder / 'post').read_text())}/stat", "rb", 0) as stat:
        # A shell that has called vfork waits for its stopped child in state D.
        desktop.until(lambda: os.pread(stat.fileno(), 200, 0).split()[2] in b"TD")
    (desktop.folder / "go").touch()
    desktop.instruct(job)
    end = desktop.end(job)
    assert end.outcome == Exited(0) and end.usage.user_cpu_ms >= 90


@pytest.mark.parametrize(("script", "success"), [("exit 85", 0), ("kill $$", 15), ("exit 0", -15)])
def test_no_program_follows_a_precmd_that_has_failed(desktop, script, success):
    commands = command("Pre", script, success) | command("Post", "true")
    job = desktop.start("/bin/echo", "ran", checkpointing=CheckpointSpec(exit_code=85), **commands)
    assert desktop.end(job).outcome.code == 43
    assert desktop.output(job) == [] and [*exits(desktop, job)] == ["Pre"]


def test_no_program_follows_a_precmd_during_which_the_job_was_stopped(desktop):
    job = desktop.start("/bin/echo", "ran", **command("Pre", WAIT))
    desktop.until((desktop.folder / "there").exists)
    desktop.supervisors.instruct(job, Stop("evicted", grace_ms=60_000))
    assert desktop.end(job).outcome == Stopped("evicted") and desktop.output(job) == []


def test_a_postcmd_runs_in_the_grace_of_an_eviction(desktop):
    post = command("Post", "echo $_CONDOR_MAINJOB_EXIT_SIGNAL > post", success=1)
    job = desktop.start("/bin/sh", "-c", WAIT, **post)
    desktop.until((desktop.folder / "there").exists)
    desktop.supervisors.instruct(job, Stop("evicted", grace_ms=60_000))
    assert desktop.end(job).outcome == Stopped("evicted")
    assert (desktop.folder / "post").read_text() == "15\n"


def test_a_programs_signal_stays_its_result(desktop):
    job = desktop.start("/bin/sh", "-c", "kill -USR1 0", **command("Post", "kill $$", success=-15))
    assert desktop.end(job).outcome == Exited(signal=10)
    assert exits(desktop, job) == {"Post": Exited(signal=15)}


@pytest.mark.parametrize(("missing", "code"), [("Pre", 6), ("program", 6), ("Post", 44)])
def test_whatever_cannot_be_started_is_named(desktop, missing, code):
    path = {n: f"/no/{n}" if n == missing else "/bin/true" for n in ("Pre", "program", "Post")}
    commands = {n.lower(): CommandSpec(n, [path[n]], {}, None) for n in ("Pre", "Post")}
    outcome = desktop.end(desktop.start(path["program"], **commands)).outcome
    assert (outcome.code, outcome.subcode) == (code, 2) and f"/no/{missing}" in outcome.reason


def test_the_commands_of_a_pinned_job_run_once(desktop):
    cpu, commands = min(os.sched_getaffinity(0)), command("Post", "echo post >> post")
    commands |= command("Pre", "echo pre >> post")
    job = desktop.start("/bin/sh", "-c", "echo task >> post", masks=[[cpu], [cpu]], **commands)
    assert desktop.end(job).outcome == Exited(0)
    assert (desktop.folder / "post").read_text().split() == ["pre", "task", "task", "post"]
