"""HTCondor's Python bindings, for a pool of Lull. `from lull import htcondor2` is the only change.

result = htcondor2.Schedd().submit(htcondor2.Submit({"executable": "sim"}), count=100)
"""

# `lull compat` loads this package, under another name, into a Python that may be as old as 3.9 and
# may have neither Lull nor its libraries. So only engine/ imports those, and the modules around it
# import each other by relative names.
#
#   version1/  what differs for `import htcondor` and `import classad`
#   startup/   the sitecustomize module of `lull compat`
#   link.py    calls the engine, in this process or in a helper that runs in Lull's Python
#   engine/    the work, as functions from plain data to plain data

from typing import Any

from . import classad
from .collector import Collector
from .enums import (
    AdType,
    DaemonType,
    FileTransferEventType,
    JobAction,
    JobEventType,
    JobStatus,
    LogLevel,
    QueryOpt,
    SubmitMethod,
    SubsystemType,
    TransactionFlag,
)
from .errors import HTCondorException
from .event_log import JobEvent, JobEventLog
from .library import (
    disable_debug,
    enable_debug,
    enable_log,
    log,
    param,
    platform,
    reload_config,
    set_subsystem,
    version,
)
from .schedd import Schedd, SubmitResult
from .submit import Submit
from .unsupported import stand_in

AdTypes, DaemonTypes, QueryOpts, TransactionFlags = AdType, DaemonType, QueryOpt, TransactionFlag

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "DaemonType",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "LogLevel",
    "QueryOpt",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitMethod",
    "SubmitResult",
    "SubsystemType",
    "TransactionFlag",
    "TransactionFlags",
    "classad",
    "disable_debug",
    "enable_debug",
    "enable_log",
    "log",
    "param",
    "platform",
    "reload_config",
    "set_subsystem",
    "version",
]


def __getattr__(name: str) -> Any:
    return stand_in("htcondor2", name)
