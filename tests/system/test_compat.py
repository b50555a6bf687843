"""`lull compat`, and where Lull's bindings do more than HTCondor's, or refuse."""

import os
import signal
import sys
import textwrap

import pytest

from lull import htcondor2
from lull.client.session import Session
from lull.htcondor2 import HTCondorException, JobAction, Submit
from lull.htcondor2 import version1 as htcondor
from lull.htcondor2.engine.jobs import selection_for
from tests.tool_venvs import programs_of
from tests.waiting import wait_until

HELD = {"executable": "/bin/sleep", "arguments": "600", "hold": "true"}


@pytest.fixture
def schedd(pool):
    return htcondor2.Schedd()


@pytest.fixture
def compat(shared):
    """The command that runs code in a venv which has the real package, and not Lull."""
    python = programs_of("htcondor2") / "python"

    def command(code):
        script = shared.write("program.py", f"HELD = {HELD}\n{textwrap.dedent(code)}")
        return "lull", "compat", "--", python, script

    return command


def test_children_threads_and_forks_reach_lull(shared, compat):
    code = """
        import concurrent.futures as futures, importlib.util, os, subprocess, sys
        import classad, classad2, htcondor, htcondor2

        def submitted(n):
            result = htcondor2.Schedd().submit(htcondor2.Submit({**HELD, "+N": n}))
            return htcondor2.Schedd().query(f"ClusterId == {result.cluster()}")[0]

        assert not importlib.util.find_spec("lull") and htcondor2.classad is classad2
        assert submitted(0)["N"] == 0
        for kind in futures.ThreadPoolExecutor, futures.ProcessPoolExecutor:
            with kind(3) as executor:
                assert [ad["N"] for ad in executor.map(submitted, range(9))] == [*range(9)]
        os.makedirs("elsewhere", exist_ok=True)
        os.chdir("elsewhere")
        assert submitted(0)["Iwd"] == os.getcwd()
        subprocess.run([sys.executable, "-c", "import htcondor; print(htcondor.version())"])
        sys.exit(7)
    """
    done = shared.run(*compat(code), status=7)
    assert " Lull " in done.stdout and done.stderr == ""


def test_jobs_can_be_removed_after_ctrl_c(shared, pool, compat):
    code = """
        import htcondor2, os, signal
        schedd = htcondor2.Schedd()
        cluster = schedd.submit(htcondor2.Submit(HELD), count=3).cluster()
        try:
            print(flush=True)
            while True:
                schedd.query()
        except KeyboardInterrupt:
            print(schedd.act(htcondor2.JobAction.Remove, cluster)["TotalSuccess"])
    """
    with shared.start(*compat(code), start_new_session=True) as program:
        program.stdout.readline()
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate(timeout=60) == ("3\n", "")


def test_the_users_sitecustomize_runs_and_jobs_get_the_environment_as_it_was(shared, pool, compat):
    own = shared.write("own/sitecustomize.py", "MARK = 'mine'").parent
    code = """
        import htcondor2, os, sitecustomize, subprocess
        print(sitecustomize.MARK)
        job = htcondor2.Submit(executable="/usr/bin/env", getenv="true", output="$(Cluster).env")
        print(htcondor2.Schedd().submit(job).cluster(), flush=True)
        subprocess.run(["condor_submit", "-terse"], input=str(job), text=True)
    """
    printed = shared.run(*compat(code), env=shared.environ | {"PYTHONPATH": str(own)}).stdout
    mark, *jobs = (line.partition(".")[0] for line in printed.splitlines())
    assert (mark, len(jobs)) == ("mine", 2)
    for cluster in jobs:
        variables = pool.cluster(int(cluster)).wait(60)[0].stdout
        assert f"\nPYTHONPATH={own}\n" in f"\n{variables}" and "LULL_COMPAT" not in variables


def test_a_job_that_is_handed_the_variables_keeps_the_real_package(shared, pool, compat):
    code = """
        import htcondor2, os, sys
        copied = " ".join(f"'{name}={os.environ[name]}'" for name in ("PYTHONPATH", "LULL_COMPAT"))
        code = "import htcondor2; print(htcondor2.version())"
        job = {"executable": sys.executable, "arguments": f"\\"-c '{code}'\\"", "output": "version"}
        print(htcondor2.Schedd().submit(htcondor2.Submit(job, environment=f'"{copied}"')).cluster())
    """
    (job,) = pool.cluster(int(shared.run(*compat(code)).stdout)).wait(60)
    assert job.stdout.startswith("$CondorVersion: 25.14.1 ")


