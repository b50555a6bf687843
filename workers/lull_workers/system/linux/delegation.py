"""Enables cgroup v2's controllers for the jobs' groups.

Only the root group, or one without processes, can enable controllers for its children. So Lull's
own processes move into a child group first. No process can enter such a group afterwards, not even
the one with which systemd restarts a service. So a service's jobs always get a unit of their own.
"""

import os
import re
from pathlib import Path

from lull_workers.base.protocol import Location
from lull_workers.system.linux import job_marker, kernel, systemd
from lull_workers.system.linux.cgroup import ControlGroup

_LEAF = "lull-processes"
_WANTED = (b"cpu", b"cpuset", b"memory")
_LIMITS = {
    "MemoryMax": "memory.max",
    "MemoryHigh": "memory.high",
    "MemorySwapMax": "memory.swap.max",
    "CPUQuota": "cpu.max",
    "AllowedCPUs": "cpuset.cpus",
}
_NO_LIMITS = dict.fromkeys(_LIMITS, "")
_LULLS_COMMAND = re.compile(
    rb"([^\0]*\0)?[^\0]*/lull\0|[^\0]*\0(-Xlull[^\0]*\0)?(-\w\0)*-m\0lull(_workers)?[.\0]"
)
_ROUNDS = 5  # another of Lull's processes may fork while the group is being emptied


def unit_for(own: Location, name: str) -> Path | None:
    """Where systemd would put the jobs. None if they would escape a limit set on the worker."""
    top = systemd.manager_group()
    if top is None or job_marker.is_job(os.getpid()):
        return None
    left = [each for each in ancestors(own) if not top.is_relative_to(each.path)]
    limited = [Path(each.path) for each in left if _limits(each)]
    if limited and not _own_service():
        return None
    nearest_slice = next((each for each in limited if each.suffix == systemd.SLICE), top)
    return nearest_slice / f"{name}{systemd.SUFFIX}"


def base_in_unit(unit: Path) -> Location | None:
    """Starts the jobs' unit, with the limits of the worker's service."""
    service = _own_service()
    if not systemd.start(unit, _NO_LIMITS | _limits(service) if service else {}):
        return None
    base = Location(str(unit), 2)
    _enable_controllers(ControlGroup(base), is_all_ours=True)
    return base


def base_in_own(own: Location) -> Location:
    """Prepares the worker's own group, which works only if no other program is in it."""
    base = Location(own.path.removesuffix(f"/{_LEAF}"), 2)
    # systemd would take the controllers back from a session, whose group it does not delegate.
    if not Path(base.path).name.startswith("session-"):
        _enable_controllers(ControlGroup(base), is_all_ours=False)
    return base


def ancestors(location: Location) -> list[ControlGroup]:
    """That group and those above it, without the machine's root, which has no type."""
    folders = (Path(location.path), *Path(location.path).parents)
    return [
        ControlGroup(Location(str(each), 2)) for each in folders if (each / "cgroup.type").exists()
    ]


def _own_service() -> ControlGroup | None:
    """The group of the service whose main process this is."""
    path = str(systemd.own_group()).removesuffix(f"/{_LEAF}")
    is_main = os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    return ControlGroup(Location(path, 2)) if is_main and path.endswith(systemd.SUFFIX) else None


def _limits(group: ControlGroup) -> dict[str, str]:
    """The limits that are set on the group, as systemd's settings."""
    values = {setting: group.read(file).decode().strip() for setting, file in _LIMITS.items()}
    found = {setting: value for setting, value in values.items() if value[:1].isdigit()}
    if "CPUQuota" in found:
        quota, period = map(int, found["CPUQuota"].split())
        found["CPUQuota"] = f"{max(round(100 * quota / period), 1)}%"
    return found


def _enable_controllers(base: ControlGroup, is_all_ours: bool) -> None:
    offered = [name for name in base.read("cgroup.controllers").split() if name in _WANTED]
    is_root = not base.read("cgroup.type")
    if offered and (is_root or _vacate(base, is_all_ours)):
        for name in offered:
            base.try_write("cgroup.subtree_control", f"+{name.decode()}")


def _vacate(base: ControlGroup, is_all_ours: bool) -> bool:
    leaf = ControlGroup(Location(f"{base.path}/{_LEAF}", 2))
    for _ in range(_ROUNDS):
        if not (pids := base.pids()):
            return True
        if not (is_all_ours or all(map(_may_move, pids))):
            return False
        try:
            leaf.create()
        except OSError:
            return False
        for pid in pids:
            leaf.try_write("cgroup.procs", pid)
    return not base.pids()


def _may_move(pid: int) -> bool:
    """Whether the process is Lull's, or has just ended. Id 0 is a process in another namespace."""
    command = kernel.read(f"/proc/{pid}/cmdline")
    return pid != 0 and (
        pid == os.getpid()
        or not command
        or _LULLS_COMMAND.match(command) is not None
        or b"\0LULL_POOL_FOLDER=" in b"\0" + kernel.read(f"/proc/{pid}/environ")
    )
