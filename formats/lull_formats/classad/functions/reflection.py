"""Functions that look at a value's type, at an expression itself, or at the machine."""

import os
from collections.abc import Callable

from lull_formats.classad import tree
from lull_formats.classad.functions.registry import FUNCTIONS, function, items, string
from lull_formats.classad.printer import unparse
from lull_formats.classad.values import (
    ERROR,
    UNDEFINED,
    AbsoluteTime,
    Expr,
    RelativeTime,
    Scope,
    Value,
    truth,
)

_TYPES = {
    "isString": str,
    "isInteger": int,
    "isReal": float,
    "isBoolean": bool,
    "isList": list,
    "isClassAd": Scope,
    "isAbsTime": AbsoluteTime,
    "isRelTime": RelativeTime,
}


def _type_test(kind: type) -> Callable[[Value], Value]:
    return lambda value: type(value) is kind


for _name, _kind in _TYPES.items():
    function(_name)(_type_test(_kind))


@function("isUndefined")
def _is_undefined(value: Value) -> Value:
    return value is UNDEFINED


@function("isError")
def _is_error(value: Value) -> Value:
    return value is ERROR


@function("debug")
def _debug(value: Value) -> Value:
    return value


def _definition(scope: Scope, reference: Expr) -> Expr | None:
    """The expression that an argument names, if it is the name of an attribute."""
    match reference.tree:
        case tree.Name(name):
            holder: Value = scope.holder_of(name.lower()) or UNDEFINED
        case tree.Select(tree.Name(side), name):
            holder = scope.target or UNDEFINED if side.lower() == "target" else scope
        case _:
            return None
    return holder.ad.get(name.lower()) if isinstance(holder, Scope) else None


@function("unparse", lazy=True)
def _unparse(scope: Scope, reference: Expr) -> Value:
    if not isinstance(reference.tree, tree.Name | tree.Select):
        return ERROR
    definition = _definition(scope, reference)
    text = unparse(definition.tree, "library") if definition else ""
    scope.evaluation.spend_on(text)
    return text


@function("unresolved", lazy=True)
def _unresolved(scope: Scope, reference: Expr, pattern: Expr | None = None) -> Value:
    """The names that an attribute needs from the target, or whether one of them matches."""
    definition = _definition(scope, reference)
    if definition is None:
        return UNDEFINED
    missing = set()
    for node in tree.walk(definition.tree):
        scope.evaluation.spend(1)
        match node:
            case tree.Select(tree.Name(side), name) if side.lower() == "target":
                missing.add(name)
            case tree.Name(name) if name.lower() not in ("my", "target"):
                if name.lower() not in scope.ad:
                    missing.add(name)
    if pattern is None:
        return ",".join(sorted(missing))
    return FUNCTIONS["regexpmember"].body(scope, pattern.run(scope), sorted(missing))


@function("evalInEachContext", lazy=True)
def _eval_in_each_context(scope: Scope, reference: Expr, ads: Expr) -> Value:
    return _in_each(scope, reference, items(ads.run(scope)))


def _in_each(scope: Scope, reference: Expr, contexts: list[Value]) -> list[Value]:
    expr = _definition(scope, reference) or reference
    scope.evaluation.spend(expr.steps * len(contexts))
    return [expr.run(ad) if isinstance(ad, Scope) else ERROR for ad in contexts]


@function("countMatches", lazy=True)
def _count_matches(scope: Scope, reference: Expr, ads: Expr) -> Value:
    contexts = ads.run(scope)
    results = [] if contexts is UNDEFINED else _in_each(scope, reference, items(contexts))
    return sum(truth(result) is True for result in results)


@function("userHome")
def _user_home(user: Value, default: Value = UNDEFINED) -> Value:
    home = os.path.expanduser(f"~{user}") if isinstance(user, str) and user else "~"
    return default if home.startswith("~") else home


@function("userMap")
def _user_map(
    map_name: Value, user: Value, preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    """Lull has no user maps, and for a map that does not exist HTCondor gives the default."""
    string(map_name)
    return default
