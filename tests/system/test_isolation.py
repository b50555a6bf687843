"""Jobs with a folder, mounts, a network, a group or a key of their own, as an ordinary user.

`desk` keeps its scratch folders on an ext4 that can encrypt, and `bare` on a tmpfs.
"""

import fcntl
import os
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from lull_workers.system.linux import fscrypt
from tests import containers
from tests.programs import require
from tests.system.institute import LAB, USERS, institute
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(400)  # the first test may fetch Apptainer

WAIT = "touch $TMPDIR/started; until [ -e $TMPDIR/go ]; do sleep 0.1; done"
GO = "touch $TMPDIR/go"
INTERFACES = "sed -n 's/^ *\\([^ ]*\\):.*/\\1/p' /proc/net/dev"
CALLS = """#!/usr/bin/python3
import socket
own = socket.create_server(("127.0.0.1", 0))
print(*(socket.socket().connect_ex(to) for to in (own.getsockname(), ("10.77.0.1", 9))))
"""
SECRET = "the secret of the job"
GET_KEY_STATUS, KEY_IS_PRESENT = 0xC080661A, 2  # from fscrypt.h


@pytest.fixture(scope="module")
def site():
    with institute() as site:
        site.start_server(f"APPTAINER = {containers.apptainer()}\nCRIU =\n")
        site.desk, site.bare = map(site.plug_in, ("desk", "bare"))
        site.scratch, site.disk = site.root / "scratch", site.root / "disk"
        site.scratch.mkdir(exist_ok=True)
        make = [require("mkfs.ext4"), "-qO", "encrypt", "-b4096", site.disk, "32M"]
        subprocess.run(make, check=True, capture_output=True)
        if site.desk.run("mount", "-o", "loop", site.disk, site.scratch, status=None).returncode:
            pytest.skip("this machine has no loop devices")
        site.bare.run("mount", "-t", "tmpfs", "-o", "mode=755", "none", site.scratch)
        (config := site.root / "own.conf").write_text("RESERVED_DISK = 0\n")
        site.desk.join(site.invite(), "--config", config)
        (config := site.root / "bare.conf").write_text("START = false\nAPPTAINER =\n")
        site.bare.join(site.invite(), "--config", config)
        site.wait_for(site.desk, site.bare)
        wait_until(lambda: all("HasPrivateNetwork" in ad for ad in site.listed().values()))
        containers.image_folder(site.root / "image")
        site.container = f"container_image = {site.root}/image\ntransfer_container = false\n"
        yield site


def submit(site, lines, script):
    (site.home_of("ada") / "out").unlink(missing_ok=True)
    site.write("ada", "job.sh", f"#!/bin/sh\n{script}\n")
    text = f"executable = job.sh\noutput = out\nerror = out\nrequest_disk = 2MB\n{lines}\nqueue\n"
    file = site.write("ada", "job.sub", text)
    return site.desk.run("condor_submit", "-terse", file, user="ada").stdout.split()[0]


def hold_of(site, job):
    """Waits until the job has left the queue, or is held. Returns the code and the reason."""

    def settled():
        said = site.server.run("condor_q", job, "-af", "JobStatus", "HoldReasonCode", "HoldReason")
        return [said.stdout[2:].strip()] if said.stdout[:1] in ("", "5") else None

    return wait_until(settled, 120)[0]


def printed(site, job):
    assert hold_of(site, job) == ""
    return wait_until(lambda: (out := site.home_of("ada") / "out").exists() and out.read_text())


@contextmanager
def running(site, lines, script):
    """Yields a function that runs a script inside the job, once the job's own script is done."""
    job = submit(site, lines, f"{script}\n{WAIT}")

    def inside(script):
        words = ("lull", "shell", "--wait", job, "--", "sh", "-c", script)
        return site.desk.run(*words, user="ada").stdout

    inside.job = job
    inside("until [ -e $TMPDIR/started ]; do sleep 0.1; done")
    try:
        yield inside
    finally:
        site.desk.run("lull", "shell", job, "--", "sh", "-c", GO, user="ada", status=None)


