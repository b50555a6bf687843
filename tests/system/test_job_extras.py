"""Output that outlasts a restart, PreCmd and PostCmd, and checkpoint_destination, on a pool."""

import json
import subprocess

import pytest

from lull_events.store import views
from tests import url_servers
from tests.waiting import wait_until

KEEP = "erase_output_and_error_on_restart = false"


@pytest.fixture
def folder(shared, tmp_path):
    """A folder of the test's own, in which its job's files are."""
    (path := shared.folder / tmp_path.name).mkdir()
    return path


@pytest.fixture
def submit(shared, folder):
    def submit(script, text, **scripts):
        for name, body in (scripts | {"job": script}).items():
            shared.write(f"{folder.name}/{name}.sh", f"#!/bin/sh\n{body}\n")
        start = f"executable = {folder}/job.sh\ninitialdir = {folder}\noutput = out\nerror = err"
        return shared.submit(f"{start}\nlog = log\n{text}\nqueue\n")

    return submit


def gate(folder):
    """Shell code that says that it has got so far, and waits unless the file `go` exists."""
    return f"touch {folder}/there; until [ -e {folder}/go ]; do sleep 0.05; done 2>/dev/null"


def hold_at_gate(site, folder, job):
    wait_until((folder / "there").exists)
    site.run("condor_hold", job)
    connection = site.session().connection
    wait_until(lambda: not views.stored_job(connection, f"{job}.0").attempt)
    (folder / "go").touch()


def finish(site, job):
    site.run("condor_release", job)
    site.run("lull", "wait", job)


def held(site, job):
    def ad_if_held():
        (ad,) = json.loads(site.run("condor_q", job, "-json").stdout)
        return ad["JobStatus"] == 5 and ad

    return wait_until(ad_if_held)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (KEEP, "older\nbegan\nbegan\nended\n"),
        (f"{KEEP}\nshould_transfer_files = YES", "began\nbegan\nended\n"),
        (f"{KEEP}\nwhen_to_transfer_output = ON_EXIT_OR_EVICT", "began\nbegan\nended\n"),
        ("when_to_transfer_output = ON_EXIT_OR_EVICT", "began\nended\n"),
    ],
    ids=["in place", "by transfer", "with its files", "erased"],
)
def test_a_restart_adds_to_the_output_if_asked(shared, folder, submit, text, expected):
    for name in ("out", "err"):
        (folder / name).write_text("older\n")
    job = submit(f"say() {{ echo $1; echo $1 >&2; }}; say began; {gate(folder)}; say ended", text)
    hold_at_gate(shared, folder, job)
    finish(shared, job)
    assert (folder / "out").read_text() == (folder / "err").read_text() == expected


def test_commands_run_around_a_program_and_its_restarts(shared, folder, submit):
    text = """
        +PreCmd = "pre.sh"
        +PreArguments = "'a b' c"
        +PreEnvironment = "A='d e' TMPDIR=/x OMP_NUM_THREADS=5"
        +PostCmd = "post.sh"
        +PostArgs = "f g"
        +PostEnv = "A=h;B=i"
        environment = OWN=1
        transfer_input_files = pre.sh, post.sh
        should_transfer_files = YES
        checkpoint_exit_code = 85
    """
    job = submit(
        'echo "job $A$OWN" >> order; [ -e once ] && exit 2; touch once; exit 85',
        text,
        pre='echo "$1,$2,$A,$OWN,$OMP_NUM_THREADS,${TMPDIR#$PWD}" >> order; echo noise; exit 3',
        post='echo "$2,$A$B,$OWN,$_CONDOR_MAINJOB_EXIT_CODE" >> order; kill -USR1 $$',
    )
    shared.run("condor_wait", folder / "log")
    assert (folder / "order").read_text() == "a b,c,d e,,5,/.tmp\njob 1\njob 1\ng,hi,,2\n"
    assert (folder / "out").read_text() == ""
    names = ("ExitCode", "PreExitBySignal", "PreExitCode", "PostExitBySignal", "PostExitSignal")
    assert shared.run("condor_history", job, "-af", *names).stdout == "2 false 3 true 10\n"


