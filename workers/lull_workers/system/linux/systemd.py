"""Asking systemd for a unit that holds a desktop's jobs, and nothing else.

A group's CPU weight counts only among its siblings. So the unit lies at the top of its manager's
tree, beside the slices of the owner's programs. The worker and the supervisors stay outside it:
they must be quick just when the owner is busy. If a slice limits the worker, the unit lies in it.
"""

import os
import subprocess
import time
from pathlib import Path

from lull_workers.system.linux import kernel

SUFFIX, SLICE = ".service", ".slice"
_TREE = Path("/sys/fs/cgroup")
_PATIENCE_S = 20


def manager_group() -> Path | None:
    """The top of the tree in which this user may have units: all of it for root."""
    if not os.path.isdir("/run/systemd/system"):
        return None
    uid = os.geteuid()
    top = _TREE / f"user.slice/user-{uid}.slice/user@{uid}.service" if uid else _TREE
    return top if os.access(top / "cgroup.subtree_control", os.W_OK) else None


def own_group() -> Path:
    own = kernel.read("/proc/self/cgroup").partition(b"0::/")[2].rstrip(b"\n")
    return _TREE / os.fsdecode(own)


def start(unit: Path, limits: dict[str, str]) -> bool:
    """True if the unit's group is there, and this process may move its children into it."""
    if not (_join(unit) and (unit.is_dir() or _run(unit))):
        return False
    settings = [f"{name}={value}" for name, value in limits.items()]
    return not settings or _call("systemctl", "set-property", "--runtime", unit.name, *settings)


def stop(unit: Path) -> None:
    _call("systemctl", "stop", unit.name)


def _run(unit: Path) -> bool:
    """Starts the unit with a sleeping process in it, since systemd removes an empty group."""
    settings = ("Type=exec", "Delegate=yes", "KillMode=process", "IOWeight=1")
    parent = unit.parent.name if unit.parent.suffix == SLICE else f"-{SLICE}"
    words = [f"--unit={unit.name}", f"--slice={parent}", "--collect", "--description=Lull's jobs"]
    words += [f"--property={setting}" for setting in settings]
    return any(
        _call("systemd-run", *words, f"--property=CPUWeight={weight}", "sleep", "infinity")
        for weight in ("idle", 1)  # the first needs systemd 252
    )


def _join(unit: Path) -> bool:
    """Has systemd move this process into its user's tree, which a login session lies outside of."""

    def is_inside() -> bool:
        return own_group().is_relative_to(unit.parent)

    if is_inside():
        return True
    pid = str(os.getpid())
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
    method = ("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))")
    scope = (f"{unit.stem}-{pid}.scope", "fail", "1", "PIDs", "au", "1", pid, "0")
    if not _call("busctl", "call", *manager, *method, *scope):
        return False
    deadline = time.monotonic() + _PATIENCE_S
    while not is_inside() and time.monotonic() < deadline:
        time.sleep(0.01)
    return is_inside()


def _call(program: str, *words: str) -> bool:
    uid = os.geteuid()
    try:
        done = subprocess.run(
            [program, "--user" if uid else "--system", *words],
            env={"PATH": os.defpath, "XDG_RUNTIME_DIR": f"/run/user/{uid}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
