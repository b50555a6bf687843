"""PreCmd and PostCmd, which a desktop runs before and after a job's program."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from lull_formats import classad, words
from lull_formats.classad import Ad
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import checkpoints, software
from lull_formats.submit.commands import Commands, NotHonoured

_Value = TypeVar("_Value")

Stage = Literal["Pre", "Post"]
STAGES: tuple[Stage, ...] = ("Pre", "Post")
CAPABILITY = "HasPreAndPostCmd"

_READERS: dict[str, Callable[[str], object]] = {
    "cmd": str,
    "args": words.split_old,
    "arguments": words.split_new,
    "env": words.old_environment,
    "environment": words.new_environment,
}
_STRINGS = {stage.lower() + part: read for stage in STAGES for part, read in _READERS.items()}
_SUCCESS = {
    f"success{stage.lower()}exit{part}": kind
    for stage in STAGES
    for part, kind in (("code", int), ("signal", int), ("bysignal", bool))
}
ATTRIBUTES = frozenset({*_STRINGS, *_SUCCESS})  # in lower case
_ADVICE: dict[type, str] = {
    str: "Put it in double quotes.",
    int: "Give a whole number.",
    bool: "Give true or false.",
}


class Command(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    success: int | None  # the exit code that it must have, or the negative of a signal


def command_of(stage: Stage, job: Ad) -> Command | None:
    """Raises InputError."""

    def text(part: str) -> str:
        return _value(f"{stage}{part}", str, job) or ""

    if not (program := text("Cmd")):
        return None
    arguments = words.split_new(text("Arguments")) or words.split_old(text("Args"))
    environment = words.new_environment(text("Environment")) or words.old_environment(text("Env"))
    code, signal = (_value(f"Success{stage}Exit{part}", int, job) for part in ("Code", "Signal"))
    if code is None and signal is None:
        success = None
    elif _value(f"Success{stage}ExitBySignal", bool, job):
        success = -(signal or 0)
    else:
        success = code or 0
    return Command([program, *arguments], environment, success)


def _value(name: str, kind: type[_Value], job: Ad) -> _Value | None:
    if (value := classad.lookup(name.lower(), job)) is classad.UNDEFINED:
        return None
    if not isinstance(value, kind):
        raise InputError(f"{name} cannot be {excerpt(classad.show_value(value))}", _ADVICE[kind])
    return value


def check_attribute(name: str, text: str) -> None:
    """Checks one of the ATTRIBUTES, unless it depends on others. `text` is ClassAd text."""
    key, expr = name.lower(), classad.parse(text)
    if not classad.names_in(expr):
        value = _value(name, _SUCCESS.get(key, str), {key: expr})
        if isinstance(value, str) and "$$(" in value:
            raise NotHonoured(f"Lull cannot expand $$() in {name}", "Read $_CONDOR_MACHINE_AD.")
        if isinstance(value, str):
            _STRINGS[key](value)
    elif key.endswith("cmd"):  # a name without quotes would be undefined, and nothing would run
        raise InputError(f"{excerpt(text)} is not a string", _ADVICE[str])


def clauses(job: Commands, requirements: str) -> list[str]:
    """What a job with such a command adds to its own `requirements`."""
    for command in ("my.precmd", "my.postcmd"):
        if job.get(command, str.lower, "") in ("", '""', "undefined"):
            continue
        if checkpoints.wants_images(job):
            cause = "Lull cannot run it for a job of which CRIU takes images"
            raise job.error(command, cause, "Run it from a script that is the job's executable.")
        own = requirements.lower()
        is_for_linux = job.submitter.opsys == "LINUX" or software.has_image(job) or "opsys" in own
        if not is_for_linux or ('"windows' in own and '"linux' not in own):
            cause = "Lull runs it only on Linux"
            raise job.error(command, cause, "Run it from a script that is the job's executable.")
        return [f"(TARGET.{CAPABILITY})"]
    return []
