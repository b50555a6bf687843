"""Pinned jobs on a real worker, and `lull pin verify` against it and against a real Slurm."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from lull_pinning.masks import mask_of
from lull_pinning.readers import sysfs
from tests import real_slurm
from tests.recordings import DATA
from tests.system.web import scraped
from tests.waiting import wait_until

DESKTOPS = {"desk": "NUM_CPUS = 10000"}
EXAMPLES = Path(__file__).parents[2] / "examples"
MACHINE = sysfs.read("here").part(mask_of(os.sched_getaffinity(0)))
CPUS = [cpu.number for cpu in MACHINE.cpus]
SWAPPED = f"map_cpu:{CPUS[-1]},{CPUS[0]}"
STRAY = f"taskset -c {CPUS[0]} true"  # it is over within a millisecond or two

pytestmark = [
    pytest.mark.cgroups,
    pytest.mark.skipif(len(CPUS) < 2, reason="a second CPU is missing"),
]


def verify(site, *words, status):
    return json.loads(site.run("lull", "pin", "verify", "--json", *words, status=status).stdout)


def verdicts(site, cluster):
    return [report["verdict"] for report in site.json("pin", "reports", cluster.id)]


def why(site, job):
    """Empty while the scheduler is still starting."""
    with site.start("lull", "why", job) as command:
        return command.communicate(timeout=60)[0]


def mismatches(site, machine="desk"):
    return scraped(site).get(("lull_pinning_mismatches_total", machine), 0)


def test_tasks_have_their_rank_and_mask_and_the_job_waits_for_all(shared, pool):
    script = """#!/bin/sh
        [ $LULL_TASK_RANK = 0 ] || until [ -e first ]; do sleep 0.01; done
        cpus=$(taskset -pc $$ | cut -d: -f2)
        echo $SLURM_PROCID/$LULL_NTASKS $OMP_NUM_THREADS $cpus >/dev/stdout
        touch first; exit $((LULL_TASK_RANK * 3))"""
    shared.write("task", script)
    cluster = pool.submit({"executable": "task", "ntasks": 2, "cpu_bind": SWAPPED, "output": "out"})
    [job] = cluster.wait(60)
    assert (job.exit_code, job["RequestCpus"]) == (3, 2)
    assert (shared.folder / "out").read_text() == f"0/2 1 {CPUS[-1]}\n1/2 1 {CPUS[0]}\n"
    assert verdicts(shared, cluster) == ["equal"]
    described = shared.json("pin", "topology", "--topology", "pool:desk")
    assert [cpu["cpu"] for cpu in described["cpus"]] == sorted(CPUS)


def test_tasks_that_save_their_state_are_pinned_at_every_start(shared, pool):
    script = """#!/bin/sh
        echo $(taskset -pc $$ | cut -d: -f2) >> starts$LULL_TASK_RANK
        [ $(wc -l < starts$LULL_TASK_RANK) = 3 ] || exit 85"""
    shared.write("saving", script)
    pinned = {"executable": "saving", "ntasks": 2, "cpu_bind": SWAPPED}
    cluster = pool.submit(pinned | {"checkpoint_exit_code": 85})
    [job] = cluster.wait(60)
    assert job.exit_code == 0
    starts = [(shared.folder / f"starts{rank}").read_text().split() for rank in (0, 1)]
    assert starts == [[str(CPUS[-1])] * 3, [str(CPUS[0])] * 3]
    assert verdicts(shared, cluster) == ["equal"]


def test_a_program_that_cannot_start_holds_the_job(shared, pool):
    shared.write("broken", "#!/no/such/shell\n")
    pool.submit({"executable": "broken", "ntasks": 2})
    [job] = wait_until(lambda: pool.queue(constraint="JobStatus == 5"))
    assert "Failed to execute" in job["HoldReason"]


def test_a_thread_that_strays_for_a_while_is_a_mismatch(shared, pool):
    script = f"""#!{sys.executable}
import os, threading, time
def stray():
    os.sched_setaffinity(0, [{CPUS[0]}])
    while not os.path.exists("noticed"):
        time.sleep(0.01)
