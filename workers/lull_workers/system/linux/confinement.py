"""Finding a place for the jobs' control groups: below the worker's own, or in a unit of theirs.

A desktop has one group in each hierarchy, and each of its supervisors has one below that.
"""

import contextlib
import hashlib
import os
import subprocess
from pathlib import Path

from lull_workers.base.protocol import CgroupPaths, Controller, Location
from lull_workers.system.linux import cgroup, delegation, device_access, kernel, systemd
from lull_workers.system.linux.cgroup import ControlGroup

_CONTROLLERS: tuple[Controller, ...] = ("freezer", "cpu", "cpuset", "memory")
_DEVICES: Controller = "devices"  # only a desktop with GPUs misses it
_BUILT_INTO_V2 = ("freezer", _DEVICES)
_TRIAL_DEVICE = (1, 7)  # /dev/full
# A file in the desktop's folder, since whoever cleans up may be in other groups.
_RECORD = "cgroups"
_CAP_SYS_NICE = 23
_WITHOUT: dict[Controller, str] = {
    "freezer": "Jobs are frozen by signals, which is slower, and which a job can notice.",
    "cpu": "A job that starts a new session or uses more than its request_cpus is reined in only "
    "after a second or two, and can slow the owner's programs until then.",
    "cpuset": "Jobs are confined to CPUs by affinity, which a job can undo for a second at a time.",
    "memory": "A job's memory is checked once a second, so it can briefly exceed request_memory.",
}


def own_groups(controller: Controller) -> list[Location]:
    """This process's group in version 2, then in the version 1 hierarchy of that controller."""
    lines = (line.split(":", 2) for line in _lines("/proc/self/cgroup"))
    memberships = {name: path for _, names, path in lines for name in names.split(",")}
    found = {}
    for fields in map(str.split, _lines("/proc/self/mountinfo")):
        root, mount, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            version, name = (2, "") if kind == "cgroup2" else (1, controller)
            with contextlib.suppress(KeyError, ValueError):  # a mount of some other branch
                found[version] = str(mount / Path(memberships[name]).relative_to(root))
    return [Location(found[version], version) for version in (2, 1) if version in found]


def _lines(path: str) -> list[str]:
    return os.fsdecode(kernel.read(path)).splitlines()


def prepare(desktop_folder: Path) -> CgroupPaths | None:
    """The desktop's groups, for each controller that a trial shows to work."""
    name = f"lull-{hashlib.sha256(bytes(desktop_folder)).hexdigest()[:12]}"
    unified = _unified_base(name, desktop_folder)
    cgroup_paths: CgroupPaths = {}
    for controller in (*_CONTROLLERS, _DEVICES):
        for base in [unified] if unified else own_groups(controller):
            location = base.below(name)
            if not _is_enabled(controller, ControlGroup(base)):
                continue
            if _try(controller, location, desktop_folder):
                cgroup_paths[controller] = location
                break
            if location not in cgroup_paths.values():
                cgroup.remove(location.path)
    return cgroup_paths or None


def _only_group() -> Location | None:
    """This process's group, on a machine that has only version 2."""
    found = {own for controller in _CONTROLLERS for own in own_groups(controller)}
    return found.pop() if [own.version for own in found] == [2] else None


def _unified_base(name: str, desktop_folder: Path) -> Location | None:
    if not (own := _only_group()):
        return None
    if unit := delegation.unit_for(own, name):
        with contextlib.suppress(OSError):
            _record(desktop_folder, str(unit))
            if base := delegation.base_in_unit(unit):
                return base
    return delegation.base_in_own(_only_group() or own)  # the attempt may have moved this process


def _is_enabled(controller: Controller, own: ControlGroup) -> bool:
    if not own.v2 or controller in _BUILT_INTO_V2:
        return True
    return controller.encode() in own.read("cgroup.subtree_control").split()


