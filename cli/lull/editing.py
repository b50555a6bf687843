"""Changing the attributes of queued jobs."""

from collections.abc import Callable, Sequence

from lull.changing import targets_of
from lull.selection import Selection
from lull.session import Refused, Session
from lull_events import requests
from lull_formats import classad
from lull_formats.errors import InputError, did_you_mean, excerpt
from lull_formats.submit import values

# Submit commands that `lull edit` takes in place of the attributes that they set.
_COMMANDS: dict[str, tuple[str, Callable[[str], str]]] = {
    "request_cpus": ("RequestCpus", values.amount("4", least=1)),
    "request_memory": ("RequestMemory", values.amount("2GB", "M")),
    "request_disk": ("RequestDisk", values.amount("10GB", "K")),
    "request_gpus": ("RequestGPUs", values.amount("1")),
    "priority": ("JobPrio", values.whole_number),
    "batch_name": ("JobBatchName", values.label),
    "max_retries": ("JobMaxRetries", values.count),
    "max_idle": ("JobMaterializeMaxIdle", values.count),
    "max_materialize": ("JobMaterializeLimit", values.count),
    "periodic_hold": ("PeriodicHold", values.expression),
    "periodic_release": ("PeriodicRelease", values.expression),
    "periodic_remove": ("PeriodicRemove", values.expression),
    "allowed_job_duration": ("AllowedJobDuration", values.amount("3600")),
    "allowed_execute_duration": ("AllowedExecuteDuration", values.amount("3600")),
}
_CONVERSIONS = {name.lower(): convert for name, convert in _COMMANDS.values()}


def attribute(name: str, text: str) -> tuple[str, str]:
    """From an attribute or a submit command, and its value as a person types it."""
    name, text = name.strip().removeprefix("+"), text.strip()
    known = _COMMANDS.get(name.lower())
    if not known and "_" in name and (advice := did_you_mean(name, _COMMANDS)):
        raise InputError(f"{excerpt(name)} is no submit command that can be edited", advice)
    name = known[0] if known else name
    try:
        return name, _CONVERSIONS.get(name.lower(), values.expression)(text)
    except InputError as error:
        raise InputError(f"{name}: {error.cause}", error.suggestion) from None


def edit(session: Session, selection: Selection, attributes: dict[str, str]) -> int:
    """How many jobs were changed. Raises Refused if none was."""
    return _send(session, targets_of(session, selection), attributes)


def shift_priority(session: Session, selection: Selection, by: int) -> int:
    chosen = Selection.of(targets_of(session, selection))
    by_priority: dict[int, list[str]] = {}
    for job in chosen.in_queue(session.view().state):
        old = classad.lookup("it", {"it": classad.parse(job.ad["JobPrio"])})
        by_priority.setdefault((old if isinstance(old, int) else 0) + by, []).append(job.id)
    if not by_priority:
        raise Refused("no job in the queue matches.", "not_found")
    return sum(_send(session, jobs, {"JobPrio": str(new)}) for new, jobs in by_priority.items())


def _send(session: Session, targets: Sequence[str], attributes: dict[str, str]) -> int:
    answer = session.demand(requests.Edit(list(targets), attributes))[0]
    return answer.jobs or 0
