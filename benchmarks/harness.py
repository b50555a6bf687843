"""What the benchmarks share: pools that are started for them, and a way of printing figures."""

import os
import pwd
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

import lull

PEERS = Path(__file__).resolve().parent / "peers"


@dataclass(frozen=True)
class Shell:
    """Where a user types a pool's condor_* commands, be they Lull's or HTCondor's."""

    folder: Path
    programs: Path
    environment: dict[str, str]
    user: str | None = None

    def run(self, program: str, *words: str, text: str = "") -> bytes:
        done = subprocess.run(
            [self.programs / program, *words],
            input=text.encode(),
            capture_output=True,
            cwd=self.folder,
            env=self.environment,
            user=self.user,
            timeout=900,
        )
        if done.returncode:
            sys.exit(f"{self.programs / program} failed: {(done.stderr or done.stdout).decode()}")
        return done.stdout

    def process(self, name: str) -> psutil.Process:
        """The one among the pool's that has this in its command line."""
        mark = "CONDOR_CONFIG" if "CONDOR_CONFIG" in self.environment else "LULL_HOME"
        for process in psutil.process_iter(["cmdline", "environ"]):
            ours = (process.info["environ"] or {}).get(mark) == self.environment[mark]
            if ours and name in " ".join(process.info["cmdline"]):
                return process
        sys.exit(f"The pool has no process {name}.")


@contextmanager
def running_pool(desktop_config: str, **others: str) -> Iterator[lull.Pool]:
    """As `lull up` starts it. The working folder is the pool's own meanwhile."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["LULL_HOME"] = f"{folder}/home"
        desktops = {"desk": desktop_config} | others
        for name, config in desktops.items():
            Path(f"{name}.conf").write_text(config)
        command = [sys.executable, "-m", "lull"]
        try:
            up = [
                *command,
                "up",
                "--detach",
                *(f"--desktop={name}={name}.conf" for name in desktops),
            ]
            subprocess.run(up, check=True, stdout=subprocess.DEVNULL)
            yield lull.connect("local")
        finally:
            subprocess.run([*command, "down"], stdout=subprocess.DEVNULL)


@contextmanager
def running_lull(slots: int, config: str = "") -> Iterator[Shell]:
    """The same pool, for its commands."""
    with running_pool(f"NUM_CPUS = {slots}\n{config}"):
        environment = {name: text for name, text in os.environ.items() if name != "CONDOR_CONFIG"}
        yield Shell(Path.cwd(), Path(sys.executable).parent, environment)


@contextmanager
def running_htcondor(slots: int, config: str = "", setting: str = "tuned") -> Iterator[Shell]:
    """Stock or tuned. The working folder is the one above the pool's meanwhile."""
    prefix = Path(os.environ.get("HTCONDOR_PREFIX") or downloads() / "htcondor").resolve()
    user = _htcondor_user()
    environment = os.environ | {
        "HTCONDOR_PREFIX": str(prefix),
        "HTCONDOR_PORT": str(_free_port()),
        "HTCONDOR_USER": user or "",
    }
    script = PEERS / "htcondor-pool"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.chmod(folder, 0o755)
        Path("extra.conf").write_text(config)
        try:
            start = [script, "start", folder, setting, str(slots)]
            subprocess.run(start, check=True, env=environment, stdout=subprocess.DEVNULL)
            pool = Path.cwd() / "pool"
            environment["CONDOR_CONFIG"] = str(pool / "condor_config")
            yield Shell(pool, prefix / "tools", environment, user)
        finally:
            subprocess.run([script, "stop", folder])


def _htcondor_user() -> str | None:
    """HTCondor takes no jobs from root."""
    if os.getuid() != 0:
        return None
    user = os.environ.get("HTCONDOR_USER", "nobody")
    if user not in {account.pw_name for account in pwd.getpwall() if account.pw_uid}:
        sys.exit(f"HTCondor cannot run as '{user}'. Set HTCONDOR_USER to an ordinary account.")
    return user


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def downloads() -> Path:
    """Keeps the peers between runs. HTCondor's account could not reach it in root's home."""
    folder = Path(f"/var/tmp/lull-peers-{os.getuid()}")
    folder.mkdir(mode=0o755, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        sys.exit(f"{folder} is somebody else's, so nothing in it is run. Have it removed.")
    return folder


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spread(figures: list[float], digits: int) -> str:
    middle, low, high = statistics.median(figures), min(figures), max(figures)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
