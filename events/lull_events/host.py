"""This machine, in the words of a machine's ad. Submitters and desktops must use the same."""

import glob
import os
import re
import socket
import sys

_ARCH = {"x86_64": "X86_64", "amd64": "X86_64", "i686": "INTEL", "arm64": "aarch64"}


def arch() -> str:
    machine = os.uname().machine
    return _ARCH.get(machine, machine)


def opsys() -> str:
    return {"darwin": "MACOS"}.get(sys.platform, sys.platform.upper())


def name() -> str:
    return as_name(socket.gethostname())


def as_name(text: str) -> str:
    """A host's or an account's name, cut down to what a pool allows."""
    return re.sub(r"[^A-Za-z0-9_.@-]|^[.@-]", "_", text)[:100] or "_"


def detected() -> dict[str, str]:
    """The macros that a config file may use without defining them."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    return {
        "DETECTED_CPUS": str(cpus),
        "DETECTED_CORES": str(cpus),
        "DETECTED_MEMORY": str(memory_mb),
        "DETECTED_GPUS": str(len(glob.glob("/dev/nvidia[0-9]*"))),
        "ARCH": arch(),
        "OPSYS": opsys(),
        "HOSTNAME": name().partition(".")[0],
        "FULL_HOSTNAME": name(),
    }
