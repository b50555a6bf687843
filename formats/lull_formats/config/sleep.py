"""The settings that let a desktop sleep."""

import math
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from lull_formats import classad, policy, sleep_states
from lull_formats.classad import tree
from lull_formats.config.checked import (
    bad_setting,
    expression_of,
    flag_of,
    is_set,
    number_of,
    value_of,
)
from lull_formats.config.reader import Config
from lull_formats.sleep_states import SleepState

SWITCH, INTERVAL = "SLEEP_WHEN_IDLE", "HIBERNATE_CHECK_INTERVAL"
NAMES = (SWITCH, INTERVAL, "HIBERNATE", "HIBERNATION_OVERRIDE_WOL", "SleepIdleTime", "SleepDelay")
_USUAL_INTERVAL_S = 30
_LONG_UNUSED = {
    **dict.fromkeys(policy.PRESENCE, "100000000"),
    **dict.fromkeys(("LoadAvg", "CondorLoadAvg", "EnteredCurrentState"), "0"),
    "State": '"Unclaimed"',
}


class SleepSettings(Struct, frozen=True):
    # Not in the machine's ad, where it would make a policy seem to depend on the owner.
    hibernate: str
    check_s: float
    overrides_wake_on_lan: bool = False
    usual_state: SleepState = "S3"


def sleep_settings(config: Config) -> SleepSettings | None:
    """None unless Lull's switch is on, or HTCondor's two settings are both there."""
    is_switched_on = flag_of(config, SWITCH)
    check_s = _USUAL_INTERVAL_S * is_switched_on
    if value_of(config, INTERVAL):
        check_s = math.ceil(number_of(config, INTERVAL, "Give a number of seconds.", 0, 10**6))
    has_own_rule = is_set(config, "HIBERNATE") and not is_set(config, SWITCH)
    if not (check_s and value_of(config, "HIBERNATE") and (is_switched_on or has_own_rule)):
        return None
    for name in ("SleepIdleTime", "SleepDelay"):
        number_of(config, name, "Give a number of seconds, such as 30 * $(MINUTE).")
    expr = expression_of(config, "HIBERNATE")
    state = _when_long_unused(expr)
    if not (state and all(map(sleep_states.named, _quoted_results(expr.tree)))):
        advice = 'It must give "NONE", "RAM", "DISK" or "SHUTDOWN", with the quotes.'
        raise bad_setting(config, "HIBERNATE", advice)
    override = flag_of(config, "HIBERNATION_OVERRIDE_WOL")
    return SleepSettings(
        classad.unparse(expr.tree), check_s, override, "S3" if state == "NONE" else state
    )


def _when_long_unused(expr: classad.Expr) -> SleepState | Literal["NONE"] | None:
    """None if it names no state. It may also read what only a real machine has."""
    value = classad.evaluate(expr, classad.parse_attributes(_LONG_UNUSED), None, 2 * 10**9)
    if value is classad.UNDEFINED:
        return None if any(map(sleep_states.named, classad.names_in(expr))) else "NONE"
    return sleep_states.named(value)


def _quoted_results(node: tree.Node) -> Iterator[str]:
    """The strings in all its branches, also in those that it takes only at certain hours."""
    match node:
        case tree.Constant(str(text)):
            yield text
        case tree.Parentheses(inner):
            yield from _quoted_results(inner)
        case tree.Choice(_, then, otherwise):
            yield from (*_quoted_results(then), *_quoted_results(otherwise))
        case tree.Call(function, (_, *branches)) if function.lower() == "ifthenelse":
            yield from (text for branch in branches for text in _quoted_results(branch))