def test_a_workflow_that_the_real_package_writes(shared, pool, compat):
    code = """
        import htcondor2
        from htcondor2 import dags
        dag, job = dags.DAG(), htcondor2.Submit(executable="/bin/sh", arguments="step.sh $(name)")
        first = dag.layer(name="first", submit_description=job, vars=[{"name": "a"}])
        first.child_layer(name="second", submit_description=job, vars=[{"name": "b"}])
        workflow = htcondor2.Submit.from_dag(dags.write_dag(dag, "."), {"force": 1, "MaxJobs": 2})
        workflow["+Project"] = '"mine"'
        print(htcondor2.Schedd().submit(workflow).cluster())
    """
    shared.write("step.sh", "echo $1 >> steps")
    (job,) = pool.cluster(int(shared.run(*compat(code)).stdout)).wait(60)
    assert (job.exit_code, job["Project"], job["DAGMan_MaxJobs"]) == (0, "mine", 2)
    assert (shared.folder / "steps").read_text() == "a\nb\n"


def test_without_a_pool_or_a_program(site):
    assert "put 'python' before it" in site.run("lull", "compat", "absent.py", status=1).stderr
    code = "import htcondor as h\ntry: h.Schedd()\nexcept h.HTCondorLocateError as e: print(e)"
    assert "lull up" in site.run("lull", "compat", sys.executable, "-c", code).stdout


@pytest.mark.parametrize(
    ("constraint", "targets"),
    [
        ("ClusterId == 5", {(5, None)}),
        ("(procid == 0) && MY.ClusterId =?= 5 && Owner != undefined", {(5, 0)}),
        (
            "ClusterId == 5 && (ProcId == 1 || ProcId == 2) || 6 == ClusterId",
            {(5, 1), (5, 2), (6, None)},
        ),
        ("member(ClusterId, {1, 2}) && JobStatus == 2", {(1, None), (2, None)}),
        ("ClusterId == 5 || JobStatus == 2", set()),
        ("ClusterId != 5", set()),
        ("!(ClusterId == 5)", set()),
        ("TARGET.ClusterId == 5", set()),
        ("ProcId == 0", set()),
    ],
)
def test_the_jobs_that_a_constraint_names(constraint, targets):
    selection = selection_for(constraint)
    assert selection.targets == targets
    assert targets or selection.constraint == constraint


def test_polling_reads_neither_the_whole_queue_nor_the_whole_history(schedd, monkeypatch):
    a, b, c = (schedd.submit(Submit(HELD), count=2).cluster() for _ in range(3))
    asked, get = [], Session.get
    monkeypatch.setattr(Session, "get", lambda *call: asked.append(call[2]) or get(*call))
    monkeypatch.delattr(Session, "view")
    assert len(schedd.query(f"ClusterId == {a} && ProcId == 1")) == 1
    assert schedd.query(limit=0) == []
    assert schedd.edit(f"(ClusterId == {a})", "Killed", "true") == 2
    assert schedd.act(JobAction.Remove, [str(a), f"{b}.0", str(c)])["TotalSuccess"] == 5
    found = schedd.history(f"ClusterId == {a} || ClusterId == {b}", since=2_000_000_000)
    assert sorted(ad["ClusterId"] for ad in found) == [a, a, b]
    assert {query["cluster"] for query in asked} == {a, b, 2_000_000_000}


def test_odd_items_and_values_stay_what_they_are(schedd):
    rows = [("", "b"), ("a", ""), ("", ""), ("#a", "b\\"), (")", "c, d")]
    job = Submit({**HELD, "+Both": 'size("$(a)|$(b).")', "+Lines": "1 +\n2"})
    cluster = schedd.submit(job, itemdata=[{"a": a, "b": b} for a, b in rows]).cluster()
    ads = schedd.query(f"ClusterId == {cluster}")
    assert [ad.eval("Both") for ad in ads] == [len(a + b) + 2 for a, b in rows]
    assert ads[0].eval("Lines") == 3 and dict(Submit(str(job))) == dict(job)


def test_a_transaction_with_a_refused_cluster_leaves_nothing(pool):
    schedd = htcondor.Schedd()
    with pytest.raises(htcondor.HTCondorValueError, match="log"), schedd.transaction() as txn:
        htcondor.Submit(HELD).queue(txn)
        htcondor.Submit({**HELD, "log": "/dev/null/job.log"}).queue(txn)
    wait_until(lambda: not schedd.query())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("schedd.act(JobAction.Suspend, 1)", "Use Hold"),
        ("schedd.edit(1, 'A', '1 +')", "1 +"),
        ("schedd.query(opts=htcondor2.QueryOpt.AutoCluster)", "AutoCluster"),
        ("schedd.jobEpochHistory()", "lull events"),
        ("schedd.submit(Submit({**HELD, 'universe': 'grid'}))", "grid"),
        ("htcondor2.Credd()", "does not support Credd"),
        ("htcondor2.DrainType.Fast", "lull drain"),
        ("htcondor2.Collector('no-such-pool').query()", "lull pools"),
        ("htcondor2.Collector().query(htcondor2.AdType.Negotiator)", "Negotiator ads"),
        ("Submit.from_dag('absent.dag')", "absent.dag"),
        ("Submit.from_dag('absent.dag', {'maxjbos': 1})", "maxjobs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(schedd, code, message):
    with pytest.raises(HTCondorException) as refused:
        eval(code)
    assert message in str(refused.value)
