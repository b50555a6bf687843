"""The worker's interface to the operating system, with one module for each need.

`from lull_workers.system import locks` gives this system's implementation, and imports no other.
`make lint` checks every caller against the implementations of all three systems.

posix/ has what Linux and macOS share, and generic/ what Windows and macOS share. A module directly
in this folder serves every system.
"""

import sys

IS_LINUX = sys.platform == "linux"

__all__ = [
    "IS_LINUX",
    "Undecided",
    "accounts",  # taking a user's rights
    "conditions",  # the battery, running programs and free memory
    "confinement",  # control groups, Job Objects or signals
    "drives",  # drives on which a job could write anywhere
    "guest_accounts",  # making and removing the accounts of a guest's jobs
    "idle",  # the time of the last input (Windows and macOS)
    "input_sources",  # the owner's input
    "job_marker",  # telling jobs' processes from others
    "load",  # CPU load, and Lull's part of it
    "local_socket",  # connections whose caller the system names
    "locks",  # file locks that show that their holder lives
    "logins",  # who is at the machine
    "power",  # sleep, and being woken by the network
    "program",  # a job's processes (Windows and macOS)
    "python",  # starting a Python process that outlives its parent
    "rights",  # private folders and process priority
    "signals",  # telling a worker to leave, reconfigure or restart
    "starter",  # starting supervisors
]


class Undecided(LookupError):
    """The machine cannot tell now whether an account may be used. That is not the user's fault."""


TYPE_CHECKING = False  # importing `typing` would slow the programs that must start quickly
if not TYPE_CHECKING:
    _FOLDERS = {
        "linux": ("linux", "posix"),
        "darwin": ("macos", "generic", "posix"),
        "win32": ("windows", "generic"),
    }[sys.platform]

    def __getattr__(need: str) -> object:
        from importlib.util import find_spec

        names = (f"{__name__}.{folder}.{need}" for folder in _FOLDERS if need in __all__)
        for name in filter(find_spec, names):
            return __import__(name, fromlist=["*"])
        raise AttributeError(need)

elif sys.platform == "win32":
    from .generic import conditions, confinement, input_sources, job_marker, load, starter
    from .windows import (
        accounts,
        drives,
        guest_accounts,
        idle,
        local_socket,
        locks,
        logins,
        power,
        program,
        python,
        rights,
        signals,
    )
else:
    from .macos import idle
    from .posix import (
        accounts,
        drives,
        guest_accounts,
        local_socket,
        locks,
        logins,
        program,
        python,
        rights,
        signals,
    )

    if sys.platform == "linux":
        from .linux import conditions, confinement, input_sources, job_marker, load, power, starter
    else:
        from .generic import conditions, confinement, input_sources, job_marker, load, starter
        from .macos import power
