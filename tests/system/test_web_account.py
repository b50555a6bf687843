"""A shared pool's web service does its work without the server's account or its secrets."""

import contextlib
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import psutil
import pytest

from lull_formats.config import PoolSettings
from lull_formats.errors import InputError
from lull_services.storage.folder import ServerFolder
from lull_services.web import broker, confinement
from tests.programs import SCRIPTS
from tests.system.institute import SERVER_ADDRESS, USERS, institute
from tests.waiting import wait_until

SERVER, WEB, NOBODY = USERS["cy"], USERS["bob"], 65534
# Loaded into the web service, it reports on a signal which files that very process can open.
PROBE = """
import os, signal, sys
def report(*_):
    def opens(path):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError:
            return False
        return True
    print("opens", sum(map(opens, [os.__file__, *os.environ["SECRETS"].split()])), flush=True)
if "web" in " ".join(sys.orig_argv[1:]):
    signal.signal(signal.SIGUSR1, report)
"""
SECRETS = (
    *("named/lull/server/authority.key", "named/lull/server/server.token"),
    *("named/lull/server/settings.json", "named/lull/pool.json", "named/lull/redis/users.acl"),
    *("named/lull/redis/appendonlydir", "pools/lull.token"),
)
PAGES = (
    *("", "jobs", "jobs/1.0", "machines", "machines/desk", "accounting", "accounting.csv"),
    *("clusters/1", "jobs?q=ada+desk", "accounting?by=job", "accounting.csv?by=job"),
    *("pinning", "metrics", "static/live.js"),
    *("api/history", "api/attempts", "api/pinning", "api/archive/damage"),
)


@pytest.mark.parametrize("way", ["as root", "with lull server web", "by the first release's unit"])
def test_the_web_service_works_and_can_open_none_of_the_servers_secrets(way):
    if "unit" in way and not confinement.landlock_version():
        pytest.skip("this kernel has no Landlock")
    if way != "as root" and not Path(sys.executable).resolve().is_relative_to("/usr"):
        pytest.skip("only root may be able to run this Python")
    with institute() as site, contextlib.ExitStack() as stopping:
        server, user = site.server, "root" if way == "as root" else "cy"
        home = site.home_of("cy") / "lull"
        (site.root / "sitecustomize.py").write_text(PROBE)
        secrets = [home / name for name in SECRETS]
        probe = (f"PYTHONPATH={site.root}", f"SECRETS={' '.join(map(str, secrets))}")
        lull = ["env", *probe, f"LULL_HOME={home}", SCRIPTS / "lull"]
        log = home / "named/lull/logs/web.log"
        if "web" in way:
            (run := site.root / "run").mkdir()
            os.chown(run, WEB, WEB)
            output = stopping.enter_context((log := site.root / "web.log").open("w"))
            words = ("server", "web", run / "socket", "--for", "cy")
            stopping.enter_context(apart := server.start(*lull, *words, user="bob", stdout=output))
            stopping.callback(apart.kill)
            lull.insert(1, f"LULL_WEB_SOCKET={run}/socket")

        def say(*words):
            return server.run(*lull, *words, user=user).stdout

        def listening():
            return server.run("ss", "-Hltnp", "sport = 9621").stdout

        def listener_pid():
            """None also while the listener is exiting: its socket is then listed without a pid."""
            found = re.search(r"pid=(\d+)", listening())
            return found and int(found[1])

        site.config_file.write_text(f"use POLICY : Dedicated\nSCRATCH_DIR = {site.root}/scratch\n")
        say("server", "init", "--host", SERVER_ADDRESS, "--config", site.config_file)
        stopping.callback(say, "down")
        say("server", "run", "--detach")
        web = psutil.Process(listener_pid())
        expected = {"as root": NOBODY, "with lull server web": WEB}.get(way, SERVER)
        assert set(web.uids()) == {expected}
        assert all(path.exists() for path in secrets)
        web.send_signal(signal.SIGUSR1)
        assert "opens 1\n" in wait_until(lambda: "opens" in (text := log.read_text()) and text)

        (desk := site.plug_in("desk")).join(say("machine", "add").strip())
        site.write("ada", "in", "carried\n")
        files = "should_transfer_files = YES\ntransfer_input_files = in\noutput = out"
        site.write("ada", "job.sub", f"executable = /bin/cat\narguments = in\n{files}\nqueue\n")
        wait_until(desk.gives_tokens)
        desk.run("condor_submit", "job.sub", user="ada")
        desk.run("lull", "wait", "1", user="ada")
        assert (site.home_of("ada") / "out").read_text() == "carried\n"

        parts = json.loads(say("info", "--json"))["processes"]
        os.kill(next(one["pid"] for one in parts if one["role"] == "web"), signal.SIGKILL)
        wait_until(lambda: listener_pid() not in (None, web.pid))
        assert "ada" in say("acct")
        link = say("web").strip()
        trust = ("--cacert", home / "named/lull/server/authority.crt", "--noproxy", "*", "-Ssf")
        for path in PAGES:
            address = link.replace("/?", f"/{path}{'&' if '?' in path else '?'}")
            got = server.run("curl", *trust, address, status=None)
            assert got.returncode == 0, got.stderr + log.read_text()
        say("down")
        wait_until(lambda: not listening())


@pytest.fixture
def brokered(tmp_path):
    folder, (near, far) = ServerFolder(tmp_path), socket.socketpair()
    folder.token_file.write_text("secret")
    for path in (folder.history, folder.outbox):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (x'00ff')")
    (serving := threading.Thread(target=broker.serve, args=(far, folder))).start()
    with near:
        yield folder, broker.Client(near)
    serving.join()
    far.close()


def test_the_broker_gives_out_nothing_but_what_the_service_needs(brokered):
    folder, client = brokered
    whole = PoolSettings(time_zone="+01:00", founders={"admin:lull": "digest"})
    folder.settings_file.write_bytes(msgspec.json.encode(whole))
    assert client.folder().settings() == PoolSettings(time_zone="+01:00")
    (folder.files / "ada").mkdir(parents=True)
    for user, name in (("..", "server.token"), ("ada", "../../server.token")):
        with pytest.raises(InputError):
            client.disk.open_file("files", user, name)
        with pytest.raises(InputError):
            client.disk.keep_draft("files", user, client.disk.new_draft("files", "ada"), name)
    for refused in (lambda: client.disk._voided("x"), lambda: client.disk.used_bytes("..", "a")):
        with pytest.raises(InputError, match="refuses"):
            refused()
    with contextlib.closing(client.open_view(folder.outbox)) as mail, pytest.raises(InputError):
        mail.execute("SELECT * FROM t")
    with contextlib.closing(client.open_view(folder.history)) as view:
        assert view.execute("SELECT x FROM t WHERE ?", (1,)).fetchall() == [(b"\0\xff",)]
        for sql in (f"ATTACH '{folder.outbox}' AS m", f"VACUUM INTO '{folder.path}/copy'"):
            with pytest.raises(sqlite3.DatabaseError):
                view.execute(sql)
        with pytest.raises(sqlite3.DatabaseError, match="readonly"):
            view.execute("DELETE FROM t")


def test_server_web_refuses_an_account_that_could_read_the_secrets(tmp_path):
    me = psutil.Process().username()
    words = [SCRIPTS / "lull", "server", "web", tmp_path / "socket", "--for", me]
    assert "Run this as another" in subprocess.run(words, capture_output=True, text=True).stderr
