"""Reads and checks single settings. An error names the file and line of the bad value."""

import re
from pathlib import Path

from lull_formats import classad
from lull_formats.config.reader import DEFAULTS, Config
from lull_formats.errors import InputError, Origin, did_you_mean, excerpt
from lull_formats.macros import boolean


def _spelling(config: Config, name: str) -> str:
    return f"STARTD.{name}" if config.definition(f"STARTD.{name}") else name


def value_of(config: Config, name: str) -> str:
    return config.value(_spelling(config, name)).strip()


def words_of(config: Config, name: str) -> list[str]:
    return re.findall(r'[^,\s"]+', value_of(config, name))


def origin_of(config: Config, name: str) -> Origin:
    definition = config.definition(_spelling(config, name))
    return definition.origin if definition else Origin(DEFAULTS)


def path_of(config: Config, name: str) -> str:
    """A path setting, or empty if unset. A relative one starts beside the file that sets it."""
    path = value_of(config, name).strip('"')
    return path and str(Path(origin_of(config, name).file).parent.absolute() / path)


def is_set(config: Config, name: str) -> bool:
    return origin_of(config, name).file != DEFAULTS


def bad_setting(config: Config, name: str, suggestion: str) -> InputError:
    cause = f"{name} cannot be {excerpt(value_of(config, name))}"
    return InputError(cause, suggestion, origin_of(config, name))


def expression_of(config: Config, name: str) -> classad.Expr:
    try:
        return classad.parse_checked(value_of(config, name))
    except InputError as error:
        raise (_undefined_macro(config, name) or error).at(origin_of(config, name), name) from None


def _undefined_macro(config: Config, name: str) -> InputError | None:
    """An undefined macro in the value, which is the likely reason if the value does not parse."""
    macros = [_spelling(config, name)]
    for macro in macros:  # which grows by those that each one uses
        if definition := config.definition(macro):
            used = dict.fromkeys(re.findall(r"\$\((\w+)\)", definition.text))
            macros += [one for one in used if one not in macros]
        elif macro != macros[0]:
            defined = [found.name for found in config.macros.definitions.values()]
            return InputError(
                f"$({macro}) is not defined", did_you_mean(macro, defined, "Define it.")
            )
    return None


def number_of(
    config: Config, name: str, advice: str, least: float = 0, most: float = 2**40
) -> float:
    amount = classad.constant_value(expression_of(config, name))
    if isinstance(amount, bool) or not (
        isinstance(amount, int | float) and least <= amount <= most
    ):
        raise bad_setting(config, name, advice)
    return float(amount)


def flag_of(config: Config, name: str) -> bool:
    answer = boolean(value_of(config, name))
    if answer is None:
        raise bad_setting(config, name, "Give True or False.")
    return answer
