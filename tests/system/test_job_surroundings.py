"""What a job finds under default settings: its scratch folder, its memory and its streams."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from tests.waiting import wait_until

DESKTOPS = {"desk1": "NUM_CPUS = 2\nMEMORY = 900"}


def run(pool, script, **commands):
    usual = {"executable": "/bin/sh", "arguments": ["-c", script], "output": "out", "error": "err"}
    [job] = pool.submit(usual | {"transfer_executable": False} | commands).wait(60)
    return job, Path("out").read_text()


def python(code, **commands):
    return {"executable": sys.executable, "arguments": ["-c", code]} | commands


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_a_script_that_cleans_its_scratch_folder_leaves_the_users_alone(shared, pool, transfer):
    mine = shared.write("thesis.tex", "mine")
    script = "cd $_CONDOR_SCRATCH_DIR; pwd; mktemp; mkdir a; touch a/b; chmod 0 a; rm -f ./*.tex"
    job, printed = run(pool, script, should_transfer_files=transfer, transfer_output_files='""')
    scratch, temporary = map(Path, printed.split())
    assert (job.exit_code, mine.read_text()) == (0, "mine")
    assert temporary.is_relative_to(scratch) and not scratch.exists()


def test_the_scratch_folder_of_a_removed_job_goes_too(shared, pool):
    script = "echo $_CONDOR_SCRATCH_DIR > where.new; mv where.new where; sleep 600"
    cluster = pool.submit({"executable": "/bin/sh", "arguments": ["-c", script]})
    wait_until((shared.folder / "where").exists)
    assert (scratch := Path((shared.folder / "where").read_text().strip())).is_dir()
    pool.remove(cluster)
    cluster.wait(60)
    assert not scratch.exists()


def test_an_inherited_tmpdir_is_replaced_and_home_is_the_accounts(pool, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/scratch/of/the/login/node")
    script = 'echo "${TMPDIR#$_CONDOR_SCRATCH_DIR}" "$HOME"'
    assert run(pool, script, getenv="TMPDIR")[1].split() == [
        "/.tmp",
        pwd.getpwuid(os.getuid()).pw_dir,
    ]
    assert run(pool, "echo $HOME", environment={"HOME": "/elsewhere"})[1] == "/elsewhere\n"


def test_a_socket_fits_into_tmpdir(pool):
    code = "import multiprocessing as m, os; assert os.environ['TMPDIR'] in m.Manager().address"
    [job] = pool.submit(python(code)).wait(60)
    assert job.exit_code == 0


def test_a_line_break_in_an_attribute_forges_no_line_of_the_ad_file(pool):
    note = {"+Note": r'"a\nOwner = \"eve\""'}
    assert run(pool, 'grep -c "^Owner" $_CONDOR_JOB_AD', **note)[1] == "1\n"


def test_what_a_called_script_prints_to_dev_stderr_erases_nothing(shared, pool):
    shared.write("step2", "#!/bin/sh\necho step 2 > /dev/stderr; echo two > /dev/stdout\n")
    _, printed = run(pool, "echo step 1 FAILED >&2; echo one; ./step2")
    assert (printed, Path("err").read_text()) == ("one\ntwo\n", "step 1 FAILED\nstep 2\n")


def test_what_a_job_printed_just_before_it_was_killed_stays(pool):
    job, printed = run(pool, "seq 10000; kill -KILL 0")
    assert (job.signal, printed.split()[-1]) == (9, "10000")


def test_a_program_has_no_child_that_it_did_not_start(pool):
    code = "import os\ntry: os.wait()\nexcept ChildProcessError: print('none')"
    assert run(pool, "", **python(code))[1] == "none\n"


def test_a_job_whose_output_does_not_fit_on_the_disk_has_not_succeeded(shared, pool):
    (small := shared.folder / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", small]).returncode:
        pytest.skip("may not mount")
    try:
        cluster = pool.submit(
            {"executable": "/usr/bin/seq", "arguments": "3000", "output": "small/out"}
        )
        [job] = wait_until(lambda: pool.queue(cluster, constraint="JobStatus == 5"))
        assert f"Failed to write '{small}/out': No space left on device" in job.reason
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)


@pytest.mark.cgroups
@pytest.mark.parametrize("config", ["", "BASE_CGROUP ="], ids=["cgroups", "polling"])
def test_a_job_that_named_no_memory_grows_where_it_runs(site, monkeypatch, config):
    site.up(config, desk1="NUM_CPUS = 1\nMEMORY = 900")
    pool = site.connect(monkeypatch)
    code = (
        "import os, time\nheld = bytes([1]) * (200 << 20)\n"
        "while not os.path.exists('gate'): time.sleep(0.05)"
    )
    cluster = pool.submit(python(code), count=2)
    wait_until(lambda: pool.queue(cluster, constraint="MemoryProvisioned > 200"))
    site.write("gate", "")
    first, second = cluster.wait(60)
    assert [(job.exit_code, job["NumJobStarts"]) for job in (first, second)] == [(0, 1)] * 2
    assert (first["RequestMemory"], second["RequestMemory"]) == (128, 384)


@pytest.mark.cgroups
@pytest.mark.parametrize("config", ["", "BASE_CGROUP ="], ids=["cgroups", "polling"])
def test_a_job_restarts_on_a_larger_machine_and_takes_none_of_the_reserve(
    site, monkeypatch, config
):
    small = "NUM_CPUS = 1\nMEMORY = 1000\nRESERVED_MEMORY = 800"
    site.up(config, small=small, large="NUM_CPUS = 1\nMEMORY = 600")
    pool = site.connect(monkeypatch)
    wait_until(lambda: len(pool.machines()) == 2)
    code = (
        "import os, time\nheld = bytes([1]) * (300 << 20)\n"
        "time.sleep(600 * (os.environ['LULL_MACHINE'] == 'small'))"
    )
    [job] = pool.submit(python(code, rank='Machine == "small"', log="log")).wait(60)
    assert (job.exit_code, job.machine, job["NumJobStarts"]) == (0, "large", 2)
    told = "needed more than the 200 MB that the desktop could spare"
    wait_until(lambda: told in Path("log").read_text())


def test_a_personal_pool_leaves_no_scratch_folder_behind(site):
    site.up()
    scratch = Path(site.run("condor_run", "echo $_CONDOR_SCRATCH_DIR").stdout.strip())
    assert scratch.parent.is_dir()
    site.run("lull", "down")
    assert not scratch.parent.exists()