def test_desktops_advertise_what_their_trials_showed(site):
    desk, bare = (site.listed()[name] for name in ("desk", "bare"))
    assert desk["HasPrivateNetwork"] and desk["HasMountUnderScratch"]
    assert (desk["HasEncryptExecuteDirectory"], bare["HasEncryptExecuteDirectory"]) == (True, False)
    assert "has no encryption" in bare["EncryptExecuteDirectoryTrouble"]


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_a_job_works_in_its_remote_folder_with_its_usual_streams(site, transfer):
    site.write("ada", "in", "input\n")
    lines = f"remote_initialdir = /usr/lib\ninput = in\nshould_transfer_files = {transfer}\n"
    job = submit(site, f'{lines}+Environment = "A=b"', "pwd; echo $_CONDOR_JOB_IWD $A; cat")
    assert printed(site, job) == "/usr/lib\n/usr/lib b\ninput\n"


def test_an_offline_job_has_only_a_loopback_and_still_its_files_chirp_and_shell(site):
    site.write("ada", "calls", CALLS)
    lines = "want_job_networking = false\nshould_transfer_files = YES\ntransfer_input_files = calls"
    lines += "\nwant_io_proxy = true"
    script = f"./calls; {site.commands}/condor_chirp set_job_attr Stage 2"
    with running(site, lines, script) as inside:
        assert inside(INTERFACES) == "lo\n"
        assert site.attribute(inside.job, "Stage") == "2"
    assert printed(site, inside.job) == "0 101\n"  # the network is unreachable


def test_an_offline_job_saves_its_checkpoints(site):
    lines = "want_job_networking = false\ncheckpoint_exit_code = 85\nshould_transfer_files = YES"
    chirp = f"{site.commands}/condor_chirp get_job_attr ProcId"
    script = f"{INTERFACES}; {chirp}; [ -e state ] || {{ touch state; exit 85; }}"
    job = submit(site, f"{lines}\nencrypt_execute_directory = true", script)
    assert printed(site, job) == "lo\n0\nlo\n0\n"
    count = wait_until(lambda: site.server.run("condor_history", job, "-af", "NumCkpts").stdout)
    assert count == "1\n"


def test_mounted_folders_are_empty_and_the_jobs_own_and_give_it_no_right(site):
    (setuid := site.home_of("ada") / "id").write_bytes(Path(require("id")).read_bytes())
    setuid.chmod(0o4755)
    assert site.desk.run("./id", "-u", user="ada").stdout == "0\n"
    script = f"""
        ls -A /etc; echo mine > /etc/note; ./id -u; find $_CONDOR_SCRATCH_DIR -name note | wc -l
        echo ada:x:{USERS["bob"]}:{USERS["bob"]}::/:/bin/sh > /etc/passwd
        {site.commands}/condor_chirp get_job_attr ProcId
    """
    # The job's folder and its scratch folder lie in the second one.
    with running(
        site, f"mount_under_scratch = /etc, {site.root}/home, {site.scratch}", script
    ) as inside:
        assert inside("cat /etc/note; ./id -u") == f"mine\n{USERS['ada']}\n"
        assert inside("ls ..; echo $$ > whose") == "ada\n"
    assert printed(site, inside.job) == f"{USERS['ada']}\n1\n0\n"
    assert (site.home_of("ada") / "whose").stat().st_uid == USERS["ada"]
    assert not (site.desk.folder / "etc" / "note").exists()


def test_a_container_has_its_mounts_and_no_network(site):
    lines = f"mount_under_scratch = /var/cache/new, /tmp, {site.root}\nwant_job_networking = false"
    script = "echo a > /var/cache/new/a; echo b > /tmp/b; cat /var/cache/new/a /tmp/b /version"
    with running(site, site.container + lines, script) as inside:
        assert inside("cat /var/cache/new/a") == "a\n"
        assert inside("cat /proc/net/dev").count(":") == 1
    assert printed(site, inside.job) == "a\nb\n1\n"


