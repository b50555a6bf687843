"""A real HTCondor pool on loopback, for tests that compare Lull with it."""

import contextlib
import os
import pwd
import subprocess
import tempfile
from pathlib import Path

from tests.isolation import free_port
from tests.programs import missing

_SCRIPT = Path(__file__).parent.parent / "benchmarks" / "peers" / "htcondor-pool"
_DOWNLOADS = Path(f"/var/tmp/lull-peers-{os.getuid()}")  # where the benchmarks keep it too
_SETTINGS = """
MEMORY = 1024
# Otherwise the queue learns of a start only after 15 minutes.
SHADOW_LAZY_QUEUE_UPDATE = false
# Otherwise stopping the pool waits 30 seconds for a claim whose job never started.
KILLING_TIMEOUT = 1
ENABLE_URL_TRANSFERS = true
"""


class HTCondor:
    """Like a `Site`: a working folder, and commands that run in it."""

    def __init__(self, root, prefix, account):
        self.folder = root / "work"
        self.folder.mkdir()
        self._as = {"user": account.pw_uid, "group": account.pw_gid} if os.getuid() == 0 else {}
        os.chown(self.folder, account.pw_uid, -1)
        self.environ = {
            "CONDOR_CONFIG": str(root / "pool" / "condor_config"),
            "PATH": f"{prefix}/tools:/usr/bin:/bin",
        }

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.environ, "timeout": 90, **self._as}
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done

    def write(self, name, text):
        (path := self.folder / name).write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
        return path


@contextlib.contextmanager
def started():
    """The first use unpacks Debian's package, and needs a Debian host."""
    _DOWNLOADS.mkdir(mode=0o755, exist_ok=True)
    if _DOWNLOADS.lstat().st_uid != os.getuid():
        missing(f"HTCondor ({_DOWNLOADS} is somebody else's)")
    prefix = Path(os.environ.get("HTCONDOR_PREFIX") or _DOWNLOADS / "htcondor")
    # HTCondor takes no jobs from root. This account has a home that exists.
    account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("daemon")
    port = free_port()
    settings = {"PREFIX": prefix, "PORT": port, "USER": account.pw_name}
    environ = os.environ | {f"HTCONDOR_{name}": str(value) for name, value in settings.items()}
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        Path(root, "extra.conf").write_text(_SETTINGS)
        was_there = (prefix / "tools").exists()
        try:
            command = [_SCRIPT, "start", root, "tuned", "4"]
            done = subprocess.run(command, env=environ, capture_output=True, text=True)
            if done.returncode and not was_there:
                missing(f"HTCondor ({done.stderr.strip()[-200:]})")
            assert done.returncode == 0, done.stderr
            yield HTCondor(Path(root), prefix, account)
        finally:
            subprocess.run([_SCRIPT, "stop", root])
