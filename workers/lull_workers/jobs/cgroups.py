"""Finding a place for the jobs' control groups, below the worker's own."""

import contextlib
import hashlib
import subprocess
from pathlib import Path

from lull_workers.jobs.enclosure import Cgroup


def _own_group() -> Path | None:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    mount = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    memberships = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((line[len("0::/") :] for line in memberships if line.startswith("0::/")), None)
    return Path(mount, own) if mount and own is not None else None


def _place_for(desktop_folder: Path) -> Path | None:
    own = _own_group()
    return own and own / f"lull-{hashlib.sha256(bytes(desktop_folder)).hexdigest()[:12]}"


def prepare(desktop_folder: Path) -> Path | None:
    """The parent of this desktop's groups, if a trial shows that a process may enter one."""
    if not (parent := _place_for(desktop_folder)):
        return None
    trial = parent / "trial"
    try:
        trial.mkdir(parents=True, exist_ok=True)
        move = ["/bin/sh", "-c", "echo 0 > cgroup.procs && test -w cgroup.freeze"]
        works = subprocess.run(move, cwd=trial, capture_output=True, timeout=5).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return None
    Cgroup(str(trial)).dispose()
    return parent if works else None


def clean_up(desktop_folder: Path) -> None:
    if parent := _place_for(desktop_folder):
        with contextlib.suppress(OSError):
            parent.rmdir()


def describe(place: Path | None) -> str:
    return f"jobs are frozen by cgroups in {place}" if place else "jobs are frozen by signals"


def weaknesses(place: Path | None) -> list[str]:
    return [] if place else ["Jobs are frozen by signals. Run the worker as root."]
