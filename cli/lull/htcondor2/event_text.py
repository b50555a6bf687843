"""The attributes that HTCondor's reader finds in the text of a job log's event."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable

from .classad import parseOne
from .enums import JobEventType as Event

_HEADER = re.compile(
    r"(\d{3}) \((\d{1,18})\.(-?\d{1,18})\.(-?\d{1,18})\) "
    r"(?:(\d{4})-)?(\d\d)[-/](\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d{3})?Z?) ?"
)
_TRANSFERS = ("Entered queue to transfer", "Started transferring", "Finished transferring")
_MY_TYPES = {
    Event.IMAGE_SIZE: "JobImageSize",
    Event.JOB_RELEASED: "JobRelease",
    Event.JOB_AD_INFORMATION: "JobAdInformation",
}

_Fields = dict[str, tuple[str, Callable[[str], object]]]  # each one's pattern and type
_SECOND_LINE = r"\A.*\n\s*(\S.*)"
_OUTCOME: _Fields = {
    "ReturnValue": (r"^\t\(1\) Normal termination \(return value (-?\d+)", int),
    "TerminatedBySignal": (r"^\t\(0\) Abnormal termination \(signal (\d+)", int),
    "CoreFile": (r"^\t\(1\) Corefile in: (.*)", str),
}
_USAGE: _Fields = {
    **{
        f"{span}{side}Usage": (rf"^\s+(Usr .*?) +- +{span} {side} Usage", str)
        for span in ("Run", "Total")
        for side in ("Remote", "Local")
    },
    **{
        f"{prefix}{way}Bytes": (rf"^\t(\d+) +- +{span} Bytes {way} By Job", float)
        for prefix, span in (("", "Run"), ("Total", "Total"))
        for way in ("Sent", "Received")
    },
}
_FIELDS: dict[int, _Fields] = {
    Event.SUBMIT: {"SubmitHost": (r"\A.*host: (.*)", str), "LogNotes": (r"\A.*\n    (\S.*)", str)},
    Event.EXECUTE: {"ExecuteHost": (r"\A.*host: (.*)", str), "SlotName": (r"SlotName: (.*)", str)},
    Event.CHECKPOINTED: _USAGE,
    Event.JOB_EVICTED: {
        **_USAGE,
        **_OUTCOME,
        "Reason": (r"(?:^\tReason: |value -?\d+\)\n\t|No core file\n\t)(?!Partitionable)(.+)", str),
        "ReasonCode": (r"\A.* Code (\d+)", int),
        "ReasonSubCode": (r"\A.* Subcode (-?[1-9]\d*)", int),
    },
    Event.JOB_TERMINATED: {**_USAGE, **_OUTCOME},
    Event.POST_SCRIPT_TERMINATED: {**_OUTCOME, "DAGNodeName": (r"DAG Node: (.*)", str)},
    Event.IMAGE_SIZE: {
        "Size": (r"\A.*updated: (\d+)", int),
        **{
            name: (rf"(\d+) +- +{name} of job", int)
            for name in ("MemoryUsage", "ResidentSetSize", "ProportionalSetSize")
        },
    },
    Event.SHADOW_EXCEPTION: {**_USAGE, "Message": (_SECOND_LINE, str)},
    Event.GENERIC: {"Info": (r"\A(.+)", str)},
    Event.JOB_ABORTED: {"Reason": (_SECOND_LINE, str)},
    Event.JOB_SUSPENDED: {"NumberOfPIDs": (r"suspended: (\d+)", int)},
    Event.JOB_HELD: {
        "HoldReason": (_SECOND_LINE, str),
        "HoldReasonCode": (r"\tCode (\d+) Subcode -?\d+\s*\Z", int),
        "HoldReasonSubCode": (r"\tCode \d+ Subcode (-?\d+)\s*\Z", int),
    },
    Event.JOB_RELEASED: {"Reason": (_SECOND_LINE, str)},
    Event.FILE_TRANSFER: {
        "Host": (r"Transferring to host: (.*)", str),
        "QueueingDelay": (r"Seconds spent in queue: (\d+)", int),
    },
}


def attributes_of(event: str) -> dict[str, object] | None:
    """None if the text is no event. Of a kind that is not listed above, only the header is read."""
    header = _HEADER.match(event)
    if not header or int(header[1]) not in set(Event):
        return None
    kind, body = Event(int(header[1])), event[header.end() :].replace("\r\n", "\n")
    year = header[5] or time.localtime().tm_year  # old logs leave it out
    job = {"Cluster": int(header[2]), "Proc": int(header[3]), "Subproc": int(header[4])}
    found: dict[str, object] = {
        "MyType": f"{_MY_TYPES.get(kind, kind.name.title().replace('_', ''))}Event",
        "EventTypeNumber": kind.value,
        "EventTime": f"{year}-{header[6]}-{header[7]}T{header[8]}",
        **{name: number for name, number in job.items() if number >= 0},
    }
    for name, (pattern, convert) in _FIELDS.get(kind, {}).items():
        if field := re.search(pattern, body, re.MULTILINE):
            found[name] = convert(field[1])
    if "ReturnValue" in _FIELDS.get(kind, {}):
        found["TerminatedNormally"] = "ReturnValue" in found
    return found | _particulars(kind, body)


def _particulars(kind: Event, body: str) -> dict[str, object]:
    if kind is Event.JOB_TERMINATED:
        return _resources(body)
    if kind is Event.JOB_EVICTED:
        return {
            "Checkpointed": "\n\t(1) Job was checkpointed" in body,
            "TerminatedAndRequeued": ") Job terminated and was requeued\n" in body,
        }
    if kind is Event.FILE_TRANSFER:
        step = next((n for n, words in enumerate(_TRANSFERS, 1) if body.startswith(words)), 0)
        return {"Type": step + 3 * ("output" in body.partition("\n")[0])}
    lines = "\n".join(re.findall(r"(?m)^\s*(\w+ = .*)", body))
    with contextlib.suppress(ValueError):  # a damaged line must not hide the event
        if lines and kind is Event.EXECUTE:
            return {"ExecuteProps": parseOne(lines)}
        if lines and kind is Event.JOB_AD_INFORMATION:
            return dict(parseOne(lines))
    return {}


def _resources(body: str) -> dict[str, object]:
    """Reads the table of resources, whose figures end where their headings do."""
    _, found, table = body.partition("Partitionable Resources")
    heading, *rows = table.split("\n")
    ends = [word.end() for word in re.finditer(r"Usage|Request|Allocated", heading.lstrip(" "))]
    figures: dict[str, object] = {}
    for row in rows if found else ():
        if not (cells := re.fullmatch(r"\t {3}(\w+)[^:]*(:.*)", row)):
            break
        names = (f"{cells[1]}Usage", f"Request{cells[1]}", cells[1])
        for column, end in enumerate(ends):
            figure = cells[2][ends[column - 1] if column else 1 : end].strip()
            if re.fullmatch(r"\d{1,18}(\.\d+)?", figure):
                figures[names[column]] = float(figure) if "." in figure else int(figure)
    return figures
