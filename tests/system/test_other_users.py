"""Users' jobs on a guest are kept from each other, and PAM says who may use a managed machine."""

import contextlib
import importlib
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from lull_workers.base.guest_names import name_for
from tests.system.institute import institute
from tests.system.site import command_line
from tests.system.test_upgrade import PACKAGES, install, released_packages
from tests.waiting import wait_until

ADA, BOB, CY = (name_for("lull", user) for user in ("ada", "bob", "cy"))
KEEPS_A_SECRET = """#!/bin/sh
echo 42 > result
echo $$ $PWD > $1/where.new && mv $1/where.new $1/where
while [ ! -e $1/done ]; do sleep 0.1; done
id -un
"""
LOOKS_AROUND = """#!/bin/sh
read pid folder < $1/where
id -un
test -e /proc/$pid && echo sees the process
grep -qs TOP_SECRET /proc/[0-9]*/environ && echo reads the environment
kill -0 $pid && echo signals
cat $folder/private.txt
ls $folder/.. $2
echo 999 > $folder/result
test -w "$HOME" && test -e /proc/$$/status
"""


@pytest.fixture(scope="module")
def site():
    with institute() as site:
        site.start_server()
        site.desk, site.guest = map(site.plug_in, ("desk", "guest"))
        site.desk.join(site.invite())
        site.guest.join(site.invite("--guest"))
        site.wait_for(site.desk, site.guest)
        yield site


def submit(site, user, machine, text):
    where = f'requirements = Machine == "{machine}"\nallow_guest = true\n'
    site.write(user, "job.sub", f"{text}\n{where}queue\n")
    return site.desk.run("condor_submit", "-terse", "job.sub", user=user).stdout.split()[0]


def accounts_of(machine):
    lines = (machine.folder / "etc/passwd").read_text().splitlines()
    return {line.partition(":")[0] for line in lines if line.startswith("lull-job")}


@contextlib.contextmanager
def changed(machine, name, change):
    """Changes a file in that machine's own /etc, and puts it back afterwards."""
    path = machine.folder / "etc" / name
    before = path.read_text() if path.exists() else None
    path.write_text(change(before or ""))
    try:
        yield
    finally:
        path.unlink() if before is None else path.write_text(before)


def with_shadow_line(site, line):
    return changed(site.desk, "shadow", lambda text: f"{text}{line}\n")


def test_a_users_job_on_a_guest_neither_sees_nor_touches_anothers(site):
    (board := site.root / "board").mkdir()
    board.chmod(0o777)
    site.write("ada", "private.txt", "for ada's eyes\n")
    site.write("ada", "keep", KEEPS_A_SECRET)
    site.write("bob", "look", LOOKS_AROUND)
    adas = submit(
        site,
        "ada",
        "guest",
        f"executable = keep\narguments = {board}\nenvironment = TOP_SECRET=1\n"
        "transfer_input_files = private.txt\noutput = out",
    )
    wait_until((board / "where").exists)
    cache = site.guest.joined_folder / "desktop/inputs/ada"
    assert list(cache.iterdir())
    bobs = submit(
        site, "bob", "guest", f"executable = look\narguments = {board} {cache}\noutput=out"
    )
    site.desk.run("lull", "wait", bobs, user="bob")
    (board / "done").touch()
    site.desk.run("lull", "wait", adas, user="ada")
    assert (site.home_of("bob") / "out").read_text() == f"{BOB}\n"
    assert (site.home_of("ada") / "out").read_text() == f"{ADA}\n"
    assert (site.home_of("ada") / "result").read_text() == "42\n"


def test_a_job_waits_for_its_account_while_the_worker_goes_on(site):
    def is_making_it():
        return any(CY in command_line(p) for p in psutil.Process(site.guest.worker.pid).children())

    lock = site.guest.folder / "etc/passwd.lock"
    lock.write_text(str(os.getpid()))  # as if the owner were running vipw
    job = submit(site, "cy", "guest", "executable = /usr/bin/id\narguments = -un\noutput = out")
    wait_until(is_making_it)
    site.guest.run("lull", "owner", "status")
    assert CY not in accounts_of(site.guest)
    lock.unlink()
    site.desk.run("lull", "wait", job, user="cy")
    assert (site.home_of("cy") / "out").read_text() == f"{CY}\n"


def test_the_doctors_job_runs_and_an_account_that_cannot_be_made_is_the_machines_fault(site):
    findings = json.loads(site.guest.run("lull", "doctor", "--json", status=None).stdout)
    assert [one["state"] for one in findings if one["check"] == "job"] == ["good"]
    site.guest.run("userdel", ADA)
    with changed(site.guest, "group", lambda text: f"{text}{ADA}:x:61999:\n"):
        job = submit(site, "ada", "guest", "executable = /bin/true")
        events = ("lull", "events", "--job", job)
        wait_until(lambda: "cannot be made" in site.server.run(*events).stdout)
        assert site.server.run("condor_q", job, "-af", "HoldReason").stdout == "undefined\n"
        site.desk.run("lull", "rm", job, user="ada")


