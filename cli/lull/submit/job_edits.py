"""Changing the attributes of queued jobs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Self

from lull.client.actions import demand_in_parts, targets_of
from lull.client.agent_folder import AgentFolder
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull.client.submitted import Submitted
from lull.submit import submission
from lull_events.model import requests, workflows
from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.submit import MEMORY_IS_DEFAULT, edits, values
from lull_formats.submit.rules import attribute_value

# Attributes whose values are checked, and may have units, like those of their submit commands.
_CONVERSIONS: dict[str, Callable[[str], str]] = {
    "requestcpus": values.amount("4", least=1),
    "requestmemory": values.amount("2GB", "M"),
    "requestdisk": values.amount("10GB", "K"),
    "requestgpus": values.amount("1"),
    "jobbatchname": values.label,
    **dict.fromkeys(("jobprio", "jobnotification", "jobsuccessexitcode"), values.whole_number),
    **dict.fromkeys(
        ("jobmaxretries", "jobmaterializemaxidle", "jobmaterializelimit"), values.count
    ),
    **dict.fromkeys(("allowedjobduration", "allowedexecuteduration"), values.amount("3600")),
    **dict.fromkeys(map(str.lower, workflows.LIMITS.values()), values.count),
}
_ALSO_COMMANDS = ("Arguments", "Rank", "Requirements")


class Changes(NamedTuple):
    attributes: dict[str, str]  # as ClassAd text
    commands: dict[str, str]  # as in a submit file

    @classmethod
    def of(cls, typed: Iterable[tuple[str, str]], attributes_first: bool = False) -> Self:
        """Parses the edits.

        A name that is both an attribute and a command counts as the attribute if it is capitalised,
        or with `attributes_first`.
        """
        changes = cls({}, {})
        for name, text in ((name.strip(), text.strip()) for name, text in typed):
            is_attribute = (name.title() if attributes_first else name) in _ALSO_COMMANDS
            if name.startswith("+") or name[:3].lower() == "my.":
                name, is_attribute = name[1 if name[0] == "+" else 3 :], True
            if not is_attribute and (command := edits.command_called(name)):
                changes.commands[command] = text
                continue
            try:
                convert = _CONVERSIONS.get(name.lower(), partial(attribute_value, name))
                changes.attributes[name] = convert(text)
            except InputError as error:
                raise InputError(f"{name}: {error.cause}", error.suggestion) from None
        return changes


def edit(session: Session, selection: Selection, changes: Changes) -> int:
    """Edits the jobs, and returns how many were changed. Raises Refused if none was."""
    planned, warnings = [], []
    needed = edits.attributes_needed(changes.commands)
    for texts, jobs in _grouped_by(needed, session, targets_of(session, selection)).items():
        attributes: dict[str, str] = {}
        if changes.commands:
            job = {name: text for name, text in zip(needed, texts, strict=True) if text}
            attributes, more_warnings = edits.edited(changes.commands, job, submission.here())
            warnings += more_warnings
        attributes |= changes.attributes
        if "requestmemory" in map(str.lower, attributes):  # which is a limit from now on
            attributes = {MEMORY_IS_DEFAULT: "false"} | attributes
        planned.append((jobs, attributes))
    session.warn(dict.fromkeys(warnings))
    return sum(send(session, jobs, attributes) for jobs, attributes in planned)


def _grouped_by(
    names: Sequence[str], session: Session, targets: list[str]
) -> dict[tuple[str | None, ...], list[str]]:
    if not names:
        return {(): targets}
    state = session.view().state
    groups: dict[tuple[str | None, ...], list[str]] = {}
    for job in Selection.of(targets).in_queue(state):
        ads = state.clusters[job.cluster].ads
        groups.setdefault(tuple(ads.cell(name, job.proc) for name in names), []).append(job.id)
    if not groups:
        raise Refused("no job in the queue matches.", "not_found")
    return groups if len(groups) > 1 else dict.fromkeys(groups, targets)


def shift_priority(session: Session, selection: Selection, by: int) -> int:
    chosen = Selection.of(targets_of(session, selection))
    by_priority: dict[int, list[str]] = {}
    for job in chosen.in_queue(session.view().state):
        old = classad.lookup("it", {"it": classad.parse(job.ad["JobPrio"])})
        by_priority.setdefault((old if isinstance(old, int) else 0) + by, []).append(job.id)
    if not by_priority:
        raise Refused("no job in the queue matches.", "not_found")
    return sum(send(session, jobs, {"JobPrio": str(new)}) for new, jobs in by_priority.items())


def send(session: Session, targets: Sequence[str], attributes: dict[str, str]) -> int:
    Submitted(AgentFolder(session.token.pool)).add_edit(targets, attributes)
    return demand_in_parts(session, lambda part: requests.Edit(part, attributes), targets)
