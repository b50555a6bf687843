"""Looking into jobs, and condor_chirp, among several users and machines, over TLS.

`far` shares no files, and `guest` has accounts of Lull's. `near` watches its own terminals.
"""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from lull_workers.base.guest_names import name_for
from tests import containers
from tests.system.at_terminal import AtTerminal
from tests.system.institute import institute
from tests.system.test_other_users import with_shadow_line
from tests.waiting import wait_until

pytestmark = pytest.mark.cgroups

# It prints its process id, and goes on once its folder has a file `go`.
SCRIPT = "#!/bin/sh\necho mine > /tmp/note\necho $$\nuntil rm go; do sleep 0.1; done 2> /dev/null\n"
CALL = """
import pathlib, sys
from lull_events.model.tunnel import path
from lull_events.store import connection, tunnel, web
from lull_workers.base.setup import Setup
token = Setup.read(pathlib.Path(sys.argv[1])).token
try:
    tunnel.Tunnel(connection.Connection(token), path(sys.argv[2], 1, "0" * 32))
except web.WebRefused as refusal:
    print(refusal)
"""
OWNER = """
import os
master, slave = os.openpty()
while input():
    os.write(master, b"\\n")
    os.read(slave, 1)
"""


@pytest.fixture(scope="module")
def site():
    with institute() as site:
        site.start_server(f"UID_DOMAIN = institute\nAPPTAINER = {containers.apptainer()}\n")
        site.desk, site.far, site.guest = map(site.plug_in, ("near", "far", "guest"))
        # Its ptys are its own, so that no other test's terminal is its owner's.
        site.desk.run("mount", "-t", "devpts", "-o", "newinstance,ptmxmode=666", "pts", "/dev/pts")
        (config := site.desk.folder / "own.conf").write_text(
            "OWNER_SOURCES = terminal:/dev/pts/[0-9]*\n"
            "SUSPEND = KeyboardIdle < 2\nCONTINUE = KeyboardIdle >= 2\nWANT_SUSPEND = true\n"
        )
        site.desk.join(site.invite(), "--config", config)
        site.far.run("mount", "-t", "tmpfs", "none", site.root / "home")
        site.far.run("install", "-d", "-o", "ada", site.home_of("ada"))
        (config := site.far.folder / "own.conf").write_text("FILESYSTEM_DOMAIN = far\n")
        site.far.join(site.invite(), "--config", config)
        site.guest.join(site.invite("--guest"))
        site.wait_for(site.desk, site.far, site.guest)
        yield site


@contextmanager
def running(site, machine, more="", then="echo last"):
    site.write("ada", "job.sh", f"{SCRIPT}{then}\n")
    text = f'executable = job.sh\noutput = out\nrequirements = Machine == "{machine}"\n{more}'
    file = site.write("ada", "job.sub", f"{text}\nallow_guest = true\nqueue\n")
    job = site.desk.run("condor_submit", "-terse", file, user="ada").stdout.split()[0]
    try:
        site.desk.run("lull", "shell", "--wait", job, "true", user="ada")
        yield job
    finally:
        site.desk.run("lull", "rm", job, user="ada", status=None)
        wait_until(lambda: not site.attribute(job, "JobStatus"))


def inside(site, job, script, status=0):
    return site.desk.run("lull", "shell", job, "--", "sh", "-c", script, user="ada", status=status)


def listening(machine):
    with open(f"/proc/{machine.pid}/net/tcp") as v4, open(f"/proc/{machine.pid}/net/tcp6") as v6:
        return [line for line in (*v4, *v6) if line.split()[3] == "0A"]


@pytest.mark.parametrize("machine", ["near", "far", "guest"])
def test_a_user_follows_and_enters_their_job_as_its_account(site, machine):
    account = name_for("lull", "ada") if machine == "guest" else "ada"
    with (
        running(site, machine) as job,
        site.desk.start("lull", "logs", "-f", job, user="ada") as log,
    ):
        pid = int(log.stdout.readline())
        said = inside(site, job, "id -un; hostname; cat /tmp/note; echo $_CONDOR_JOB_PIDS").stdout
        assert said.split() == [account, machine, "mine", str(pid)]
        alike = "grep -E '^(Uid|Gid|Groups|Cap[PEA])' /proc/$1/status; cat /proc/$1/cgroup"
        alike += "; readlink /proc/$1/ns/* /proc/$1/cwd; cat /proc/$1/oom_score_adj /proc/$1/limits"
        ours, its = (inside(site, job, f"set {one}; {alike}").stdout for one in ("$$", pid))
        assert ours == its and "CapEff:\t0000000000000000" in ours
        assert not [line for one in (site.desk, site.far, site.guest) for line in listening(one)]
        inside(site, job, "touch go", status=None)
        assert log.communicate(timeout=60) == ("last\n", "") and log.returncode == 0


