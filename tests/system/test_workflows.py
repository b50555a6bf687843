"""Workflows in a real pool, against what the real DAGMan did with the same files."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import requests

import lull
from tests.data.dags import record
from tests.recordings import DATA
from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 4"}
ANSWERS = json.loads((DATA / "dags/answers.json").read_text())
GATE = '#!/bin/sh\necho "$1" >> began\nwhile [ ! -e "$1.go" ]; do sleep 0.05; done\n'


def began(site):
    path = site.folder / "began"
    return path.read_text().split() if path.exists() else []


@pytest.fixture
def gated(shared):
    """Each node of gate.sub runs until its file NAME.go exists."""
    for old in (*shared.folder.glob("*.go"), *shared.folder.glob("began")):
        old.unlink()
    shared.write("gate", GATE)
    shared.write("gate.sub", "executable = gate\narguments = $(JOB)\nqueue\n")
    return shared


def run_to_its_end(site, folder, flags):
    log = folder / "x.dag.dagman.log"
    said = site.run("condor_submit_dag", *flags, "x.dag", cwd=folder).stdout
    cluster = int(re.search(r"cluster (\d+)", said)[1])
    site.run("condor_wait", "-wait", 60, log.name, cwd=folder)  # which may not wait for a late log
    wait_until(lambda: f"005 ({cluster:03}." in log.read_text())


@pytest.mark.parametrize("name", record.GIVEN["cases"])
def test_it_does_what_dagman_did(shared, tmp_path, name):
    case = record.GIVEN["cases"][name]
    record.lay_out(name, tmp_path)
    for run, theirs in enumerate(ANSWERS[name]):
        earlier = ANSWERS[name][:run]
        if earlier and earlier[-1]["exit_code"] == 0:
            # DAGMan goes by a rescue file that a success has outdated. Lull runs every node.
            theirs = theirs | {"trace": [*{node for one in earlier for node in one["trace"]}]}
        run_to_its_end(shared, tmp_path, case.get("flags", ()))
        ours = record.observed(tmp_path)
        if not case.get("ordered"):
            ours["trace"].sort()
            theirs["trace"].sort()
        assert ours == theirs


def test_it_is_shown_and_explained_and_outlives_its_scheduler(gated):
    fan = [f"<b>{n}" for n in range(6)]
    lines = [f"JOB {name} gate.sub" for name in ("first", "last")]
    lines += [f"JOB {name} gate.sub NOOP" for name in fan]
    lines += [f"PARENT first CHILD {' '.join(fan)}", f"PARENT {' '.join(fan)} CHILD last"]
    gated.write("shown.dag", "\n".join(lines))
    number = gated.json("submit", "shown.dag")["cluster"]
    wait_until(lambda: began(gated) == ["first"])
    assert "already running" in gated.run("condor_submit_dag", "shown.dag", status=1).stderr
    tree = gated.run("condor_q", "-dag", "-nobatch", number).stdout
    assert "OWNER/NODENAME" in tree
    assert f"{number + 1:>4}.0    |-first " in tree
    (batch,) = [row for row in gated.run("condor_q").stdout.splitlines() if "shown.dag" in row]
    assert batch.split()[1] == f"shown.dag+{number}"
    assert batch.split()[4:] == ["_", "1", "_", "8", f"{number + 1}.0"]
    assert "node <b>0 waits for first" in gated.run("lull", "why", number).stdout
    assert "<b>4 and 1 more" in gated.run("lull", "why", number, "--node", "last").stdout
    address = gated.json("info")["web_url"].replace("/?", f"/jobs/{number}.0?")
    page = requests.get(address, timeout=30).text
    assert "0 of 6 done" in page
    assert "&lt;b&gt;0 … &lt;b&gt;5" in page

    gated.write("first.go", "")
    wait_until(lambda: began(gated) == ["first", "last"])
    os.kill(gated.pid("scheduler"), signal.SIGKILL)
    gated.write("last.go", "")
    gated.run("lull", "wait", number, "--timeout", 60)
    assert began(gated) == ["first", "last"]
    assert "6 of 6 done" in requests.get(address, timeout=30).text


def test_removal_ends_scripts_and_jobs_and_leaves_a_rescue_file(gated):
    gated.write("pid", "#!/bin/sh\necho $$ > script.pid\nexec ./gate script\n")
    gated.write("gone.dag", "JOB a gate.sub\nJOB b gate.sub\nJOB c gate.sub\nSCRIPT PRE c pid\n")
    gated.write("a.go", "")
    number = gated.json("submit", "gone.dag")["cluster"]
    wait_until(lambda: gated.json("q", number)[0]["ad"]["DAG_NodesDone"] == 1)
    wait_until(lambda: sorted(began(gated)) == ["a", "b", "script"])
    gated.run("condor_rm", number)
    gated.run("lull", "wait", number, "--timeout", 60, status=1)
    assert gated.json("q") == []
    assert (gated.folder / "gone.dag.rescue001").read_text().endswith("\n\nDONE a\n")
    script = Path("/proc", (gated.folder / "script.pid").read_text().strip())
    wait_until(lambda: not script.exists())

    gated.write("b.go", ""), gated.write("c.go", ""), gated.write("script.go", "")
    gated.run("lull", "wait", gated.json("submit", "gone.dag", "-force")["cluster"])
    assert began(gated).count("a") == 2
    assert [path.name for path in gated.folder.glob("gone.dag.res*")] == ["gone.dag.rescue001.old"]


def test_a_second_removal_cuts_the_final_node_short_and_keeps_what_is_done(gated):
    gated.write("twice.dag", "JOB a gate.sub\nJOB b gate.sub\nPARENT a CHILD b\nFINAL z gate.sub\n")
    gated.write("a.go", "")
    number = gated.json("submit", "twice.dag")["cluster"]
    for running in ("b", "z"):
        wait_until(lambda running=running: running in began(gated))
        gated.run("lull", "rm", number)
    gated.run("lull", "wait", number, "--timeout", 60, status=1)
    assert (gated.folder / "twice.dag.rescue001").read_text().endswith("\n\nDONE a\n")


def test_a_script_is_run_again_after_its_worker_has_died(gated):
    gated.write("again.dag", "JOB a gate.sub\nSCRIPT PRE a gate script\n")
    number = gated.json("submit", "again.dag")["cluster"]
    wait_until(lambda: began(gated) == ["script"])
    os.kill(gated.pid("worker"), signal.SIGKILL)
    wait_until(lambda: began(gated) == ["script", "script"])
    gated.write("script.go", ""), gated.write("a.go", "")
    gated.run("lull", "wait", number, "--timeout", 60)
    assert began(gated) == ["script", "script", "a"]


def test_a_failure_is_told_with_its_cause(shared):
    shared.write("bad.sub", "executable = nowhere\nqueue\n")
    shared.write("bad.dag", "JOB a bad.sub\n")
    number = shared.json("submit", "bad.dag")["cluster"]
    said = shared.run("lull", "wait", number, "--timeout", 60, status=1).stderr
    assert "node a failed: it could not be submitted: bad.sub, line 1" in said


def test_scripts_faults_are_named_and_a_success_retires_the_rescue_file(shared):
    faults = {
        "crlf": ("#!/bin/sh\r\n", "has CRLF"),
        "bare": ("true\n", "is not a program. A script needs a first line"),
        "lost": ("#!/no/such\n", "is there, but the interpreter"),
        "shut": ("#!/bin/sh\n", "is not executable"),
    }
    for name, (text, _) in faults.items():
        (shared.folder / name).write_bytes(text.encode())
        (shared.folder / name).chmod(0o644 if name == "shut" else 0o755)
    nodes = "".join(f"JOB {name} none NOOP\n" for name in ("fine", *faults))
    shared.write("old.dag", nodes + "".join(f"SCRIPT PRE {n} {n}\n" for n in faults))
    (shared.folder / "notes").mkdir()
    first = shared.json("submit", "old.dag", "-outfile_dir", "notes")["cluster"]
    said = shared.run("lull", "wait", first, "--timeout", 60, status=1).stderr
    assert "1 more failed (see " in said
    notes = (shared.folder / "notes/old.dag.dagman.out").read_text()
    for name, (_, cause) in faults.items():
        assert f"{name} has failed: its PRE script failed: {shared.folder / name} {cause}" in notes
    assert "node fine is done" in shared.run("lull", "why", first, "--node", "fine").stdout
    assert "node bare has failed" in shared.run("lull", "why", first, "--node", "bare").stdout

    shared.write("old.dag", nodes)
    second = shared.json("submit", "old.dag")
    shared.run("lull", "wait", second["cluster"], "--timeout", 60)
    again = shared.run("condor_submit_dag", "old.dag")
    assert "rescue" not in again.stdout + again.stderr
    shared.run("lull", "wait", again.stdout.split("cluster ")[1].split(".")[0], "--timeout", 60)
    third = shared.json("submit", "old.dag")
    assert (second["rescue"], third["rescue"]) == (1, 0)
    shared.run("lull", "wait", third["cluster"], "--timeout", 60)
    told = shared.run("lull", "why", first, second["cluster"], 99999)
    assert told.stdout.count("is a workflow that has ended") == 2
    assert "no job 99999" in told.stderr


def test_a_held_node_is_told_of_and_a_limit_is_edited(shared, pool):
    shared.write("held.sub", "executable = /bin/true\nhold = true\nnotification = always\nqueue\n")
    shared.write("held.dag", "JOB a held.sub\nJOB b held.sub\n")
    for words, advice in {
        "condor_submit held.dag": "Give it to condor_submit_dag.",
        "condor_submit_dag held.sub": "Give it to condor_submit.",
        "condor_submit_dag -append x=1 held.dag": "does not support -append",
    }.items():
        assert advice in shared.run(*words.split(), status=1).stderr
    number = shared.json("submit", "held.dag", "-maxjobs", 1, "-suppress_notification")["cluster"]
    (node,) = wait_until(lambda: pool.queue(number + 1))
    assert node["JobNotification"] == 0
    with shared.start("lull", "wait", number, "--timeout", 60) as waiting:
        try:
            assert f"{node.id} (node a) is held, and waited for" in waiting.stderr.readline()
        finally:
            waiting.kill()
    shared.run("condor_qedit", number, "DAGMan_MaxJobs", "many", status=1)
    shared.run("condor_qedit", number, "dagman_maxjobs", 2)
    wait_until(lambda: pool.queue(number + 2))


def test_jobs_run_after_others_even_those_that_have_left(pool, gated):
    gone = pool.submit({"executable": "/bin/true"}).wait(60)
    first = pool.submit({"executable": "gate", "arguments": "first"})
    second = pool.submit({"executable": "gate", "arguments": "second"}, after=[*gone, first])
    third = gated.json("submit", "gate.sub", "JOB=third", "--after", second.id)["cluster"]
    assert f"it runs after {first.id}" in gated.run("lull", "why", second.id).stdout
    gated.write("first.go", "")
    wait_until(lambda: began(gated) == ["first", "second"])
    pool.remove(second)
    (doomed,) = pool.cluster(third).wait(60)
    assert doomed.reason == f"it was to run after {second.id}.0, which was removed"
    for after, words in ((doomed, "has failed or was removed"), (10**6, "there is no job")):
        with pytest.raises(lull.Refused, match=words):
            pool.submit({"executable": "/bin/true"}, after=after)
