"""A pool with a standby and a witness, on machines that can lose their power or their links."""

import contextlib
import os
import sys
from pathlib import Path

import psutil

from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import standing
from tests.programs import from_conda_forge
from tests.system.institute import SERVER_ADDRESS as SWITCH_ADDRESS
from tests.waiting import wait_until

PATIENCE_S = 180
_NOBODY = "02:00:00:00:00:00"  # a hardware address, at which packets vanish
# So that the log moves into segments during a short test.
_SMALL_SNAPSHOTS = """\
import sys
if "lull_services.scheduler" in sys.orig_argv:
    from lull_services.scheduler.io import service
    service.FACTS_PER_SNAPSHOT = {facts}
"""


def eventually(condition):
    return wait_until(condition, PATIENCE_S)


def use_new_redis(folder, monkeypatch):
    """FAILOVER_REDIS=valkey-server runs the tests on Valkey."""
    package = os.environ.get("FAILOVER_REDIS", "redis-server")
    (folder / "bin").mkdir()
    (folder / "bin" / "redis-server").symlink_to(from_conda_forge(package) / "bin" / package)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")


def use_small_snapshots(folder, monkeypatch, facts):
    (folder / "sitecustomize.py").write_text(_SMALL_SNAPSHOTS.format(facts=facts))
    monkeypatch.setenv("PYTHONPATH", str(folder))


class TwoServers:
    """The institute's own server is only the switch and the mail server here."""

    def __init__(self, site):
        self.site, self.switch = site, site.server
        self.servers = [site.plug_in("one"), site.plug_in("two")]
        self.witness = site.plug_in("witness")
        self.login, self.desktop = site.plug_in("login"), site.plug_in("desk")
        self.mailbox = site.root / "mailbox"
        address, handler = f"{SWITCH_ADDRESS}:2525", "aiosmtpd.handlers.Mailbox"
        self._mail = self.switch.start(
            sys.executable, "-m", "aiosmtpd", "-n", "-l", address, "-c", handler, self.mailbox
        )

    def close(self):
        for machine in self.site.machines[1:]:
            self.lose_power(machine)
        self._mail.kill()
        self._mail.communicate()

    def host(self, machine):
        return f"{machine.name}.institute.test"

    def address(self, machine):
        return f"10.77.0.{self.site.machines.index(machine) + 1}"

    def folder(self, machine):
        return machine.home / "named" / "lull"

    def start_first(self):
        first, named = self.servers[0], (*self.servers, self.witness)
        hosts = "".join(f"{self.address(one)} {self.host(one)}\n" for one in named)
        for machine in self.site.machines:
            (machine.folder / "etc" / "hosts").write_text(
                f"127.0.0.1 localhost {machine.name}\n{hosts}"
            )
        first.run("lull", "server", "init", "--host", self.host(first))
        (self.folder(first) / "pool.conf").write_text(
            "use POLICY : Dedicated\nFILESYSTEM_DOMAIN = institute\nNUM_CPUS = 4\n"
            f"OWNER_SOURCES = terminal:/dev/no-terminal\nSCRATCH_DIR = {self.site.root}/scratch\n"
            f"SMTP_SERVER = {SWITCH_ADDRESS}:2525\nEMAIL_DOMAIN = institute.test\n"
        )
        self.start(first)

    def add(self, kind, machine, by):
        invitation = by.run("lull", "server", "invite", kind, self.host(machine)).stdout
        machine.run("lull", "server", kind, "-", stdin=invitation)
        self.start(machine)

    def start(self, machine):
        machine.run("lull", "server", "run", "--detach")

    def standing(self, machine):
        return standing.read(ServerFolder(self.folder(machine) / "server"))

    @property
    def record(self):
        return self.standing(self.witness).record

    @property
    def active(self):
        return next(one for one in self.servers if self.host(one) == self.record.active)

    @property
    def standby(self):
        return next(one for one in self.servers if self.host(one) == self.record.standby)

    def is_open(self, machine):
        return (self.folder(machine) / "active").exists()

    def wait_until_in_sync(self):
        machines = (*self.servers, self.witness)

        def agree():
            records = {self.standing(one).record for one in machines}
            return len(records) == 1 and records.pop().in_sync

        eventually(agree)

    def unplug(self, machine):
        self.switch.run("ip", "link", "set", "dev", machine.name, "nomaster")

    def plug(self, machine):
        self.switch.run("ip", "link", "set", "dev", machine.name, "master", "lan")

    def cut(self, sender, *receivers):
        """Loses the packets in that one direction."""
        for address in map(self.address, receivers):
            sender.run("ip", "neigh", "replace", address, "lladdr", _NOBODY, "dev", "eth0")

    def mend(self, sender):
        sender.run("ip", "neigh", "flush", "dev", "eth0", "nud", "all")

    def signal_all(self, machine, *steps):
        victims = [one for one in machine.processes() if one.pid != machine.pid]
        for step in steps:
            for victim in victims:
                with contextlib.suppress(psutil.Error):
                    step(victim)

    def lose_power(self, machine):
        self.unplug(machine)  # first, so that nobody is told of a closed connection
        for _ in range(2):  # again for what was being started
            self.signal_all(machine, psutil.Process.suspend, psutil.Process.kill)
        (self.folder(machine) / "active").unlink(missing_ok=True)

    def boot(self, machine):
        self.plug(machine)
        self.start(machine)

    def mails(self):
        return [path.read_bytes() for path in Path(self.mailbox, "new").glob("*")]
