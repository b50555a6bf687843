"""The rules that run only for a file that has their command, so that others pay nothing."""

from collections.abc import Iterable

from lull_formats.errors import did_you_mean
from lull_formats.submit import values
from lull_formats.submit.commands import Rule, plain, spellings
from lull_formats.submit.job_policy import POLICY_RULES
from lull_formats.submit.unhonoured import NO_SUCH_RESOURCE, UNHONOURED_RULES, warned

_RULES = POLICY_RULES | UNHONOURED_RULES
_BY_SPELLING = {spelling: rule for name, rule in _RULES.items() for spelling in spellings(name)}
_RESOURCES = ("cpus", "memory", "disk", "gpus")

KNOWN_COMMANDS = frozenset(
    {
        *_RULES,
        *(f"request_{resource}" for resource in _RESOURCES),
        *("universe", "executable", "arguments", "environment", "getenv", "initialdir"),
        *("input", "output", "error", "log", "stream_output", "stream_error"),
        *("requirements", "rank", "priority", "hold", "batch_name", "description"),
        *("kill_sig", "job_max_vacate_time", "notification"),
        *("should_transfer_files", "when_to_transfer_output"),
    }
)


def extra_rules(names: Iterable[str]) -> list[Rule]:
    """For the names that a file defines, as it spells them."""
    found = (_BY_SPELLING.get(name.lower()) or _own_resource(name) for name in names)
    return list(dict.fromkeys(rule for rule in found if rule))


def _own_resource(name: str) -> Rule | None:
    """`request_licenses`, but not `request_memroy`."""
    command, resource = name.lower(), name[len("request_") :]
    if not (command.startswith("request_") and resource.isidentifier()):
        return None
    if command in KNOWN_COMMANDS or did_you_mean(resource, _RESOURCES):
        return None
    rule = plain(command, f"Request{resource}", values.expression)
    return warned(command, NO_SUCH_RESOURCE, rule)
