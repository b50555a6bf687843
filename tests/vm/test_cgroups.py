"""Where the jobs' groups go on a desktop with systemd and only cgroup v2, and what they hold."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from lull_events.model.requests import Paused
from lull_workers.base.protocol import PageOut, Stop
from lull_workers.system.linux import confinement
from lull_workers.system.linux.kernel import read_counters
from tests.system.gated import is_alive
from tests.waiting import wait_until
from tests.workers.supervisor.test_limits import WAIT, desktop, frozen  # noqa: F401

TREE = "/sys/fs/cgroup"
ALL = ["freezer", "cpu", "cpuset", "memory"]
WITH_CGROUPS = pytest.mark.parametrize("desktop", ["cgroups"], indirect=True)
SPIN = "os.sched_setaffinity(0, [0]); print(os.getpid(), flush=True)\nwhile True: pass"
# As a worker does. It runs a job that says where it is, and stays until its input ends.
WORKER = """
import json, os, pathlib, sys
from lull_workers.system.linux import confinement
from tests.workers.supervised import Supervised
os.chdir(folder := pathlib.Path(sys.argv[1]))
desk = Supervised(folder, place := confinement.prepare(folder))
job = desk.start("/bin/cat", "/proc/self/cgroup")
desk.end(job)
desk.close()
desk.supervisors.journal(job).delete()
limits = [name for name in place if name != "devices"]
print(json.dumps([limits, desk.output(job)[0][3:], confinement.weaknesses(place)]), flush=True)
if sys.stdin.read() != "crash":
    confinement.clean_up(folder)
"""


def group_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().strip()[3:]


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, 1000, 1000)
        yield name


@contextlib.contextmanager
def worker(folder, *launcher, last_words=""):
    """Yields its controllers, its job's group and its weaknesses."""
    command = [*launcher, "env", f"LULL_POOL_FOLDER={folder}", sys.executable, "-c", WORKER, folder]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        yield json.loads(process.stdout.readline())
        process.communicate(last_words)
    assert process.returncode == 0


@WITH_CGROUPS
def test_a_job_gives_way_to_a_program_in_another_slice(desktop):  # noqa: F811
    assert (list(desktop.cgroup_paths)[:-1], confinement.weaknesses(desktop.cgroup_paths)) == (
        ALL,
        [],
    )
    job = psutil.Process(int(desktop.printed(desktop.python(SPIN))[0]))
    command = ["systemd-run", "--scope", "--slice=user", sys.executable, "-Sc", f"import os;{SPIN}"]
    with subprocess.Popen(command, stdout=-1) as program:
        owner = psutil.Process(int(program.stdout.readline()))
        job_s, owner_s = job.cpu_times().user, owner.cpu_times().user
        desktop.until(lambda: owner.cpu_times().user > owner_s + 3)
        job_s = job.cpu_times().user - job_s
        program.kill()
    print(f"the job had {job_s:.2f} s beside the owner's 3")
    assert job_s < 0.09
    assert group_of(job.ppid()) == group_of(os.getpid())  # its supervisor does not stand back


def test_an_ordinary_users_jobs_leave_the_login_session_and_nothing_else_does(folder):
    login = ("systemd-run", "-qP", "--same-dir", "--uid=ada", "-p", "PAMName=runuser-l")
    shell = ("sh", "-c", '"$@"; grep -q "/session-[^/]*$" /proc/self/cgroup', "sh")
    tree = "/user.slice/user-1000.slice/user@1000.service"
    with worker(folder, *login, *shell) as (controllers, job, [cpuset, priority]):
        assert controllers == ["freezer", "cpu", "memory"]
        assert job.startswith(f"{tree}/lull-")
        assert Path(TREE + job).parents[1].joinpath("cpu.idle").read_text() == "1\n"
        assert "Delegate=cpu cpuset" in cpuset
        assert f"only to programs inside {TREE}/user.slice," in priority
    assert list(Path(TREE + tree).glob("lull-*.service")) == []


def test_a_new_worker_takes_over_the_unit_of_one_that_crashed(folder):
    with worker(folder, last_words="crash") as (_, first, _):
        pass
    with worker(folder) as (controllers, second, _):
        assert (controllers, Path(second).parent) == (ALL, Path(first).parent)
    assert list(Path(TREE).glob("lull-*")) == []


LIMITED = ("systemd-run", "-q", "--scope", "-p", "Delegate=yes", "-p", "MemoryMax=600M")


def test_workers_share_a_limited_group_and_their_jobs_stay_inside_it(folder, tmp_path):
    scope = "/system.slice/shared.scope"
    with worker(folder, *LIMITED, "--unit=shared") as (controllers, job, [priority]):
        assert (controllers, job.startswith(f"{scope}/lull-")) == (ALL, True)
        assert "ordinary priority" in priority
        join = f'echo 0 > {TREE}{scope}/lull-processes/cgroup.procs; exec "$@"'
        with worker(str(tmp_path), "sh", "-c", join, "sh") as (controllers, other, _):
            assert (controllers, Path(other).parents[1]) == (ALL, Path(scope))


def test_a_group_that_holds_a_stranger_is_left_as_it_is(folder):
    shell = ("sh", "-c", '"$@"; grep -q "scope$" /proc/self/cgroup', "sh")
    with worker(folder, *LIMITED, *shell) as (controllers, _, weaknesses):
        assert controllers == ["freezer"]
        assert all("Delegate=yes" in weakness for weakness in weaknesses)


@WITH_CGROUPS
def test_no_descendant_escapes_a_freeze_or_outlives_the_job(desktop):  # noqa: F811
    script = f"""own={TREE}$(cut -c4- /proc/self/cgroup)
        spin='echo $$; while :; do :; done'
        (setsid env -i sh -c "$spin" &)
        mkdir $own/inner; (setsid sh -c "echo 0 > $own/inner/cgroup.procs; $spin" &)
        (setsid sh -c "echo 0 > {TREE}/cgroup.procs; $spin" &)
        sleep 600"""
    job = desktop.start("/bin/sh", "-c", script)
    family = [psutil.Process(int(pid)) for pid in desktop.printed(job, 3)]
    desktop.instruct(job, pause=True)
    desktop.report_of(job, Paused)

    desktop.until(lambda: all(each.status() != "running" for each in family))
    desktop.instruct(job, pause=False)
    desktop.until(lambda: all(each.status() == "running" for each in family))
    desktop.supervisors.instruct(job, Stop("enough", grace_ms=0))
    desktop.end(job)
    wait_until(lambda: not any(map(is_alive, family)))


def test_a_frozen_jobs_own_pages_go_to_swap_and_come_back(desktop):  # noqa: F811
    code = "held = b'x' * (60 << 20)\n"
    code += "signal.signal(signal.SIGUSR1, lambda *_: print(held.count(b'x') >> 20))\n"
    job, process = frozen(desktop, code + WAIT)
    desktop.supervisors.instruct(job, PageOut())
    desktop.until(lambda: read_counters(f"/proc/{process.pid}/status")["VmSwap"] > 55_000)
    desktop.instruct(job, pause=False)
    process.send_signal(signal.SIGUSR1)
    assert desktop.printed(job, 2)[1] == "60"
