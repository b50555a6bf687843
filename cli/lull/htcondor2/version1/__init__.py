"""HTCondor's older bindings, which programs import as `htcondor`."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from .. import (
    AdTypes,
    DaemonTypes,
    FileTransferEventType,
    HTCondorException,
    JobAction,
    JobStatus,
    LogLevel,
    QueryOpts,
    SubmitResult,
    SubsystemType,
    TransactionFlags,
    collector,
    enable_debug,
    enable_log,
    enums,
    event_log,
    log,
    param,
    platform,
    reload_config,
    set_subsystem,
    version,
)
from ..unsupported import stand_in
from . import classad, errors
from .errors import (
    HTCondorEnumError,
    HTCondorInternalError,
    HTCondorIOError,
    HTCondorLocateError,
    HTCondorReplyError,
    HTCondorTypeError,
    HTCondorValueError,
)
from .schedd import QueryIterator, Schedd, Submit, Transaction, poll

__all__ = [
    "AdTypes",
    "Collector",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorEnumError",
    "HTCondorException",
    "HTCondorIOError",
    "HTCondorInternalError",
    "HTCondorLocateError",
    "HTCondorReplyError",
    "HTCondorTypeError",
    "HTCondorValueError",
    "HistoryIterator",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "LogLevel",
    "QueryIterator",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitResult",
    "SubsystemType",
    "Transaction",
    "TransactionFlags",
    "classad",
    "enable_debug",
    "enable_log",
    "log",
    "param",
    "platform",
    "poll",
    "reload_config",
    "set_subsystem",
    "version",
]

HistoryIterator = QueryIterator


class _PrintedByName(IntEnum):
    def __str__(self) -> str:
        return self.name

    def __format__(self, layout: str) -> str:
        return format(self.name, layout)


_new_enum: Any = _PrintedByName
JobEventType = _new_enum("JobEventType", dict(enums.JobEventType.__members__), module=__name__)
JobEventType.names = dict(JobEventType.__members__)
JobEventType.values = {kind.value: kind for kind in JobEventType}


class JobEvent(event_log.JobEvent):
    _types = JobEventType


class JobEventLog(event_log.JobEventLog):
    _event = JobEvent
    _error = HTCondorIOError


class Collector(collector.Collector):
    _ad = classad.ClassAd
    _call = staticmethod(errors.call)

    def locate(self, daemon_type: enums.DaemonType, name: str | None = None) -> Any:
        if (found := super().locate(daemon_type, name)) is None:
            raise HTCondorLocateError(f"the pool has no {daemon_type.name} called {name}")
        return found


def __getattr__(name: str) -> Any:
    return stand_in("htcondor", name)