@pytest.mark.parametrize("more", ["", "mount_under_scratch = /opt"])
def test_a_job_and_its_shell_have_the_group_that_it_names(site, more):
    with running(
        site, f"primary_unix_group = lab\n{more}", "id -g; rm -f new; touch new"
    ) as inside:
        assert inside("id -g") == f"{LAB}\n"
    assert printed(site, inside.job) == f"{LAB}\n"
    assert {(site.home_of("ada") / name).stat().st_gid for name in ("out", "new")} == {LAB}


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("primary_unix_group = bob", 49, "ada is not a member of it"),
        ("primary_unix_group = nowhere", 49, "this machine has no such group"),
        ("mount_under_scratch = /nowhere", 6, "/nowhere: this machine has no such folder"),
        ("mount_under_scratch = $ENV(HOME)", 6, "the job itself needs what is in it"),
        ("remote_initialdir = /nowhere", 14, "'/nowhere': No such file or directory"),
    ],
)
def test_what_cannot_be_had_holds_the_job(site, line, code, cause):
    hold = hold_of(site, submit(site, line, "touch started"))
    assert hold.startswith(f"{code} ") and cause in hold
    assert not (site.home_of("ada") / "started").exists()


def test_nothing_of_an_encrypted_job_lies_readable_on_the_disk(site):
    def on_disk():
        site.desk.run("sync", "-f", site.scratch)
        return site.disk.read_bytes()

    def has_key(policy):
        asked = struct.pack("=I4x16s104x", 2, policy[8:])
        top = os.open(site.desk.from_outside(site.scratch), os.O_RDONLY)
        status = fcntl.ioctl(top, GET_KEY_STATUS, asked)[64]
        os.close(top)
        return status == KEY_IS_PRESENT

    site.write("ada", "data", SECRET)
    lines = "should_transfer_files = YES\ntransfer_input_files = data\n"
    script = "cp data copy; cp data /var/tmp/copy; cat data"
    with running(site, f"{lines}encrypt_execute_directory = true", script) as inside:
        (marker,) = site.desk.from_outside(site.scratch).glob("*/*.key")
        assert has_key(policy := fscrypt.policy_of(marker)) and SECRET.encode() not in on_disk()
        assert (
            site.desk.run("grep", "-rlsD", "skip", SECRET, site.desk.home, status=None).stdout == ""
        )
    assert printed(site, inside.job) == SECRET
    assert not has_key(policy) and not marker.exists()
    with running(site, lines, script) as inside:
        assert SECRET.encode() in on_disk()
    assert printed(site, inside.job) == SECRET


def test_an_encrypted_job_of_a_personal_pool_has_no_plain_tmp(site):
    def run(command, *words):  # a member's installation lacks the server's packages
        own = (f"LULL_HOME={site.root}/own", "LULL_POOL=local", "_CONDOR_BASE_CGROUP=")
        return site.desk.run("env", *own, Path(sys.executable).with_name(command), *words).stdout

    (config := site.root / "personal.conf").write_text(
        f"SCRATCH_DIR = {site.scratch}/personal\nRESERVED_DISK = 0\n"
    )
    marker = f"/var/tmp/{site.root.name}-marker"
    (file := site.root / "own.sub").write_text(
        f"shell = echo secret > {marker}; cat {marker}\ninitialdir = {site.root}\n"
        "output = own.out\nrequest_disk = 2MB\nencrypt_execute_directory = true\nqueue\n"
    )
    try:
        run("lull", "up", "--detach", "--desktop", f"mine={config}")
        run("lull", "wait", run("condor_submit", "-terse", file).split()[0])
    finally:
        run("lull", "down")
    assert (site.root / "own.out").read_text() == "secret\n"
    site.desk.run("test", "-e", marker, status=1)


def test_a_job_that_would_move_is_told_that_it_cannot(site):
    text = "universe = standard\nshell = true\nwant_job_networking = false\nhold = true\nqueue\n"
    done = site.desk.run("condor_submit", site.write("ada", "held.sub", text), user="ada")
    assert "of their own freeze and do not move" in done.stdout + done.stderr


def test_a_job_waits_for_a_machine_that_can_encrypt(site):
    job = submit(site, 'encrypt_execute_directory = true\nrequirements = Machine == "bare"', "")
    assert "HasEncryptExecuteDirectory" in site.desk.run("lull", "why", job, user="ada").stdout
    refusal = site.desk.run(
        "condor_qedit", job, "EncryptExecuteDirectory", "false", user="ada", status=1
    )
    assert "cannot be changed" in refusal.stderr
