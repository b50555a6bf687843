"""A supervisor's control groups. They serve one job after another, since they are slow to make."""

import os
import time

from lull_workers.base.gpu import DeviceNumber
from lull_workers.base.protocol import CgroupPaths, Location
from lull_workers.system.linux import cgroup, device_access, kernel
from lull_workers.system.linux.cgroup import ControlGroup
from lull_workers.system.linux.process_tree import Cgroup, Descendants, ProcessTree


class JobCgroups:
    def __init__(
        self, cgroup_paths: CgroupPaths | None, denied: tuple[DeviceNumber, ...] = ()
    ) -> None:
        self.cgroup_paths, self._denied = cgroup_paths, denied
        self.groups = {
            name: ControlGroup(location) for name, location in (cgroup_paths or {}).items()
        }
        # Controllers may share a hierarchy. The CPU's comes last, as it slows whoever enters.
        in_order = sorted(self.groups.items(), key=lambda item: item[0] == "cpu")
        self._distinct = list({each.path: each for _, each in in_order}.values())
        self._exist = False
        self.spared = 0  # a process below the supervisor that is no part of its job

    def are(self, cgroup_paths: CgroupPaths | None, denied: tuple[DeviceNumber, ...]) -> bool:
        """Whether they can serve such a job. A group keeps its denials until it is removed."""
        return (cgroup_paths, denied) == (self.cgroup_paths, self._denied)

    def beside(self) -> "JobCgroups":
        """Sibling groups for the job's helpers, which share its priority but not its limits."""
        cgroup_paths = self.cgroup_paths or {}
        return JobCgroups(
            {n: Location(f"{at.path}-aside", at.version) for n, at in cgroup_paths.items()}
        )

    def process_tree(self) -> ProcessTree:
        return (
            Cgroup(self.groups["freezer"]) if "freezer" in self.groups else Descendants(self.spared)
        )

    def create(self) -> None:
        if not self._exist:
            for each in self._distinct:
                each.create()
            if self._denied and "devices" in self.groups:
                device_access.deny(self.groups["devices"], self._denied)
            self._exist = True

    def enter(self) -> None:
        for each in self._distinct:
            each.enter()

    def freeze_strays(self) -> None:
        """Moves back processes that have left for another group, as those of a snap do."""
        if not (freezer := self.groups.get("freezer")):
            return
        inside = {
            int(pid)
            for folder, _, _ in os.walk(freezer.path)
            for pid in kernel.read(f"{folder}/cgroup.procs").split()
        }
        # Until none has forked in the meantime.
        while strays := Descendants(self.spared).pids() - inside:
            for pid in strays:
                for each in self._distinct:
                    each.try_write("cgroup.procs", pid)
            inside |= strays

    def dispose(self) -> None:
        """Kills whatever is still in the groups, and removes them."""
        self._exist = False
        for _ in range(100):
            if not [each for each in self._distinct if not cgroup.remove(each.path)]:
                return
            if "freezer" in self.groups:
                self.process_tree().kill()
            time.sleep(0.005)