@pytest.mark.parametrize("machine", ["near", "guest"])
def test_a_shell_is_inside_the_jobs_container(site, machine):
    if not (image := site.root / "image").exists():
        containers.image_folder(image)
    with running(site, machine, f"container_image = {image}\nenvironment = COLOUR=teal") as job:
        wait_until(lambda: inside(site, job, "cat /tmp/note", status=None).stdout == "mine\n")
        said = inside(site, job, "cat /version; echo $COLOUR; ls job.sh; grep CapE /proc/$$/status")
        assert said.stdout.split() == ["1", "teal", "job.sh", "CapEff:", "0" * 16]
        with AtTerminal(site.desk, "lull", "shell", job, user="ada") as user:
            assert user.answer("echo $(readlink /bin/sh) $(stty size)") == "/bin/busybox 24 80"
            assert user.answer("tty").startswith("/dev/pts/")
            user.type("touch go\r")
            assert user.status() == 1
        site.desk.run("lull", "wait", job, user="ada")


def test_nobody_else_looks_into_it(site):
    with running(site, "far") as job:
        for machine, user in ((site.desk, "bob"), (site.server, "root")):
            refused = machine.run("lull", "shell", job, "true", user=user, status=1)
            assert "only its user, ada, may look into" in refused.stderr
            assert not machine.run("condor_tail", job, user=user, status=1).stdout
            asked = ("open-tunnel", "--job", job, "--attempt", 1, "--tunnel", "0" * 32)
            refused = machine.run("lull", "publish", *asked, user=user, status=1)
            assert "only its user, ada" in refused.stdout + refused.stderr


def test_only_the_jobs_desktop_answers_its_user(site):
    with running(site, "far") as job:
        for machine, refusal in ((site.guest, "does not run on guest"), (site.far, "nobody waits")):
            said = machine.run(sys.executable, "-c", CALL, machine.desktop_folder, job).stdout
            assert refusal in said


def test_files_are_followed_with_the_jobs_rights(site):
    (secret := site.far.folder / "secret").write_text("for root\n")
    secret.chmod(0o600)
    with running(site, "far") as job:
        inside(site, job, f"ln -sf {secret} _condor_stdout")
        for words in ((), ("-no-stdout", secret)):
            refused = site.desk.run("condor_tail", job, *words, user="ada", status=1)
            assert not refused.stdout and "Permission denied" in refused.stderr
        inside(site, job, "rm _condor_stdout")


def test_a_locked_account_gets_no_shell(site):
    with running(site, "near") as job, with_shadow_line(site, "ada:*:19000:0:99999:7::1:"):
        refused = site.far.run("lull", "shell", job, "true", user="ada", status=1)
        assert "cannot start a process" in refused.stderr and "expired" in refused.stderr


def test_typing_in_a_shell_is_not_the_owner_but_the_owner_freezes_it(site):
    with (
        running(site, "near") as job,
        AtTerminal(site.desk, "lull", "shell", job, user="ada") as user,
    ):
        assert user.answer("stat -c %U $(tty)") == "ada"
        for _ in range(10):
            assert user.answer("echo typed") == "typed"
        assert site.attribute(job, "TotalSuspensions") == "0"
        with site.desk.start(sys.executable, "-c", OWNER, stdin=subprocess.PIPE) as typist:
            wait_until(
                lambda: print("x", file=typist.stdin, flush=True) or "is frozen" in user.read()
            )
            print(file=typist.stdin, flush=True)
        user.shows("runs again")
        user.type("exit\r")
        assert user.status() == 0
        assert site.attribute(job, "TotalSuspensions") == "1"


@pytest.mark.parametrize("machine", ["far", "guest"])
def test_a_job_without_a_token_sets_its_attributes(site, machine):
    chirp = site.commands / "condor_chirp"
    then = f"{chirp} set_job_attr_delayed ChirpLast 3"
    with running(site, machine, "want_io_proxy = true", then) as job:
        inside(site, job, f"{chirp} set_job_attr Stage '\"second\"'")
        assert site.attribute(job, "Stage") == "second"
        site.desk.run("condor_qedit", job, "Steps", "12", user="ada")
        assert inside(site, job, f"{chirp} get_job_attr steps").stdout == "12\n"
        assert "ProcId" in inside(site, job, f"{chirp} set_job_attr ProcId 1", status=255).stderr
        # What the next attempt runs is not for a guest machine to say.
        done = inside(site, job, f"{chirp} set_job_attr Arguments '\"x\"'", status=None)
        assert (
            ("on a guest machine" in done.stderr) == bool(done.returncode) == (machine == "guest")
        )
        inside(site, job, "touch go", status=None)
        site.desk.run("lull", "wait", job, user="ada")
        assert site.desk.run("condor_history", job, "-af", "ChirpLast", user="ada").stdout == "3\n"


def test_only_a_jobs_own_processes_speak_for_it(site):
    with running(site, "near", "want_io_proxy = true") as job:
        mark = inside(site, job, "grep 'file locks' /proc/self/limits").stdout.split()[3]
        for user, marking in (("ada", ()), ("bob", ("prlimit", f"--locks={mark}:"))):
            words = ("env", f"LULL_JOB={job}", *marking, "condor_chirp", "set_job_attr", "A", 1)
            assert "Run it inside a job" in site.desk.run(*words, user=user, status=255).stderr
