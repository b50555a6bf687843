"""Regular expressions. The `regex` library reads PCRE's syntax, and can be given a time limit."""

import re
import time
from functools import lru_cache
from itertools import islice
from math import prod
from typing import TYPE_CHECKING

from lull_formats.classad.functions.lists import SEPARATORS, string_list
from lull_formats.classad.functions.registry import ERROR_FIRST, Unfit, function, items, string
from lull_formats.classad.values import ERROR, MAX_STEPS, UNDEFINED, Scope, TooCostly, Value

if TYPE_CHECKING:
    import regex

MAX_PATTERN_LENGTH = 20_000
MAX_PATTERN_SIZE = 200_000  # with its counted repeats written out


@lru_cache(maxsize=256)
def _compiled(pattern: str, options: str) -> "regex.Pattern[str]":
    import regex

    # The library writes out counted repeats while compiling, and nested ones multiply.
    repeats = [int(count) for count in re.findall(r"[)\s]\{(\d+)", pattern)]
    largest = max(map(int, re.findall(r"\{(\d+)", pattern)), default=1)
    if (
        len(pattern) > MAX_PATTERN_LENGTH
        or prod(filter(None, repeats)) * largest > MAX_PATTERN_SIZE
    ):
        raise Unfit
    flags = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL, "x": regex.VERBOSE}
    try:
        return regex.compile(pattern, regex.ASCII | sum(flags[f] for f in flags if f in options))
    except (regex.error, KeyError):
        raise Unfit from None


def _matches(
    scope: Scope, pattern: Value, text: Value, options: Value, most: int = 1
) -> "list[regex.Match[str]]":
    """All the patterns of one evaluation share one allowance of time."""
    import regex  # noqa: F401  # slow, seldom needed, and not to be charged to the pattern

    evaluation, began_s = scope.evaluation, time.thread_time()
    if evaluation.pattern_time_left_s <= 0:
        raise TooCostly
    try:
        compiled = _compiled(string(pattern), string(options).lower())
        found = compiled.finditer(string(text), timeout=evaluation.pattern_time_left_s)
        return list(islice(found, most))
    except (TimeoutError, MemoryError):
        raise TooCostly from None
    finally:
        evaluation.pattern_time_left_s -= time.thread_time() - began_s


@function("regexp", strict=ERROR_FIRST, needs_scope=True)
def _regexp(scope: Scope, pattern: Value, text: Value, options: Value = "") -> Value:
    return bool(_matches(scope, pattern, text, options))


@function("regexpMember", strict=ERROR_FIRST, needs_scope=True)
def _regexp_member(scope: Scope, pattern: Value, texts: Value, options: Value = "") -> Value:
    string(pattern)
    result: Value = False
    for text in items(texts):
        if text is UNDEFINED:
            result = UNDEFINED
        elif _regexp(scope, pattern, text, options):
            return True
    return result


@function("stringList_regexpMember", needs_scope=True)
def _string_list_regexp_member(
    scope: Scope, pattern: Value, text: Value, separators: Value = SEPARATORS, options: Value = ""
) -> Value:
    return _regexp_member(scope, pattern, [*string_list(text, separators)], options)


@function("regexps", strict=ERROR_FIRST, needs_scope=True)
def _regexps(scope: Scope, pattern: Value, text: Value, new: Value, options: Value = "") -> Value:
    """Option g takes every match, not just the first. Option f keeps the text around them."""
    source, template, flags = string(text), string(new), string(options).lower()
    parts, position = [], 0
    for found in _matches(scope, pattern, source, flags, MAX_STEPS if "g" in flags else 1):
        if "f" in flags:
            parts.append(source[position : found.start()])
        for index, piece in enumerate(re.split(r"\\(\d)", template)):
            if index % 2 and int(piece) > len(found.groups()):
                return ERROR
            parts.append(found[int(piece)] or "" if index % 2 else piece)
            scope.evaluation.spend(1)
            scope.evaluation.spend_on(parts[-1])
        position = found.end()
    return "".join(parts) + (source[position:] if "f" in flags else "")


@function("replace", strict=ERROR_FIRST, needs_scope=True)
def _replace(scope: Scope, pattern: Value, text: Value, new: Value, options: Value = "") -> Value:
    return _regexps(scope, pattern, text, new, string(options).replace("g", "") + "f")


@function("replaceAll", strict=ERROR_FIRST, needs_scope=True)
def _replace_all(
    scope: Scope, pattern: Value, text: Value, new: Value, options: Value = ""
) -> Value:
    return _regexps(scope, pattern, text, new, string(options) + "fg")
