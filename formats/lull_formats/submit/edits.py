"""Submit commands for a job that is queued already. They go through the rules of a submit file."""

import re
from collections.abc import Mapping

from lull_formats import classad
from lull_formats.errors import InputError, Origin, did_you_mean, excerpt
from lull_formats.macros import Macros
from lull_formats.submit.commands import Commands, Submitter
from lull_formats.submit.extras import KNOWN_COMMANDS, extra_rules
from lull_formats.submit.job_policy import POLICY_RULES
from lull_formats.submit.mail import MAIL_RULES
from lull_formats.submit.near_misses import command_meant
from lull_formats.submit.requirements import clauses_to_keep, requirements
from lull_formats.submit.resources import GPU_RULES, REQUEST
from lull_formats.submit.rules import RULES
from lull_formats.submit.start_times import SINGLE_RULES
from lull_formats.submit.unhonoured import rule_for_family


def _of_retries(attribute: str) -> tuple[str, ...]:
    return "TransformOnEvict", f"TransformBody_{attribute}", f"Retry{attribute}"


_ORIGIN = Origin("the edit")
# What each command changes, of all that a submit file's rules give.
_ATTRIBUTES = {
    "executable": ("Cmd",),
    "arguments": ("Args", "Arguments"),
    "shell": ("Cmd", "Arguments"),
    "initialdir": ("Iwd",),
    "input": ("In",),
    "output": ("Out",),
    "error": ("Err",),
    "stream_output": ("StreamOut",),
    "stream_error": ("StreamErr",),
    "requirements": ("Requirements",),
    "rank": ("Rank",),
    "request_cpus": ("RequestCpus",),
    "request_memory": ("RequestMemory", *_of_retries("RequestMemory")),
    "request_disk": ("RequestDisk", *_of_retries("RequestDisk")),
    "notification": ("JobNotification",),
    "priority": ("JobPrio",),
    "batch_name": ("JobBatchName",),
    "description": ("JobDescription",),
    "kill_sig": ("KillSig",),
    "job_max_vacate_time": ("JobMaxVacateTime",),
}
_SINGLE_RULES = {**SINGLE_RULES, **GPU_RULES}
_EDITABLE = {*_ATTRIBUTES, *POLICY_RULES, *MAIL_RULES, *_SINGLE_RULES, "transfer_output_remaps"} - {
    "accounting_group",
    "accounting_group_user",
}
_OTHER_SPELLINGS = {"stdin": "input", "stdout": "output", "stderr": "error", "prio": "priority"}
_OTHER_SPELLINGS |= {"initial_dir": "initialdir", "preferences": "rank"}
_EMPTIED = {"concurrency_limits": {"ConcurrencyLimits": '""'}}
_STREAMS = frozenset({"input", "output", "error"})
_RETRIES = frozenset({"max_retries", "success_exit_code", "retry_until", "on_exit_remove"})
_ENOUGH_TRIES = re.compile(r"NumJobCompletions > JobMaxRetries \|\| ExitCode =\?= \w+( \|\| )?")


def command_called(name: str) -> str | None:
    """The submit command of that name, or None for an attribute. Raises if not editable."""
    command = _OTHER_SPELLINGS.get(name.lower(), name.lower())
    if command in _EDITABLE:
        return command
    fits_a_family = rule_for_family(command) or REQUEST.fullmatch(command)
    is_of_a_family = fits_a_family and not command_meant(command)
    if command in KNOWN_COMMANDS or command == "queue" or is_of_a_family:
        advice = "Use 'lull hold' or 'lull release'." * (command == "hold")
        raise InputError(f"{command} cannot be changed", advice or "Submit the job again.")
    if "_" in name and (advice := did_you_mean(name, KNOWN_COMMANDS)):
        cause = f"{excerpt(name)} is not a submit command"
        raise InputError(cause, f"{advice} For an attribute of your own, put a + before it.")
    return None


def attributes_needed(commands: Mapping[str, str]) -> list[str]:
    """The job's attributes on which the meaning of these commands depends."""
    needed = [] if _STREAMS.isdisjoint(commands) else ["Iwd", "In", "UserLog"]
    if not _RETRIES.isdisjoint(commands):
        needed += ["JobMaxRetries", "JobSuccessExitCode", "OnExitRemove", "OnExitHold"]
    return needed + ["Requirements"] * ("requirements" in commands)


def edited(
    commands: Mapping[str, str], job: Mapping[str, str], submitter: Submitter
) -> tuple[dict[str, str], list[str]]:
    """The attributes to set, and the warnings. `job` holds its `attributes_needed`."""
    macros = Macros(submitter.environ)
    before = _as_submitted(job)
    warnings = []
    for command in {"retry_until", "on_exit_remove"} & commands.keys():  # the ad has them as one
        if "JobMaxRetries" in job and (replaced := before.pop("on_exit_remove", "")):
            warnings.append(f"{command} takes the place of the condition {excerpt(replaced)}.")
    for command, text in before.items():
        macros.define(command, text.replace("$", "$(DOLLAR)"), _ORIGIN)
    for command, text in commands.items():
        macros.define(command, text, _ORIGIN)
    reader = Commands(macros, submitter, _ORIGIN.file)
    given = {"StreamOut": "false", "StreamErr": "false"}
    for rule in RULES:
        given |= rule(reader)
    given |= requirements(reader, clauses_to_keep(job.get("Requirements", "")))
    attributes: dict[str, str] = {}
    for command, text in commands.items():
        own = {name: given[name] for name in _ATTRIBUTES.get(command, ()) if name in given}
        single = _SINGLE_RULES.get(command)
        for rule in [single] if single else extra_rules([command]):
            own |= rule(reader)
        if not (own := own or _EMPTIED.get(command, {})):
            raise InputError(f"{command} = {excerpt(text)} sets nothing", "Give it a value.")
        attributes |= own
    for name in macros.undefined:
        raise InputError(f"an edit has no macro $({name})", "Write the value out, for each job.")
    warnings += (text for (command, _), text in reader.warnings.items() if command in commands)
    return attributes, [text.removeprefix(f"{_ORIGIN}: ") for text in warnings]


def _as_submitted(job: Mapping[str, str]) -> dict[str, str]:
    """Commands that give those attributes, so that the rules see the edit in its context."""
    paths = {"initialdir": "Iwd", "input": "In", "log": "UserLog"}
    return {
        "executable": "/bin/sh",
        "notification": "never",
        **{command: classad.string_in(job.get(name)) for command, name in paths.items()},
        "max_retries": job.get("JobMaxRetries", ""),
        "success_exit_code": job.get("JobSuccessExitCode", ""),
        "on_exit_hold": job.get("OnExitHold", ""),
        "on_exit_remove": _ENOUGH_TRIES.sub("", job.get("OnExitRemove", ""), count=1),
    }
