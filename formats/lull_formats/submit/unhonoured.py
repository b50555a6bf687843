"""HTCondor's commands that would change what a job does, and that Lull does not support.

Each is refused, also under its attribute's name, unless its value turns the feature off.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from lull_formats import classad
from lull_formats.errors import InputError, excerpt
from lull_formats.macros import boolean
from lull_formats.submit import pre_and_post
from lull_formats.submit.commands import FILE_ATTRIBUTES, Commands, NotHonoured, Rule, check_urls

_Test = Callable[[classad.Value], bool]


def _never(value: classad.Value) -> bool:
    return False


def _is_off(value: classad.Value) -> bool:
    return value in (False, 0)


def _is_at_most_one(value: classad.Value) -> bool:
    return value in (0, 1)


class _Unsupported(NamedTuple):
    attribute: str
    advice: str
    is_harmless: _Test = _never


def _group(advice: str, test: _Test = _never, **attributes: str) -> dict[str, _Unsupported]:
    return {command: _Unsupported(name, advice, test) for command, name in attributes.items()}


_CREDENTIAL = "Take the line out, and name the credential's file in transfer_input_files."
_FILES = "Take the line out. Files go to and from the job's folder, or where a remap says."
_ELSEWHERE = "Take the line out. A job runs on one of the pool's desktops."

_COMMANDS = {
    **_group(_ELSEWHERE, _is_at_most_one, machine_count="MachineCount"),
    **_group(_ELSEWHERE, grid_resource="GridResource"),
    **_group(_FILES, transfer_plugins="TransferPlugins"),
    **_group(
        _CREDENTIAL,
        x509userproxy="x509userproxy",
        scitokens_file="ScitokensFile",
        use_oauth_services="OAuthServicesNeeded",
    ),
    **_group(_CREDENTIAL, _is_off, use_x509userproxy="", use_scitokens=""),
}
# Features that submit files ask for by an attribute, and not by a command.
_ONLY_ATTRIBUTES = (
    _Unsupported("EraseOutputAndErrorOnRestart", "Give true or false.", _is_at_most_one),
    _Unsupported("Environment", "Set it in a submit file, which keeps it out of the ad."),
    _Unsupported("WantParallelScheduling", _ELSEWHERE, _is_off),
    _Unsupported("MinHosts", _ELSEWHERE, _is_at_most_one),
    _Unsupported("MaxHosts", _ELSEWHERE, _is_at_most_one),
)
_ATTRIBUTES = {
    one.attribute.lower(): one for one in (*_COMMANDS.values(), *_ONLY_ATTRIBUTES) if one.attribute
}
# These only qualify something that is refused, so a file may have one as a macro of its own.
_QUALIFIERS = {
    _ELSEWHERE: r"(arc|azure|ec2|gce|vm|xen|cloud_label)_\w+|wantnametag|jar_files|java_vm_args"
    r"|batch_(extra_submit_args|project|queue|runtime)",
    _CREDENTIAL: r"\w+_oauth_(permissions|resource)\w*|aws_\w+|(gs|s3)_\w+_file",
}


def _value_of(text: str) -> classad.Value:
    """The value of a constant, or ERROR for any other expression."""
    if text.isalpha() and (word := boolean(text)) is not None:
        return word
    try:
        expr = classad.parse(text, True)
    except InputError:
        return classad.ERROR
    return classad.ERROR if classad.names_in(expr) else classad.evaluate(expr, {})


def _is_harmless(text: str, test: _Test) -> bool:
    return (value := _value_of(text)) in ("", classad.UNDEFINED) or test(value)


def _refusing(command: str, unsupported: _Unsupported) -> Rule:
    def checked(text: str) -> dict[str, str]:
        if not _is_harmless(text, unsupported.is_harmless):
            raise NotHonoured(f"Lull cannot honour {excerpt(text)}", unsupported.advice)
        if unsupported.attribute and isinstance(value := _value_of(text), int):
            return {unsupported.attribute: classad.show_value(value)}
        return {}

    def rule(job: Commands) -> dict[str, str]:
        return job.get(command, checked, {})

    return rule


UNHONOURED_RULES = {
    command: _refusing(command, unsupported) for command, unsupported in _COMMANDS.items()
}


def rule_for_family(command: str) -> Rule | None:
    """The rule for a command that is known by a part of its name, in lower case."""
    for advice, names in _QUALIFIERS.items():
        if re.fullmatch(names, command):
            return _refusing(command, _Unsupported("", advice, _is_off))
    return None


def is_checked(attribute: str) -> bool:
    name = attribute.lower()
    return name in _ATTRIBUTES or name in FILE_ATTRIBUTES or name in pre_and_post.ATTRIBUTES


def check_attribute(name: str, text: str) -> None:
    """Refuses what the attribute's command would be refused for. `text` is ClassAd text."""
    unsupported = _ATTRIBUTES.get(name.lower())
    if unsupported and not _is_harmless(text, unsupported.is_harmless):
        raise NotHonoured(f"Lull cannot honour {excerpt(text)}", unsupported.advice)
    if name.lower() in FILE_ATTRIBUTES:
        check_urls(name, text)
    if name.lower() in pre_and_post.ATTRIBUTES:
        pre_and_post.check_attribute(name, text)
