"""Measures the machine for its ad."""

import os
import platform
import re
import socket
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from operator import mul

from lull_events.host import this_machine
from lull_events.model.members import PROTOCOL
from lull_events.model.queue_ahead import TAKES_JOBS_AHEAD
from lull_formats.classad import quote
from lull_formats.slotless import LOCAL_HOST
from lull_formats.software import libc_version
from lull_formats.transfer.urls import SCHEMES
from lull_pinning import compact
from lull_pinning.errors import PinningError
from lull_pinning.masks import mask_of
from lull_pinning.readers import sysfs

_ROUNDS = 5
_OPERATIONS = 20_000
_FIRST_OF_WINDOWS_11 = 22_000
# Windows counts CPU time in steps that are longer than these loops.
_stopwatch = time.perf_counter if sys.platform == "win32" else time.thread_time
# Where the first word of a distribution's name is not HTCondor's name for it.
_DISTRIBUTIONS = {"rhel": "RedHat", "linuxmint": "LinuxMint", "amzn": "AmazonLinux"}


def fixed_attributes(filesystem: str) -> dict[str, str]:
    detected = this_machine.detected()
    return {
        "MyType": '"Machine"',
        "TargetType": '"Job"',
        "Arch": quote(this_machine.arch()),
        "OpSys": quote(this_machine.opsys()),
        **_distribution(),
        "FileSystemDomain": quote(filesystem),
        "UidDomain": quote(filesystem),
        "PartitionableSlot": "true",
        "HasFileTransfer": "true",
        "HasFileTransferPluginMethods": quote(",".join(SCHEMES)),
        "LibcVersion": str(libc_version(platform.libc_ver()[1]) if sys.platform == "linux" else 0),
        LOCAL_HOST: quote(socket.gethostname()),
        "DetectedCpus": detected["DETECTED_CPUS"],
        "DetectedMemory": detected["DETECTED_MEMORY"],
        "LullVersion": quote(version("lull-pool")),
        "LullProtocol": str(PROTOCOL),
        TAKES_JOBS_AHEAD: "true",
        **_speed(),
        **_topology(),
    }


def shell_line(line: str) -> tuple[str, str, str]:
    """A folder, a program and its arguments, with which any user can run a line of plain words."""
    if sys.platform == "win32":
        folder = os.environ["SYSTEMROOT"]
        return folder, rf"{folder}\System32\cmd.exe", f"/c {line}"
    return "/", "/bin/sh", f"-c '{line}'"


def _distribution() -> dict[str, str]:
    if sys.platform == "win32":
        return windows_named(*sys.getwindowsversion()[:3])
    if sys.platform == "darwin":
        number = platform.mac_ver()[0]
        return named_in(
            {"ID": "", "NAME": "macOS", "VERSION_ID": number, "PRETTY_NAME": f"macOS {number}"}
        )
    try:
        return named_in(platform.freedesktop_os_release())
    except OSError:
        return {}


def named_in(release: dict[str, str]) -> dict[str, str]:
    """The system's attributes, from os-release. A rolling distribution gets version 0."""
    name = _DISTRIBUTIONS.get(release["ID"]) or re.split(r"[ /]", release["NAME"])[0]
    major = int(found[0]) if (found := re.match(r"[0-9]+", release.get("VERSION_ID", ""))) else 0
    return {
        "OpSysName": quote(name),
        "OpSysShortName": quote(name),
        "OpSysLongName": quote(release["PRETTY_NAME"]),
        "OpSysMajorVer": str(major),
        "OpSysAndVer": quote(f"{name}{major or ''}"),
    }


def windows_named(major: int, minor: int, build: int) -> dict[str, str]:
    """The system's attributes on Windows, where version 11 calls itself 10.0 too."""
    release = 11 if build >= _FIRST_OF_WINDOWS_11 else major
    return {
        "OpSysName": quote(f"Windows{release}"),
        "OpSysShortName": quote(f"Win{release}"),
        "OpSysLongName": quote(f"Windows {release} build {build}"),
        "OpSysMajorVer": str(major * 100 + minor),
        "OpSysAndVer": quote(f"WINDOWS{major * 100 + minor}"),
    }


def _topology() -> dict[str, str]:
    """The topology of the CPUs that this worker may use. Without it, no pinned job comes."""
    if sys.platform != "linux":
        return {}
    try:
        usable = sysfs.read("local").part(mask_of(os.sched_getaffinity(0)))
    except PinningError:
        return {}
    return {"CpuTopology": quote(compact.write(usable))}


def _speed() -> dict[str, str]:
    """Times two short loops, which rank a pool's machines against each other.

    The factors bring a current desktop to the size of figure that HTCondor reports, so that
    thresholds in existing submit files keep their rough meaning.
    """
    reals = [1 + index / _OPERATIONS for index in range(_OPERATIONS)]

    def integer_work() -> object:
        value = 1
        for index in range(_OPERATIONS):
            value = (value * 31 + index) & 0xFFFF
        return value

    return {
        "Mips": str(round(_per_second(integer_work) / 1000)),
        "KFlops": str(round(_per_second(lambda: sum(map(mul, reals, reals))) / 10)),
    }


def _per_second(work: Callable[[], object]) -> float:
    """Operations per second of this thread's CPU time. The best round counts, to ignore load."""
    durations = []
    for _ in range(_ROUNDS):
        began = _stopwatch()
        work()
        durations.append(_stopwatch() - began)
    return _OPERATIONS / max(min(durations), 1e-6)
