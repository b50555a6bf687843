"""The Debian packages under systemd, from installing to purging. Each test goes on from the last.

Unlike its neighbours, this runs outside the emulated machine, which is both server and desktop.
"""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.programs import require
from tests.vm.debian import booted

CHECKOUT = Path(__file__).parents[2]
WORKER = "lull-worker@lull"
WORKERS_GROUP = f"/sys/fs/cgroup/system.slice/system-lull*/{WORKER}.service"
INSTALL = "DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qy"
NEW_HELPERS = "/var/tmp/new-helpers"  # each of version 99's leaves its task here
# It notes each of its starts, and ends when it is told to.
JOB = """#!/bin/sh
echo $$ >> /home/ada/$1.starts
until [ -e /home/ada/$1.end ]; do sleep 2; done
echo "result of $1" > $1.result
"""
SUBMIT = """executable = job
arguments = $(name)
log = $(name).log
should_transfer_files = YES
request_memory = 64
queue
"""
EVERYTHING = """
find / /run -xdev | grep -i -e lull -e condor || true
cat /etc/passwd /etc/group
ls /usr/bin /usr/local/bin /usr/local/share
find /sys/fs/cgroup -name '*lull*'
systemctl list-units --all --plain --no-legend 'lull*'
pgrep --list-full --full '[/]lul[l]' || true
"""

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def packages():
    if not (CHECKOUT / "dist/lull.deb").exists():
        pytest.fail("Run 'make deb' first.")
    return CHECKOUT / "dist"


@pytest.fixture(scope="module")
def desk():
    with tempfile.TemporaryDirectory() as folder, booted(Path(folder)) as machine:
        machine.write("/root/everything", EVERYTHING)
        machine.at_first = machine.run("sh /root/everything")
        yield machine


def as_ada(script):
    return f"runuser -u ada -- sh -ec {shlex.quote(f'cd /home/ada; {script}')}"


def start_job(desk, name):
    """Returns the job's process id."""
    desk.run(as_ada(f"condor_submit job.sub name={name}"))
    desk.until(f"test -s /home/ada/{name}.starts")
    return desk.run(f"cat /home/ada/{name}.starts")


def finish_job(desk, name):
    """Returns the process ids of all its starts."""
    desk.run(f"touch /home/ada/{name}.end")
    desk.until(f"grep 'Normal termination (return value 0)' /home/ada/{name}.log")
    desk.until(f"grep 'result of {name}' /home/ada/{name}.result")
    return desk.run(f"cat /home/ada/{name}.starts").split()


def main_pid(desk, unit):
    return desk.run(f"systemctl show --value -p MainPID {unit}")


def wait_for_server(desk):
    """Until its latest start is complete. Redis answers queries long before the scheduler runs."""
    start = "$(systemctl show --value -p InvocationID lull-server)"
    desk.until(f"journalctl _SYSTEMD_INVOCATION_ID={start} | grep 'is up'")