def _try(controller: Controller, location: Location, desktop_folder: Path) -> bool:
    parent, trial = ControlGroup(location), ControlGroup(location.below("trial"))
    script = "echo 0 > cgroup.procs"
    if controller == "freezer" and parent.v2:
        script += " && test -w cgroup.freeze"
    try:
        _record(desktop_folder, parent.path)
        parent.create()
        _set_up(controller, parent)
        trial.create()
        if controller == _DEVICES:
            device_access.deny(trial, [_TRIAL_DEVICE])
        # In the group the shell has idle priority, so a busy machine may keep it waiting.
        done = subprocess.run(
            ["/bin/sh", "-c", script], cwd=trial.path, capture_output=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    finally:
        cgroup.remove(trial.path)
    return done.returncode == 0


def _set_up(controller: Controller, parent: ControlGroup) -> None:
    if parent.v2 and controller not in _BUILT_INTO_V2:
        parent.write("cgroup.subtree_control", f"+{controller}")
    # The group competes with the owner as a whole, whatever sessions its processes start.
    if controller == "cpu" and not parent.try_write("cpu.idle", 1):
        parent.write(*(("cpu.weight", 1) if parent.v2 else ("cpu.shares", 2)))
    if controller == "cpuset" and not parent.v2:  # it starts with no CPU, and admits no process
        for name in ("cpuset.cpus", "cpuset.mems"):
            parent.write(name, parent.read(f"../{name}").decode())
        parent.write("cgroup.clone_children", 1)


def _record(desktop_folder: Path, path: str) -> None:
    record = desktop_folder / _RECORD
    if path not in _lines(str(record)):
        desktop_folder.mkdir(parents=True, exist_ok=True)
        with record.open("ab") as file:
            file.write(os.fsencode(path) + b"\n")


def clean_up(desktop_folder: Path) -> None:
    """Removes every group that a worker of this desktop has made, unless a job is still in it."""
    record = desktop_folder / _RECORD
    ours = [path for path in _lines(str(record)) if Path(path).name.startswith("lull-")]
    units = [path for path in ours if path.endswith(systemd.SUFFIX)]
    remaining = [path for path in ours if path not in units and not cgroup.remove(path)]
    if not remaining:
        for unit in filter(os.path.exists, units):
            systemd.stop(Path(unit))
        record.unlink(missing_ok=True)


def describe(cgroup_paths: CgroupPaths | None) -> str:
    if not cgroup_paths:
        return "jobs run without cgroups, and are frozen by signals"
    groups = (f"{name} (v{where.version}) in {where.path}" for name, where in cgroup_paths.items())
    return f"jobs run in cgroups: {', '.join(groups)}"


def weaknesses(cgroup_paths: CgroupPaths | None) -> list[str]:
    """What is weaker here than with root and every controller, and how to mend it."""
    cgroup_paths = cgroup_paths or {}
    found = [
        f"{_WITHOUT[name]} {_remedy(name, cgroup_paths)}"
        for name in _CONTROLLERS
        if name not in cgroup_paths
    ]
    if "cpu" in cgroup_paths and (rival := _at_ordinary_priority(cgroup_paths["cpu"])):
        found.append(
            f"Jobs give way only to programs inside {rival}, and compete with the rest at ordinary "
            "priority. Run the worker as root, outside any cgroup that limits CPU or memory."
            if cgroup_paths["cpu"].version == 2
            else "The worker's own cgroup competes with the owner's at ordinary priority, and its "
            f"jobs with it. Give {rival} the least CPU weight."
        )
    if "memory" not in cgroup_paths and not _may_page_out():
        found.append(
            "A frozen job's memory cannot be pushed out, so the job is evicted when memory is "
            "low. Run the worker as root."
        )
    if "memory" in cgroup_paths and _hides_swap(ControlGroup(cgroup_paths["memory"])):
        found.append("Swap does not count against request_memory. Boot with swapaccount=1.")
    return found


def _remedy(controller: Controller, cgroup_paths: CgroupPaths) -> str:
    if only := _only_group():
        return _unified_remedy(controller, cgroup_paths.get("freezer", only))
    usable = [own for own in own_groups(controller) if _is_enabled(controller, ControlGroup(own))]
    if not usable:
        return f"Run the worker as root, with the {controller} controller mounted."
    if any(os.access(own.path, os.W_OK) for own in usable):
        return "Do not set BASE_CGROUP to nothing."
    return f"Run the worker as root, or let its user write to {usable[0].path}."


def _unified_remedy(controller: Controller, where: Location) -> str:
    if os.geteuid() and "/user@" in where.path and controller != "freezer":
        offered = kernel.read(f"{systemd.manager_group()}/cgroup.controllers").split()
        if controller.encode() not in offered:
            return (
                "Run the worker as root, or add Delegate=cpu cpuset io memory to user@.service "
                "with 'systemctl edit', and log in again."
            )
    return (
        "Leave BASE_CGROUP set, and run the worker as root under systemd, or in a cgroup of its "
        "own: systemd-run --scope -p Delegate=yes lull up."
    )


def _at_ordinary_priority(jobs: Location) -> str | None:
    """The group that sets the jobs' CPU weight, unless it has idle priority as they do."""
    if jobs.version == 2:
        top = delegation.ancestors(jobs)[-1]
        return top.path if top.number("cpu.weight") > 2 and not top.number("cpu.idle") else None
    own = ControlGroup(Location(os.path.dirname(jobs.path), 1))
    is_root = os.path.exists(f"{own.path}/release_agent")
    stands_back = own.number("cpu.shares") <= 2 or own.number("cpu.idle")
    return None if is_root or stands_back else own.path


def _may_page_out() -> bool:
    capabilities = kernel.read("/proc/self/status").partition(b"CapEff:")[2].split()[0]
    return bool(int(capabilities, 16) >> _CAP_SYS_NICE & 1)


def _hides_swap(parent: ControlGroup) -> bool:
    counter = "memory.swap.current" if parent.v2 else "memory.memsw.usage_in_bytes"
    return kernel.read_counters("/proc/meminfo").get("SwapTotal", 0) > 0 and not parent.read(
        counter
    )