def test_a_command_without_its_success_code_holds_the_job(shared, folder, submit):
    text = '+PostCmd = "post.sh"\n+SuccessPostExitCode = 0'
    ad = held(shared, job := submit("echo ran", text, post="exit 3"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["PostExitCode"]) == (44, 0, 3)
    assert "Post script failed." in ad["HoldReason"] and (folder / "out").read_text() == "ran\n"
    refusal = shared.run("lull", "edit", job, '+PostCmd="/bin/true"', status=1).stderr
    assert "PostCmd cannot be changed" in refusal


COUNTING = """
    n=$(( $(cat 'sub/a b' 2>/dev/null || echo 0) + 1 )); echo step $n
    [ $n -gt {last} ] && {{ {gate}; exit 0; }}
    mkdir -p sub; echo $n > 'sub/a b'; exit 85
"""


def counting(submit, folder, url, last, text=""):
    commands = f"checkpoint_exit_code = 85\ncheckpoint_destination = {url}\n{text}"
    return submit(COUNTING.format(last=last, gate=gate(folder)), commands)


def steps(last):
    return "".join(f"step {n}\n" for n in range(1, last + 1))


def facts_of(site, job):
    return site.run("lull", "events", "--job", f"{job}.0").stdout


def test_checkpoints_lie_in_htcondors_layout_until_the_job_has_succeeded(shared, folder, submit):
    job = counting(submit, folder, f"file://{folder}/store", 6)
    hold_at_gate(shared, folder, job)
    name = shared.run("condor_q", job, "-af", "GlobalJobId").stdout.strip().replace("#", "_")
    *older, newest = sorted((folder / "store" / name).iterdir())
    assert newest.name == "0005" and "0000" not in [one.name for one in older]
    assert (newest / "sub/a b").read_text() == "6\n"
    *lines, own = (newest / "_condor_checkpoint_MANIFEST.0005").read_bytes().splitlines(True)
    subprocess.run(["sha256sum", "-c", "--strict"], input=b"".join(lines), cwd=newest, check=True)
    assert own[:64] == subprocess.check_output(["sha256sum"], input=b"".join(lines))[:64]
    (newest / "sub/a b").write_text("9\n")
    finish(shared, job)
    assert (folder / "out").read_text() == steps(7)
    assert "a%20b is damaged" in facts_of(shared, job)
    assert [*(folder / "store").iterdir()] == []


def test_a_folder_that_is_not_mounted_costs_no_checkpoint(shared, folder, submit):
    job = counting(submit, folder, f"file://{folder}/store", 1)
    hold_at_gate(shared, folder, job)
    (folder / "store").rename(folder / "away")
    shared.run("condor_release", job)
    ad = held(shared, job)
    assert ad["HoldReasonCode"] == 13 and f"Mount {folder}/store/" in ad["HoldReason"]
    (folder / "away").rename(folder / "store")
    finish(shared, job)
    assert (folder / "out").read_text() == steps(2) and "given up" not in facts_of(shared, job)


def test_a_command_that_is_sent_is_found_beside_a_remote_folder(shared, folder, submit):
    text = f'+PreCmd = "pre.sh"\ntransfer_input_files = pre.sh\nremote_initialdir = {folder}/far'
    (folder / "far").mkdir()
    job = submit("cat made", f"{text}\nshould_transfer_files = YES", pre="echo before > made")
    shared.run("lull", "wait", job)
    assert (folder / "out").read_text() == "before\n"


def test_a_web_server_that_fails_costs_no_whole_checkpoint(shared, folder, submit):
    with url_servers.web_server() as web:
        job = counting(submit, folder, f"{web.url}/c?sig=hush", 2, "hold = true")
        name = shared.run("condor_q", job, "-af", "GlobalJobId").stdout.strip().replace("#", "_")
        web.faults[f"c/{name}/0001/_condor_checkpoint_MANIFEST.0001"] = [403]
        shared.run("condor_release", job)
        hold_at_gate(shared, folder, job)
        assert "403 Forbidden" in facts_of(shared, job)
        web.faults[f"c/{name}/0000/sub/a%20b"] = [401, "cut"]
        shared.run("condor_release", job)
        ad = held(shared, job)
        assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (13, 401)
        finish(shared, job)
        assert (folder / "out").read_text() == steps(3) and web.files == {}
        fetched = {path.split("/")[3] for method, path, _ in web.requests if method == "GET"}
        assert fetched == {"0000"} and all(one[1].endswith("?sig=hush") for one in web.requests)
    seen = facts_of(shared, job) + shared.run("condor_history", "-l", job).stdout
    assert "hush" not in seen + (folder / "log").read_text()
