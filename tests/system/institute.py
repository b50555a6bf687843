"""Several machines on one network, each in namespaces of its own, with real Unix users.

Every machine has its own /etc, so the users exist nowhere else. They run Lull on Debian's Python,
since the tests' own may lie where only root can read it.
"""

import contextlib
import importlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import psutil
import pytest

from lull.admin.pool import processes
from lull_workers.base.setup import Setup
from tests.isolation import system_uids
from tests.programs import SCRIPTS, missing, require, require_redis
from tests.waiting import wait_until

SERVER_ADDRESS = "10.77.0.1"
_SERVER_MAC = "02:77:00:00:00:01"
USERS = {"ada": 61001, "bob": 61002, "cy": 61003}
LAB = 61100  # a further group of ada's
_PASSED_ON = ("PYTHONPATH", "_CONDOR_BASE_CGROUP")
_CLIENT = (
    *("lull", "lull_events", "lull_formats", "lull_pinning", "lull_services", "lull_workers"),
    *("charset_normalizer", "click", "hiredis", "msgspec", "platformdirs", "psutil", "regex"),
    *("rattler", "rich", "websockets", "yaml"),
)


class Machine:
    def __init__(self, institute, name):
        self.institute = institute
        self.name = name
        self.folder = institute.root / "machines" / name
        self.home = self.folder / "lull"  # root's LULL_HOME
        self.folder.mkdir(parents=True)
        self._started = []
        self._preload = {}
        self.uptime_s = 0  # added to the real uptime, for its worker
        etc = _with_users(self.folder / "etc")
        ready = f"mount --bind {etc} /etc && hostname {name} && ip link set lo up && echo"
        self._holder = subprocess.Popen(
            [require("unshare"), "--net", "--mount", "--uts", "sh", "-c", f"{ready} && read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._holder.stdout.readline():
            pytest.skip("this machine allows no namespaces")

    @property
    def pid(self):
        return self._holder.pid

    def start(self, *command, user="root", **options):
        environ = {"PATH": f"{SCRIPTS}:{os.environ['PATH']}", "LULL_HOME": str(self.home)}
        environ |= {k: v for k, v in os.environ.items() if k in _PASSED_ON} | self._preload
        folder, becoming = self.folder, []
        if user != "root":
            folder = self.institute.home_of(user)
            environ = {"PATH": f"{self.institute.commands}:/usr/bin:/bin", "HOME": str(folder)}
            becoming = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        entering = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        words = [*entering, *becoming, "env", "-C", folder, *command]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(map(str, words), env=environ, text=True, **pipes | options)

    def run(self, *command, user="root", status=0, stdin=None):
        """Runs a command, which must exit with `status` unless that is None."""
        with self.start(*command, user=user, stdin=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(stdin, timeout=120)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert status in (None, process.returncode), f"{command}: {out}{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def json(self, *words, user="root"):
        return json.loads(self.run("lull", *words, "--json", user=user).stdout)

    def use_own_disk_and_clock(self):
        """Gives it a disk that can be filled, and a clock that can be set.

        From then on, the test reaches the files in `home` only through `from_outside`.
        """
        self.home.mkdir()
        self.run("mount", "-t", "tmpfs", "-o", "size=256m,mode=755", "disk", self.home)
        library, source = self.institute.root / "clock.so", Path(__file__).parent / "wall_clock.c"
        if not library.exists():
            subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
        (self.folder / "clock").touch()
        self.set_clock(0)
        self._preload = {"LD_PRELOAD": str(library), "WALL_CLOCK_FILE": str(self.folder / "clock")}

    def use_own_tmp(self, keeping):
        """Gives it a /tmp of its own. The paths in `keeping` stay visible there."""
        (own := self.folder / "tmp").mkdir()
        own.chmod(0o1777)
        for kept in (Path(path) for path in keeping if Path(path).is_relative_to("/tmp")):
            (inside := own / kept.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
            self.run("mount", "--bind", kept, inside)
        self.run("mount", "--rbind", own, "/tmp")

    def lose_power(self):
        victims = [process for process in self.processes() if process.pid != self.pid]
        for step in (psutil.Process.suspend, psutil.Process.kill):  # so that none reacts
            for process in victims:
                with contextlib.suppress(psutil.Error):
                    step(process)
        self.worker.wait()

    def from_outside(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def set_clock(self, ahead_s):
        """Sets the wall clock of root's processes, including those that are running."""
        with (self.folder / "clock").open("r+b") as file:
            file.write(struct.pack("q", ahead_s))

    def fill_disk(self):
        assert self._preload, "this would fill the real disk"
        filling = self.run("sh", "-c", f"cat /dev/zero >> {self.home}/filler", status=1)
        assert "No space left" in filling.stderr

    def free_disk(self):
        self.from_outside(self.home / "filler").unlink()

    @property
    def joined_folder(self):
        return self.home / "joined" / "lull"

    @property
    def desktop_folder(self):
        return self.joined_folder / "desktop"

    def join(self, token, *words):
        self.run("lull", "join", "-", *words, stdin=token)
        return self.start_worker()

    def start_worker(self, **variables):
        with (self.folder / "worker.log").open("a") as log:
            clocks = (f"--monotonic={self.uptime_s}", f"--boottime={self.uptime_s}")
            older = ("unshare", "--time", *clocks) if self.uptime_s else ()
            setting = ("env", *(f"{name}={text}" for name, text in variables.items()))
            self.worker = self.start(*older, *setting, "lull", "worker", stdout=log, stderr=log)
        self._started.append(self.worker)
        return self.worker

    def gives_tokens(self):
        """Whether its worker listens for users. That begins a moment after it is listed."""
        return "@lull-identity/" in Path(f"/proc/{self.pid}/net/unix").read_text("latin-1")

    def switch_off(self):
        """Ends every process in its network namespace."""
        for worker in self._started:
            worker.terminate()
        for worker in self._started:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(10)
        processes.end(self.processes(), grace_s=0)
        for process in (*self._started, self._holder):
            process.communicate()

    def processes(self):
        found, network = [], os.readlink(f"/proc/{self.pid}/ns/net")
        assert network != os.readlink("/proc/self/ns/net")
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/net") == network:
                    found.append(psutil.Process(pid))
        return found


class Institute:
    def __init__(self, root):
        self.root = root
        self.commands = _install_for_users(root / "installed")
        for user, uid in USERS.items():
            self.home_of(user).mkdir(mode=0o700, parents=True)
            os.chown(self.home_of(user), uid, uid)
        self.machines = [Machine(self, "server")]
        self.server = self.machines[0]
        # Left to itself a bridge takes the lowest address of its ports. Plugging a machine in
        # could then change it, and cut off the others until their ARP entries expire.
        self.server.run("ip", "link", "add", "lan", "address", _SERVER_MAC, "type", "bridge")
        address = f"ip address add {SERVER_ADDRESS}/24 dev lan"
        self.server.run("sh", "-c", f"{address} && ip link set lan up")

    @property
    def pool_folder(self):
        return self.server.home / "named" / "lull"

    def home_of(self, user):
        return self.root / "home" / user

    def write(self, user, name, text):
        path = self.home_of(user) / name
        path.write_text(text)
        path.chmod(0o700 if text.startswith("#!") else 0o600)
        os.chown(path, USERS[user], USERS[user])
        return path

    def plug_in(self, name):
        """Adds a machine. On the server, the link that leads to it has the machine's name."""
        self.machines.append(machine := Machine(self, name))
        cable = f"ip link add name {name} type veth peer name eth0 netns {machine.pid}"
        self.server.run("sh", "-c", f"{cable} && ip link set dev {name} master lan up")
        address = f"ip address add 10.77.0.{len(self.machines)}/24 dev eth0"
        machine.run("sh", "-c", f"{address} && ip link set eth0 up")
        return machine

    @property
    def config_file(self):
        return self.server.folder / "pool.conf"

    def start_server(self, config="", *words):
        """Starts the pool, whose desktops share the users' folders and always take jobs."""
        usual = (
            "use POLICY : Dedicated\nFILESYSTEM_DOMAIN = institute\nNUM_CPUS = 2\n"
            f"OWNER_SOURCES = terminal:/dev/no-terminal\nSCRATCH_DIR = {self.root}/scratch\n"
        )
        self.config_file.write_text(usual + config)
        init = ("server", "init", "--host", SERVER_ADDRESS, "--config", self.config_file)
        self.server.run("lull", *init, *words)
        return self.server.run("lull", "server", "run", "--detach")

    def invite(self, *words):
        return self.server.json("machine", "add", *words)["token"]

    def attribute(self, job, name):
        """A queued job's attribute as condor_q prints it. Empty if the job has left the queue."""
        return self.server.run("condor_q", job, "-af", name).stdout.strip()

    def listed(self):
        return {ad["Machine"]: ad for ad in self.server.json("status")}

    def wait_for(self, *machines):
        """Waits until the desktops are listed, and every managed machine serves its users."""
        desktops = set()
        for machine in machines:
            joined = Setup.read(machine.from_outside(machine.desktop_folder)).joined
            if not joined.uses_guest_account:
                wait_until(machine.gives_tokens)
            if not joined.terms.submit_only:
                desktops.add(machine.name)
        wait_until(lambda: desktops <= self.listed().keys())


@contextlib.contextmanager
def institute(parent=None):
    require_redis()
    require("ip")
    if os.geteuid() != 0:
        pytest.skip("it takes root to make machines and users")
    with tempfile.TemporaryDirectory(prefix="lull-institute-", dir=parent) as folder:
        os.chmod(folder, 0o755)
        made = Institute(Path(folder))
        try:
            yield made
        finally:
            for machine in made.machines[1:]:
                machine.switch_off()
            made.server.run("lull", "down", status=None)
            made.server.switch_off()


def redis_cli(machine, token, *command):
    authority = machine.folder / "authority.crt"
    authority.write_text(token.authority)
    address = ("-h", token.host, "-p", token.port, "--tls", "--cacert", authority)
    login = ("--user", token.principal, "--pass", token.secret, "--no-auth-warning")
    return machine.run("redis-cli", *address, *login, *command, status=None).stdout


def _with_users(etc):
    subprocess.run(["cp", "-a", "/etc", etc], check=True)
    (etc / "machine-id").unlink(missing_ok=True)
    (etc / "machine-id").write_text(f"{os.urandom(16).hex()}\n")
    with (etc / "passwd").open("a") as passwd, (etc / "group").open("a") as group:
        for user, uid in USERS.items():
            passwd.write(f"{user}:x:{uid}:{uid}::/nonexistent:/bin/sh\n")
            group.write(f"{user}:x:{uid}:\n")
        group.write(f"lab:x:{LAB}:ada\n")
    with (etc / "login.defs").open("a") as settings:
        settings.write(f"SYS_UID_MIN {system_uids()[0]}\nSYS_UID_MAX {system_uids()[-1]}\n")
    return etc


def _install_for_users(folder):
    python = Path(f"/usr/bin/python3.{sys.version_info.minor}")
    if not python.exists():
        missing(python)
    for name in _CLIENT:
        shutil.copytree(importlib.import_module(name).__path__[0], folder / "packages" / name)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (folder / "bin").mkdir()
    for command, target in project["scripts"].items():
        module, function = target.split(":")
        (folder / "bin" / command).write_text(
            f"#!{python} -I\nimport sys\nsys.path.insert(0, '{folder}/packages')\n"
            f"from {module} import {function}\n{function}()\n"
        )
        (folder / "bin" / command).chmod(0o755)
    return folder / "bin"
