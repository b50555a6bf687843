"""Skipped, local and spooled jobs, and a workflow's services and environment, on a real pool."""

import os

import pytest

from lull_formats import joblog
from tests.waiting import wait_until

# Its owner never leaves, so it takes only jobs that say so.
DESKTOPS = {"desk1": "NUM_CPUS = 2\nSTART = TARGET.Welcome =?= true"}
WELCOME = "+Welcome = true\n"


def events(site, job):
    return joblog.read_events((site.folder / f"{job}.log").read_bytes())[0]


def submit(site, text, *words):
    return site.submit(f"log = $(Cluster).log\n{text}\nqueue\n", *words)


def test_a_noop_job_needs_neither_a_machine_nor_its_inputs(shared):
    text = "shell = touch ran\nshould_transfer_files = YES\ntransfer_input_files = absent"
    job = submit(shared, f"{text}\nnoop_job = True\nnoop_job_exit_code = 3")
    shared.run("condor_wait", f"{job}.log")
    submitted, ended = events(shared, job)
    assert (submitted.code, ended.code) == (0, 5) and "(return value 3)" in ended.text
    shared.run("lull", "wait", job, status=1)
    assert shared.run("condor_history", job, "-af", "JobStatus", "ExitCode").stdout == "4 3\n"
    assert not (shared.folder / "ran").exists()


def test_a_job_whose_output_is_up_to_date_is_skipped(shared):
    source = shared.write("source", "1")
    text = f"{WELCOME}shell = cp source built\nskip_if_dataflow = true\n"
    text += "transfer_input_files = source\ntransfer_output_files = built"

    def was_skipped():
        shared.run("lull", "wait", job := submit(shared, text))
        return [event.code for event in events(shared, job)] == [0, 46, 5]

    assert [was_skipped(), was_skipped()] == [False, True]
    os.utime(source)
    assert not was_skipped()


@pytest.mark.parametrize(("universe", "number"), [("local", 12), ("scheduler", 7)])
def test_a_local_job_runs_at_once_and_in_place(shared, universe, number):
    text = f"universe = {universe}\nshould_transfer_files = YES\nrequest_cpus = 64\noutput = here"
    job = submit(shared, f"{text}\nshell = pwd; echo ${{OMP_NUM_THREADS-unset}}")
    shared.run("lull", "wait", job)
    assert (shared.folder / "here").read_text() == f"{shared.folder}\nunset\n"
    assert [event.code for event in events(shared, job)] == [0, 1, 5]
    assert shared.run("condor_history", job, "-af", "JobUniverse").stdout == f"{number}\n"
    shared.run("lull", "acct")


def test_a_spooled_jobs_output_waits_for_condor_transfer_data(shared):
    shared.write("given", "at submission\n")
    text = f"{WELCOME}shell = cp given spooled\ntransfer_input_files = given\nhold = true"
    job = submit(shared, text, "-spool")
    shared.write("given", "later\n")
    shared.run("condor_release", job)
    shared.run("condor_wait", f"{job}.log")
    assert shared.run("condor_q", job, "-af", "JobStatus").stdout == "4\n"
    assert not (shared.folder / "spooled").exists()
    shared.run("condor_transfer_data", job)
    assert (shared.folder / "spooled").read_text() == "at submission\n"
    shared.wait_for_empty_queue()
    shared.run("lull", "wait", submit(shared, f"{WELCOME}shell = touch waited", "-spool"))
    assert (shared.folder / "waited").exists()
    assert [event.code for event in events(shared, job)].count(5) == 1


def test_a_spooled_job_that_is_removed_leaves_the_queue(shared):
    job = submit(shared, f"{WELCOME}shell = echo so far; sleep 600\noutput = cut", "-spool")
    wait_until(lambda: shared.run("condor_q", job, "-af", "NumJobStarts").stdout == "1\n")
    shared.run("condor_rm", job)
    shared.wait_for_empty_queue()
    assert (shared.folder / "cut").exists()


def test_a_workflow_with_services_an_environment_and_a_config_file(shared):
    shared.write("flow.conf", "DAGMAN_MAX_JOBS_SUBMITTED = 1\nDAGMAN_USE_STRICT = 0\n")
    node = "{{\nuniverse = local\ngetenv = true\nshell = {}\nqueue\n}}".format
    dag = f"""CONFIG flow.conf
        ENV GET PATH HOME
        ENV SET COLOUR=red;SHAPE=a b
        JOB work {node("until [ -e serving ]; do sleep 0.1; done; echo $COLOUR $SHAPE > seen")}
        JOB nothing {{\nexecutable = /bin/false\nnoop_job = true\nqueue 2\n}}
        PARENT work CHILD nothing
        SERVICE monitor {node("touch serving; sleep 600")}
        SERVICE broken {node("exit 1")}
    """
    done = shared.run("condor_submit_dag", shared.write("flow.dag", dag))
    assert "does not honour DAGMAN_USE_STRICT" in done.stderr
    shared.run("condor_wait", "flow.dag.dagman.log")
    assert "(return value 0)" in (shared.folder / "flow.dag.dagman.log").read_text()
    assert (shared.folder / "seen").read_text() == "red a b\n"
    shared.wait_for_empty_queue()
    assert not [*shared.folder.glob("flow.dag.rescue*")]


def test_an_administrators_job_is_billed_to_its_accounting_group_user(shared):
    shared.run("lull", "wait", submit(shared, f"{WELCOME}shell = :\naccounting_group_user = cy"))
    assert "cy" in shared.run("lull", "acct").stdout.split()
