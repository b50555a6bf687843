"""The rules that run only if the file uses their command, which keeps other files fast."""

from collections.abc import Callable, Iterable

from lull_formats.submit.checkpoints import CHECKPOINT_RULES
from lull_formats.submit.commands import Rule, spellings
from lull_formats.submit.ignored import IGNORED_RULES
from lull_formats.submit.isolation import ISOLATION_RULES
from lull_formats.submit.job_policy import POLICY_RULES
from lull_formats.submit.mail import MAIL_RULES
from lull_formats.submit.pinning import PINNING_COMMANDS
from lull_formats.submit.resources import RESOURCE_RULES
from lull_formats.submit.sizes import RETRY_COMMANDS
from lull_formats.submit.software import SOFTWARE_COMMANDS, SOFTWARE_RULES
from lull_formats.submit.start_times import START_RULES
from lull_formats.submit.transfer import TRANSFER_RULES
from lull_formats.submit.unhonoured import UNHONOURED_RULES, rule_for_family


def _by_spelling(rules: dict[str, Rule]) -> dict[str, Rule]:
    return {spelling: rule for name, rule in rules.items() for spelling in spellings(name)}


_RULES = {
    **POLICY_RULES,
    **MAIL_RULES,
    **RESOURCE_RULES,
    **TRANSFER_RULES,
    **SOFTWARE_RULES,
    **CHECKPOINT_RULES,
    **START_RULES,
    **ISOLATION_RULES,
    **IGNORED_RULES,
}
_BY_SPELLING = _by_spelling(_RULES)
_REFUSING = _by_spelling(UNHONOURED_RULES)

KNOWN_COMMANDS = frozenset(
    {
        *_RULES,
        *UNHONOURED_RULES,
        *PINNING_COMMANDS,
        *RETRY_COMMANDS,
        *SOFTWARE_COMMANDS,
        *("request_cpus", "request_memory", "request_disk"),
        *("universe", "executable", "arguments", "shell", "environment", "getenv", "initialdir"),
        *("input", "output", "error", "log", "stream_output", "stream_error"),
        *("requirements", "rank", "priority", "hold", "batch_name", "description"),
        *("kill_sig", "job_max_vacate_time", "notification"),
        *("should_transfer_files", "when_to_transfer_output"),
    }
)


def extra_rules(names: Iterable[str]) -> list[Rule]:
    """The rules for the commands that a file defines, whose names are given in lower case."""
    return list(dict.fromkeys(_BY_SPELLING[name] for name in names if name in _BY_SPELLING))


def refusing_rules(names: Iterable[str], is_own: Callable[[str], bool]) -> list[Rule]:
    """The rules that refuse the unsupported commands among `names`, except own macros."""
    rules = []
    for name in names:
        if name in _REFUSING:
            rules.append(_REFUSING[name])
        elif name not in KNOWN_COMMANDS and not is_own(name):
            rules += filter(None, [rule_for_family(name)])
    return rules
