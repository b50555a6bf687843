"""What a shared pool does by itself over the months."""

import re
import shutil
import ssl
import subprocess
import time
import urllib.request
from itertools import chain

import pytest

from lull.admin.pool.layout import VIEWER, Folders, PoolLayout
from lull.client.user_folder import UserFolder
from lull_events.model.access import Token
from lull_events.store import log
from lull_events.store.connection import Connection
from lull_services.state.apply import apply
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import Snapshots
from tests.isolation import free_port
from tests.programs import require, require_redis
from tests.waiting import wait_until

LISTS = ("condor_q", "condor_history")


@pytest.fixture
def root(site):
    """The folder of a shared pool that has not been started."""
    require_redis()
    ports = ("--port", free_port(), "--web-port", free_port())
    site.run("lull", "server", "init", "--host", "127.0.0.1", "--listen", "127.0.0.1", *ports)
    return site.home / "named/lull"


def run_with(site, root, settings=""):
    with (root / "pool.conf").open("a") as file:
        print(settings, file=file)
    return site.run("lull", "server", "run", "--detach")


def metrics_of(site, root):
    layout = PoolLayout.read(Folders(root))
    token = layout.token(VIEWER)
    request = urllib.request.Request(
        f"{layout.web_url}/metrics",
        headers={"Authorization": f"Bearer {token.principal}:{token.secret}"},
    )
    trust = ssl.create_default_context(cadata=token.authority)
    with urllib.request.urlopen(request, context=trust, timeout=30) as answer:
        found = re.findall(r"(?m)^(lull_\S+) (\S+)$", answer.read().decode())
    return {name: float(value) for name, value in found}


def test_backups_are_made_checked_and_thinned_out(site, root):
    (folder := site.home / "backups").mkdir()
    old = [folder / f"lull-timed-2020010{day}-000000.tar" for day in range(1, 5)]
    for file in (*old, by_hand := folder / "lull-20190101-000000.tar"):
        file.touch()
    run_with(site, root, "BACKUP_INTERVAL = 1")
    wait_until(lambda: not old[1].exists())
    assert by_hand.exists() and not old[0].exists()
    assert "is sound" in site.run("lull", "restore", "--check", max(folder.glob("*.tar"))).stdout
    now, shown = time.time(), metrics_of(site, root)
    assert now - 600 < shown["lull_backup_time_seconds"] <= time.time()
    assert 0 < shown["lull_disk_free_bytes"] < shown["lull_disk_size_bytes"]
    assert (
        89 < (shown['lull_certificate_end_time_seconds{certificate="server"}'] - now) / 86400 < 91
    )

    warning = "BACKUP_DIR /no/such/disk is no folder"
    assert warning in run_with(site, root, "BACKUP_DIR = /no/such/disk").stderr
    assert warning in site.run("lull", "doctor", status=1).stdout
    wait_until(lambda: "no folder /no/such/disk" in (root / "logs/backup.log").read_text())


def test_a_trimmed_log_is_replayed_and_restored(site, root):
    def submit():
        site.run("condor_submit", "executable=/bin/true", "/dev/null", "-queue", "2")

    def shown():
        return [site.run(name, "-af", "ClusterId", "ProcId").stdout for name in LISTS]

    run_with(site, root)
    server = ServerFolder(root / "server")
    snapshots = Snapshots.of(server)
    with Connection(server.token()) as redis:
        for cluster in (1, 2, 3):
            submit(), submit()
            site.run("condor_rm", 2 * cluster)
            snapshots.archive.copy_from(redis, log.head(redis) - 1)
        state = snapshots.load(redis)
        for logged in chain.from_iterable(snapshots.archive.pages(redis)):
            apply(state, logged)
        snapshots.save(state, redis)
    before = shown()
    run_with(site, root, "LOG_RETENTION_DAYS = 0.000001")
    wait_until(lambda: len(snapshots.archive.segments()) == 1)
    wait_until(lambda: site.events()[0]["id"] == snapshots.archive.start() + 1 > 1)
    gone = site.run("lull", "events", "--job", "2.0")
    assert not gone.stdout and "LOG_RETENTION_DAYS has deleted" in gone.stderr
    site.run("lull", "replay")
    assert shown() == before and all(before)
    site.run("lull", "backup", file := site.folder / "backup.tar")
    site.run("lull", "down")
    site.run("lull", "restore", file)
    run_with(site, root)
    assert shown() == before


def test_tokens_outlive_changes_of_the_authority_and_then_refuse_the_old_one(site, root):
    def authority():
        return (root / "server/authority.crt").read_text()

    run_with(site, root)
    site.run("lull", "backup", file := site.folder / "backup.tar")
    token_file = UserFolder(site.home).token_file("lull")
    asleep, first = token_file.read_text(), authority()
    shutil.copy(root / "server/server.pem", stolen := site.folder / "stolen.pem")
    for _ in range(2):
        site.run("lull", "server", "change-authority")
    latest = authority()
    token_file.write_text(asleep)
    site.run("condor_history")
    assert Token.decode(token_file.read_text()).authority == latest != first
    verify = [require("openssl"), "verify", "-CAfile", root / "server/authority.crt", stolen]
    assert subprocess.run(verify, capture_output=True, check=False).returncode

    site.run("lull", "down")
    site.run("lull", "restore", file)
    run_with(site, root)
    token_file.write_text(asleep)
    site.run("condor_history")
    assert Token.decode(token_file.read_text()).authority == latest == authority()
