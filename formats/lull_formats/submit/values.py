"""Converters from a submit command's text to ClassAd text, one for each kind of value."""

import math
import re
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from lull_formats import classad, words
from lull_formats.classad import quote
from lull_formats.errors import InputError, did_you_mean, excerpt
from lull_formats.macros import boolean

QUANTITY = re.compile(r"\+?(\d{1,20}(?:\.\d*)?|\.\d+)\s*(?:([KMGT])(?:i?B)?|(B))?", re.IGNORECASE)
LIMIT = re.compile(r"([a-z_][\w.]*)(?::(\d{1,9}(?:\.\d{1,9})?))?", re.ASCII)
ENVIRONMENT_ATTRIBUTE = ("my.environment", "+environment")
# Any other single word would leave the job waiting for ever.
_AMOUNTS = ("cpus", "memory", "disk", "totalcpus", "totalmemory", "memoryusage", "diskusage")
_UNIT_BYTES = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def expression(text: str) -> str:
    return classad.unparse(classad.parse_checked(text).tree)


def label(text: str) -> str:
    return quote(text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text)


def yes_or_no(text: str) -> bool:
    value: classad.Value | None = boolean(text)
    if value is None:
        with suppress(InputError):
            value = classad.evaluate(classad.parse(text, True), {})
    if not isinstance(value, bool):
        raise InputError(f"{excerpt(text)} is neither true nor false", "Write true or false.")
    return value


def unpadded(text: str) -> str:
    """007 as 7, since an expression takes no leading zero."""
    return text.lstrip("0") or "0" if text.isdigit() else text


def whole_number(text: str) -> str:
    value = classad.evaluate(classad.parse_checked(unpadded(text)), {})
    if type(value) is not int:
        raise InputError(f"{excerpt(text)} is not a whole number", "Write one, such as 5.")
    return str(value)


def count(text: str) -> str:
    if (number := whole_number(text)).startswith("-"):
        raise InputError(f"{excerpt(text)} is below 0", "Write a number such as 3.")
    return number


def limits(text: str) -> str:
    entries = sorted(re.findall(r"[^,\s]+", text.strip('"').lower()))
    for entry in entries:
        if not LIMIT.fullmatch(entry):
            advice = "Write names, each with an amount if that is not 1: matlab:2, db."
            raise InputError(f"{excerpt(entry)} is not a limit", advice)
    return quote(",".join(entries))


def signal_name(text: str) -> str:
    names = {number.name: number for number in signal.Signals}
    for name, number in names.items():
        if text.upper() in (name, name.removeprefix("SIG"), str(number.value)):
            return quote(name)
    advice = did_you_mean(text, names, "Write a name such as SIGTERM, or its number.")
    raise InputError(f"{excerpt(text)} is not a signal", advice)


def one_of(choices: Mapping[str, str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text.lower() not in choices:
            advice = did_you_mean(text, choices, f"Choose one of {', '.join(choices)}.")
            raise InputError(f"{excerpt(text)} is not a valid choice", advice)
        return choices[text.lower()]

    return choose


def amount(example: str, unit: str = "", least: int = 0) -> Callable[[str], str]:
    """A number, with a suffix such as GB if there is a `unit` to convert to, or an expression."""

    def convert(text: str) -> str:
        if unit and (found := QUANTITY.fullmatch(text)):
            given = _UNIT_BYTES[(found[2] or found[3] or unit).upper()]
            text = str(math.ceil(float(found[1]) * given / _UNIT_BYTES[unit]))
        expr = classad.parse_checked(unpadded(text))
        if classad.names_in(expr) and (not text.isidentifier() or text.lower() in _AMOUNTS):
            return classad.unparse(expr.tree)
        value = classad.evaluate(expr, {})
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
            cause = f"{excerpt(text)} is not an amount of at least {least}"
            raise InputError(cause, f"Write a number such as {example}, or an expression.")
        return classad.unparse(expr.tree)

    return convert


def _unquoted(text: str) -> str:
    """What stands inside the double quotes of the new syntax."""
    inner = text[1:-1]
    if len(text) < 2 or not text.endswith('"') or '"' in inner.replace('""', ""):
        raise InputError(
            f"the double quotes in {excerpt(text)} do not enclose the whole value",
            "Put one pair around everything, and single quotes around words: \"a 'b c'\".",
        )
    return inner.replace('""', '"')


def _check_quotes(text: str) -> None:
    if text[0] in "\u201c\u201e" and text[-1] in "\u201c\u201d":
        cause = f"{excerpt(text)} is in a word processor's quotes, which would reach the job"
        raise InputError(cause, 'Use plain double quotes: "text".')


def arguments(text: str) -> dict[str, str]:
    if text.startswith('"'):
        return {"Arguments": quote(words.join_new(argument_list(text)))}
    return {"Args": quote(" ".join(argument_list(text)))}


def argument_list(text: str) -> list[str]:
    _check_quotes(text)
    if text.startswith('"'):
        return words.split_new(_unquoted(text))
    if '"' in text.replace('\\"', ""):
        raise InputError(
            f"{excerpt(text)} has a double quote in the middle",
            "Put one pair around everything, and single quotes around words: \"a 'b c'\".",
        )
    return words.split_old(text.replace('\\"', '"'))


def environment(text: str) -> dict[str, str]:
    _check_quotes(text)
    if text.startswith("|"):  # names the separator
        return words.variables(filter(None, text.split("|")))
    if text.startswith('"'):
        return words.new_environment(_unquoted(text))
    return words.old_environment(text)


def environment_attribute(text: str) -> dict[str, str]:
    """`+Environment` is a string in the new syntax, without that syntax's double quotes."""
    expr = classad.parse_checked(text)
    value = classad.ERROR if classad.names_in(expr) else classad.evaluate(expr, {})
    if value is not classad.UNDEFINED and not isinstance(value, str):
        raise InputError("it must be a string that needs no other attribute", 'Write "A=1 B=2".')
    return words.new_environment(value) if isinstance(value, str) else {}


def inherited(text: str, environ: Mapping[str, str]) -> dict[str, str]:
    """What `getenv` takes: everything, nothing, or names with wildcards, less those after a !."""
    everything = boolean(text)
    if everything is not None:
        return dict(environ) if everything else {}
    if "#" in text:
        raise InputError(f"{excerpt(text)} is not a list of names", "Write true, or names.")
    patterns = re.findall(r"[^,;\s]+", text.lower())
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.lower(), pattern) for pattern in wanted)
        and not any(fnmatchcase(name.lower(), pattern) for pattern in unwanted)
    }


def flag(text: str) -> str:
    return "true" if yes_or_no(text) else "false"


def names(text: str) -> str:
    names = (name.strip() for name in text.strip('"').split(","))
    return quote(",".join(filter(None, names)))