def play(desk, package, tmp_path, token=None):
    """Runs the play, and returns what it printed."""
    (hosts := tmp_path / "hosts").write_text("[desktops]\ndesk\n")
    settings = {"SSH_ARGS": f"-F {desk.ssh_config}", "PIPELINING": "1", "TIMEOUT": "120"}
    settings |= {"HOME": str(tmp_path), "PYTHON_INTERPRETER": "/usr/bin/python3"}
    variables = [f"--extra-vars=package={package}"]
    if token:
        (tmp_path / "token").write_text(token)
        variables.append(f"--extra-vars=token={tmp_path}/token")
    done = subprocess.run(
        [require("ansible-playbook"), "-i", hosts, *variables, "deploy/ansible/desktops.yml"],
        env=os.environ | {"LC_ALL": "C.UTF-8"} | {f"ANSIBLE_{k}": v for k, v in settings.items()},
        cwd=CHECKOUT,
        input="",
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def test_the_play_installs_the_package_and_says_why_it_cannot_join(desk, packages, tmp_path):
    said = play(desk, packages / "lull.deb", tmp_path, "not-an-invitation")
    assert re.search(r'"msg": ".*token', said) and "failed=1" in said, said
    assert "lull" not in desk.run("cat /etc/passwd; systemctl list-units --all; lull --version >&2")


def test_the_server_starts_with_its_config_in_a_home_folder(desk, packages):
    desk.write("/var/tmp/lull-server.deb", packages / "lull-server.deb")
    desk.run(f"{INSTALL} install /var/tmp/*.deb")
    assert desk.attempt("systemctl is-enabled lull-server").stdout == b"disabled\n"
    desk.write("/home/admin/pool.conf", "use POLICY : Dedicated\ninclude : /tmp/more.conf\n")
    desk.write("/tmp/more.conf", "RESERVED_DISK = 10\n")
    desk.run("sudo -u lull lull server init --host 127.0.0.1 --config /home/admin/pool.conf")
    desk.run("systemctl enable --now lull-server")
    wait_for_server(desk)
    desk.write("/home/admin/pool.conf", "use POLICY : Dedicated\nRESERVED_DISK = 10\n")
    web = desk.run(f"ps -o uid= -p {main_pid(desk, 'lull-web')}")
    assert web not in ("0", desk.run("id -u lull"))
    assert desk.run("systemctl show --value -p NRestarts lull-server") == "0"


def test_the_play_joins_a_desktop_whose_users_then_run_jobs(desk, packages, tmp_path):
    token = desk.run("sudo -u lull lull machine add")
    said = play(desk, packages / "lull.deb", tmp_path, token)
    assert re.search(r"changed=1 .* failed=0 .* ignored=0", said), said
    assert token not in said + desk.run("journalctl")
    desk.write("/home/ada/job", JOB)
    desk.write("/home/ada/job.sub", SUBMIT)
    desk.run("chmod +x /home/ada/job")
    desk.until(as_ada("condor_status | grep slot1@desk"))
    job = start_job(desk, "first")
    assert desk.run(f"ps -o user= -p {job}") == "ada"
    assert finish_job(desk, "first") == [job]
    completing = (
        "_completion_loader lull; COMP_WORDS=(lull doc) COMP_CWORD=1; _lull_completion lull"
    )
    shell = f". /usr/share/bash-completion/bash_completion; {completing}; echo $COMPREPLY"
    assert desk.run(f"bash -c {shlex.quote(shell)}") == "doctor"


def test_a_limited_worker_restarts_under_its_jobs_which_have_its_limits(desk):
    limits = "[Service]\nMemoryMax=900M\nCPUQuota=150%\n"
    desk.write("/run/systemd/system/lull-worker@.service.d/limits.conf", limits)
    desk.run(f"systemctl daemon-reload; systemctl restart {WORKER}")
    desk.until(as_ada("condor_status | grep slot1@desk"))
    job = start_job(desk, "limited")
    unit = "/sys/fs/cgroup/" + desk.run(f"cut -d/ -f2 /proc/{job}/cgroup")
    settings = desk.run(f"cd {unit}; cat memory.max cpu.max cpu.idle")
    assert settings.splitlines() == [str(900 << 20), "150000 100000", "1"]
    assert desk.run(f"cat {WORKERS_GROUP}/cgroup.subtree_control") == ""
    desk.run(f"kill -KILL {main_pid(desk, WORKER)}")
    assert finish_job(desk, "limited") == [job]
    assert desk.run(f"systemctl show --value -p NRestarts {WORKER}") == "1"
    desk.run("rm -r /run/systemd/system/lull-worker@.service.d; systemctl daemon-reload")


def test_needrestart_leaves_the_worker_and_its_jobs_alone(desk):
    job = start_job(desk, "patched")
    worker, server = main_pid(desk, WORKER), main_pid(desk, "lull-server")
    desk.run("for f in $(realpath /usr/bin/python3 /bin/sleep); do cp -a $f $f~; mv $f~ $f; done")
    said = desk.run("needrestart -l -r a 2>&1")
    deferred = said.partition("being deferred")[2]
    assert WORKER in deferred and re.search(r"lull-[0-9a-f]{12}\.service", deferred), said
    assert main_pid(desk, WORKER) == worker and main_pid(desk, "lull-server") != server
    assert finish_job(desk, "patched") == [job]


def next_version(package, folder):
    """The package as version 99, in which every module of the worker's differs."""
    subprocess.run(
        ["dpkg-deb", "--raw-extract", package, tree := folder / package.stem], check=True
    )
    control = tree / "DEBIAN/control"
    version = re.search(r"(?m)^Version: (.*)", control.read_text())[1]
    control.write_text(control.read_text().replace(version, "99"))
    for file in tree.glob("usr/lib/lull/packages/lull_pool-*/METADATA"):
        file.write_text(re.sub(r"(?m)^Version: .*", "Version: 99", file.read_text()))
    for file in tree.glob("usr/lib/lull/packages/lull_workers/**/*.py"):
        file.write_text(f"{file.read_text()}# version 99\n")
    for file in tree.glob("usr/lib/lull/packages/lull_workers/helper.py"):
        note = f"os.makedirs('{NEW_HELPERS}/' + '-'.join(sys.argv[1:3]), exist_ok=True)"
        file.write_text(f"import os, sys; {note}\n{file.read_text()}")
        next(file.parent.glob("__pycache__/helper.*")).unlink()
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, folder / package.name], check=True)
    return folder / package.name


