"""A server and a witness on loopback. Their standby is set up, but never started."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from lull.admin.failover import enrolment
from lull_formats.errors import LullError
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing
from tests.isolation import free_port
from tests.system.two_servers import use_new_redis

HOSTS = {"one": "127.0.0.2", "standby": "127.0.0.3", "witness": "127.0.0.4"}


@pytest.fixture
def on(site, tmp_path_factory, monkeypatch):
    """Runs a command on one of the three, and returns all that it prints."""
    use_new_redis(tmp_path_factory.mktemp("redis"), monkeypatch)

    def run(machine, command, status=0, stdin=""):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = os.environ | {"LULL_HOME": str(site.folder / machine), "PATH": path}
        done = subprocess.run(
            command.split(), env=env, input=stdin, capture_output=True, text=True, check=False
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stderr + done.stdout

    yield run
    for machine in ("one", "witness"):
        run(machine, "lull down", status=None)


def test_an_invitation_is_for_the_machine_that_its_name_leads_to():
    enrolment.check_is_this_machine("127.0.1.1")
    with pytest.raises(LullError, match=r"not for this machine.*--behind-nat"):
        enrolment.check_is_this_machine("203.0.113.77")


def test_from_the_invitations_back_to_one_server(site, on):
    def invite(kind):
        return on("one", f"lull server invite {kind} {HOSTS[kind]}").split()[-1]

    def accept(machine, kind, invitation, status=0):
        return on(machine, f"lull server {kind} --listen {HOSTS[kind]} -", status, invitation)

    def folder(machine):
        return ServerFolder(site.folder / machine / "named/lull/server")

    port = free_port()  # no other test uses the next three on these addresses
    address = f"--host {HOSTS['one']} --listen {HOSTS['one']} --port {port} --web-port {port + 1}"
    on("one", f"lull server init {address}")
    on("one", "lull server run --detach")
    accept("witness", "witness", first := invite("witness"))
    on("witness", "lull server run --detach")
    on("one", "lull server change-authority")
    accept("standby", "standby", invite("standby"))
    assert "is behind" in on("witness", "lull server status", 1)
    on("witness", "lull down")
    assert "change-authority" in accept("other", "witness", first, status=1)
    assert not (site.folder / "other/named/lull").exists()

    on("one", "lull down")
    in_sync = standing.read(folder("one")).record.caught_up()
    for machine in HOSTS:  # as if all three had been stopped at once
        own = standing.read(folder(machine))
        standing.write(folder(machine), replace(own.after(in_sync), is_complete=True))
    assert f"Start {HOSTS['witness']}, and run" in on("one", "lull server alone", 1)
    on("witness", "lull server run --detach")
    assert "The pool is stopped" in on("witness", "lull server status", 1)
    on("one", "lull server alone")
    assert standing.read(folder("witness")).record == in_sync.alone()
    assert "is behind" in on("standby", "lull server alone --force", 1)
    assert "Pool 'lull' is up" in on("one", "lull server run --detach")