def test_a_job_that_the_release_started_as_lull_job_runs_again_as_its_users_account(
    tmp_path, monkeypatch
):
    with institute(parent="/var/tmp") as site:
        monkeypatch.setenv("PYTHONPATH", str(install(site, released_packages(tmp_path))))
        site.start_server("BASE_CGROUP =\n")
        site.desk, guest = map(site.plug_in, ("desk", "guest"))
        site.desk.join(site.invite("--submit-only"))
        guest.join(site.invite("--guest"))
        site.wait_for(site.desk, guest)
        (board := site.root / "board").mkdir()
        board.chmod(0o777)
        site.write("ada", "keep", KEEPS_A_SECRET)
        job = f"executable = keep\narguments = {board}\noutput = out$(Cluster)"
        submit(site, "ada", "guest", job)
        wait_until((board / "where").exists)
        install(site, [Path(importlib.import_module(name).__path__[0]) for name in PACKAGES])
        site.server.run("lull", "down")
        site.server.run("lull", "server", "run", "--detach")
        site.desk.worker.terminate()
        site.desk.worker.wait(60)
        site.desk.start_worker()
        wait_until(lambda: site.desk.run("condor_q", user="ada", status=None).returncode == 0)
        guest.worker.send_signal(signal.SIGUSR1)
        wait_until(lambda: (guest.folder / "worker.log").read_text().count("jobs run ") == 2)
        submit(site, "ada", "guest", job)
        (board / "done").touch()
        site.desk.run("lull", "wait", user="ada")
        ran_as = [(site.home_of("ada") / name).read_text() for name in ("out1", "out2")]
        assert ran_as == [f"{ADA}\n"] * 2


def test_leaving_removes_this_pools_accounts_and_no_others(site):
    foreign = name_for("physics", "ada")
    site.guest.run("useradd", "--system", "-c", "Made by Lull", foreign)
    assert accounts_of(site.guest) >= {"lull-job", BOB, CY}
    site.guest.run("lull", "leave")
    assert accounts_of(site.guest) == {foreign}
    assert BOB not in (site.guest.folder / "etc/group").read_text()


def test_an_expired_account_gets_no_token_and_its_job_is_held(site):
    ran = site.home_of("bob") / "ran"
    job = submit(site, "bob", "desk", f"executable = /bin/touch\narguments = {ran}\nhold = true")

    def reason():
        return site.server.run("condor_q", job, "-af", "HoldReason").stdout

    with with_shadow_line(site, "bob:!:19000:0:99999:7::1:"):
        assert "has expired" in site.desk.run("condor_q", user="bob", status=1).stderr
        site.server.run("condor_release", job)
        wait_until(lambda: "PAM" in reason())
        assert "Failed to run as the user 'bob'" in reason() and "has expired" in reason()
        assert not ran.exists()
    with with_shadow_line(site, "bob:!:19000:0:99999:7:::"):  # only the password is locked
        site.desk.run("condor_release", job, user="bob")
        site.desk.run("lull", "wait", job, user="bob")
    assert ran.exists()


BECOME = """
from lull_workers.system import accounts
try:
    accounts.become("cy")
except LookupError as error:
    print(type(error).__name__, error)
else:
    print("admitted")
"""
GOOD, EXPIRED = "cy:*:19000:0:99999:7:::\n", "cy:*:19000:0:99999:7::1:\n"
DEBIAN = (
    "account [success=1 new_authtok_reqd=done default=ignore] pam_unix.so\n"
    "account requisite pam_deny.so\naccount required pam_permit.so\n"
)
UNIX, DENY = "account required pam_unix.so\n", "account required pam_deny.so\n"
ACCESS = f"{UNIX}account required pam_access.so\n"
RED_HAT = {"system-auth": UNIX, "other": DENY, "login": DENY}


@pytest.mark.parametrize(
    ("services", "shadow", "verdict"),
    [
        ({"common-account": DEBIAN}, "", "admitted"),
        ({"common-account": DEBIAN}, "cy:*:0:0:99999:7:::\n", "admitted"),  # must change it
        ({"common-account": DEBIAN}, "cy:*:1:0:1:7:1::\n", "LookupError"),  # inactive since
        (RED_HAT, GOOD, "admitted"),
        (RED_HAT, "", "admitted"),
        (RED_HAT, EXPIRED, "LookupError PAM's account check (system-auth) refuses"),
        ({"common-account": UNIX, "other": DENY}, GOOD, "admitted"),
        ({"common-account": ACCESS}, GOOD, "LookupError"),
        ({"common-account": UNIX, "lull": DENY}, "", "LookupError PAM's account check (lull)"),
        ({"lull": "account required pam_missing.so\n"}, GOOD, "Undecided"),
        ({}, GOOD, "admitted"),
        ({}, EXPIRED, "LookupError the account has expired"),
    ],
)
def test_who_is_admitted_by_each_kind_of_pam(site, tmp_path, services, shadow, verdict):
    for name, text in services.items():
        (tmp_path / name).write_text(text)
    own_pam = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/pam.d && exec "$@"')
    with (
        changed(site.desk, "shadow", lambda text: text + shadow),
        changed(site.desk, "security/access.conf", lambda _: "-:cy:lull\n"),
    ):
        said = site.desk.run(*own_pam, tmp_path, sys.executable, "-c", BECOME).stdout
    assert said.startswith(verdict)


def test_commands_and_a_checkpoint_destination_have_the_jobs_account(site):
    (store := site.root / "store").mkdir()
    store.chmod(0o777)
    look = f"find {store} -name state -printf '%u\\n'; cat state"
    site.write("ada", "save", f"#!/bin/sh\n[ -e saved ] || {{ touch saved; exit 85; }}\n{look}\n")
    site.write("ada", "pre", "#!/bin/sh\nid -un > state\n")
    text = 'executable = save\noutput = out\n+PreCmd = "pre"\ntransfer_input_files = pre\n'
    text += f"checkpoint_exit_code = 85\ncheckpoint_destination = file://{store}"
    site.desk.run("lull", "wait", submit(site, "ada", "desk", text), user="ada")
    assert (site.home_of("ada") / "out").read_text() == "ada\nada\n"
    assert [*store.iterdir()] == []