def test_an_upgrade_keeps_the_jobs_and_their_supervisors_files(desk, packages, tmp_path):
    def release_of(pid):
        return desk.run(f"grep -om1 '/usr/lib/lull/.*/lull-release[^/]*' /proc/{pid}/maps")

    def changed_files(release):
        return desk.attempt(f"grep -rl '# version 99' {release}/lull_workers").stdout.split()

    job, server = start_job(desk, "upgraded"), main_pid(desk, "lull-server")
    supervisor = desk.run(f"ps -o ppid= -p {job}")
    old = release_of(supervisor)
    for name in ("lull.deb", "lull-server.deb"):
        desk.write(f"/var/tmp/{name}", next_version(packages / name, tmp_path))
    desk.run(f"{INSTALL} install /var/tmp/*.deb")
    desk.until(as_ada("lull status | grep '99, protocol'"))
    new = release_of(main_pid(desk, WORKER))
    assert main_pid(desk, "lull-server") != server
    assert changed_files(new) and not changed_files(old)

    desk.run("/usr/lib/lull/switch-release")  # as a further upgrade does
    assert desk.run(f"ls -d {old}") == release_of(supervisor)
    assert finish_job(desk, "upgraded") == [job]
    # The old supervisor's helper has sent the result, and the new worker's has written it.
    assert desk.run(f"ls {NEW_HELPERS}") == "transfer-home"
    desk.old_release = old


def test_after_a_reboot_the_pool_is_back_and_the_job_runs_again(desk):
    start_job(desk, "rebooted")
    desk.reboot()
    desk.until("test $(wc -l < /home/ada/rebooted.starts) = 2")
    assert len(finish_job(desk, "rebooted")) == 2
    desk.run(f"test -e {NEW_HELPERS}/transfer-out")
    assert desk.run("systemctl list-units --failed --plain --no-legend") == ""
    desk.run(f"/usr/lib/lull/switch-release; test ! -e {desk.old_release}")


def test_lull_down_stops_the_server_and_a_crash_does_not(desk):
    desk.run("sudo -u lull lull down")
    for unit in ("lull-server", "lull-web"):
        desk.until(f"systemctl show -p ActiveState {unit} | grep =inactive")
    desk.run("systemctl start lull-server")
    wait_for_server(desk)
    desk.run(f"kill -KILL {main_pid(desk, 'lull-server')}")
    desk.until("systemctl show -p NRestarts lull-server | grep =1")
    wait_for_server(desk)
    desk.run("sudo -u lull lull status")


def test_htcondors_package_takes_its_commands_and_gives_them_back(desk):
    def lulls_commands():
        return desk.run("find /usr/bin -name 'condor_*' -lname '/usr/lib/lull/*' | sort").split()

    before = lulls_commands()
    control = "Package: condor\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n"
    desk.write("/tmp/other/DEBIAN/control", control)
    desk.write("/tmp/other/usr/bin/condor_q", "HTCondor's")
    desk.run("dpkg-deb --build /tmp/other; dpkg --install /tmp/other.deb")
    assert (lulls_commands(), desk.run("cat /usr/bin/condor_q")) == ([], "HTCondor's")
    assert "HTCondor" not in desk.run(as_ada("head -1 /usr/lib/lull/bin/condor_q"))
    desk.run("dpkg --purge condor; rm -r /tmp/other /tmp/other.deb")
    assert "/usr/bin/condor_q" in before and lulls_commands() == before


def test_purging_under_a_running_job_leaves_nothing(desk):
    job = start_job(desk, "purged")
    desk.run(f"{INSTALL} purge lull lull-server; test ! -e /proc/{job}")
    desk.run("rm /var/tmp/*.deb; apt-get clean")
    assert desk.run("sh /root/everything").splitlines() == desk.at_first.splitlines()