threading.Thread(target=stray).start()"""
    shared.write("threads", script)
    before = mismatches(shared)
    cluster = pool.submit({"executable": "threads", "cpu_bind": f"map_cpu:{CPUS[-1]}"})
    wait_until(lambda: verdicts(shared, cluster) == ["different"])
    shared.write("noticed", "")
    cluster.wait(60)
    assert (verdicts(shared, cluster), mismatches(shared)) == (["different"], before + 1)


def test_masks_follow_a_capacity_limit_and_outlast_restarts(shared, pool):
    def capacity(cpus):
        shared.write("desk.conf", f"NUM_CPUS = {cpus}")
        shared.run("condor_reconfig")

    shared.write("idler", "#!/bin/sh\necho $$ > pid$LULL_TASK_RANK\nexec sleep 1000")
    before = mismatches(shared)
    cluster = pool.submit({"executable": "idler", "ntasks": 2, "cpu_bind": SWAPPED})
    files = [shared.folder / f"pid{rank}" for rank in (0, 1)]
    wait_until(lambda: all(file.exists() and file.read_text() for file in files))
    tasks = [psutil.Process(int(file.read_text())) for file in files]
    capacity(1)
    wait_until(lambda: [task.cpu_affinity() for task in tasks] == [[max(CPUS)]] * 2)
    wait_until(lambda: verdicts(shared, cluster) == ["limited"])
    capacity(10000)
    wait_until(lambda: [task.cpu_affinity() for task in tasks] == [[CPUS[-1]], [CPUS[0]]])

    rival = pool.submit({"executable": "/bin/true", "cpu_bind": f"map_cpu:{CPUS[0]}"})
    for pid in [shared.pid(role) for role in ("worker", "scheduler")]:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "other pinned jobs" in why(shared, f"{rival.id}.0"))
    assert all(task.is_running() for task in tasks)
    pool.remove(cluster)
    rival.wait(60)
    assert not any(task.is_running() for task in tasks)
    assert (verdicts(shared, cluster), mismatches(shared)) == (["limited"], before)


def test_verifying_the_pool_passes_and_catches_a_short_stray(shared):
    assert verify(shared, "--grid", EXAMPLES / "pinning.grid", status=0)["equal"] == 7
    words = ("--program", STRAY, "--", "-n", "2", f"--cpu-bind={SWAPPED}")
    [case] = verify(shared, *words, status=1)["cases"]
    assert case["remarks"] == [f"Task 0 had CPUs {CPUS[0]}, not {CPUS[-1]}."]
    assert verify(shared, "--", "-n", "8000", status=1)["not_modelled"] == 1


def test_a_published_log_counts_for_its_machine(shared):
    log = ("--topology", "small-2x4x2", "--log", DATA / "pinning/verbose/old-rank.txt")
    verify(shared, *log, "--publish", "--machine", "old", "--", "-n4", "--cpu-bind=rank", status=1)
    assert mismatches(shared, "old") == 1
    [report] = shared.json("pin", "reports", "--machine", "old", "--different")
    assert report["remarks"][0] == "Task 0 had CPUs 0, not 0-15."


@pytest.fixture(scope="module")
def slurm():
    with real_slurm.started() as commands:
        yield commands


@pytest.fixture
def login_node(site, slurm):
    site.environ["PATH"] = f"{slurm}{os.pathsep}{site.environ['PATH']}"
    return site


def test_the_ci_job_passes_on_slurm(login_node):
    shutil.copytree(EXAMPLES, login_node.folder / "examples")
    [command] = re.findall(r"- (lull .*)", (EXAMPLES / "pinning-ci.yml").read_text())
    login_node.environ["SLURM_HINT"] = "nomultithread"  # which must not reach srun
    assert "7 equal, 0 different" in login_node.run("sh", "-c", command).stdout
    assert len(ElementTree.parse(login_node.folder / "pinning.xml").findall(".//testcase")) == 7


def test_slurm_pins_a_line_of_a_job_script_as_simulated(login_node):
    lines = "--ntasks-per-node={1|2} -p main -t 5 --mem=0 {|-c 1} --cpu-bind=threads"
    found = verify(login_node, "--slurm", "--grid", login_node.write("grid", lines), status=0)
    assert [case["verdict"] for case in found["cases"]] == ["equal"] * 4


def test_slurm_refuses_as_simulated_and_a_short_stray_is_caught(login_node):
    grid = login_node.write("grid", f"-n 2 --cpu-bind={SWAPPED}\n-n 8000\n--overcommit")
    found = verify(login_node, "--slurm", "--grid", grid, "--program", STRAY, status=1)
    assert [case["verdict"] for case in found["cases"]] == ["different", "equal", "not modelled"]
    assert found["cases"][0]["remarks"] == [f"Task 0 had CPUs {CPUS[0]}, not {CPUS[-1]}."]


def test_flags_run_as_typed_beside_a_case_that_gets_no_job_on_a_wrong_node(login_node):
    grid = login_node.write("grid", "-N 2\n-c 1")
    oversized, filling = verify(login_node, "--slurm", "--grid", grid, status=1)["cases"]
    assert (oversized["verdict"], filling["verdict"]) == ("not run", "equal")
    assert "needs 2 nodes, and the partition has 1" in oversized["remarks"][0]
    assert len(filling["seen"]) > 1
    words = ("--topology", "jureca-2x64x2", "--program", "/nope", "--", "-n1")
    node, case = verify(login_node, "--slurm", *words, status=1)["cases"]
    assert (node["flags"], node["verdict"]) == (["(topology)"], "different")
    assert "/nope was not found" in case["remarks"][0]


def test_inside_a_job_it_uses_that_job(login_node):
    inside = ("lull", "pin", "verify", "--slurm", "--timeout", "30", "--", "-c1")
    assert "1 equal" in login_node.run("salloc", "--exclusive", *inside).stdout


def test_a_cancelled_verification_gives_its_node_back(login_node):
    program = "sh -c 'touch begun; exec sleep 1000'"
    with login_node.start("lull", "pin", "verify", "--slurm", "--program", program) as verifier:
        wait_until((login_node.folder / "begun").exists)
        verifier.terminate()
    wait_until(lambda: not login_node.run("squeue", "-h", "--states=running").stdout)
