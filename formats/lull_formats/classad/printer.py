"""Trees and values back to text."""

import math
import re
import time
from typing import Literal, assert_never

from lull_formats.classad import tree
from lull_formats.classad.parser import RESERVED_WORDS
from lull_formats.classad.tree import Node, Scalar, Special
from lull_formats.classad.values import AbsoluteTime, RelativeTime, Scope, Value

# "new" parses back to the same tree, and is what Lull stores. "old" is what HTCondor's commands
# print. "library" is what the functions string() and unparse() give.
Style = Literal["new", "old", "library"]

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(char): "\\" + letter for char, letter in zip('\\"\a\b\f\n\r\t\v', '\\"abfnrtv', strict=True)
}
_ESCAPES[0] = "\ufffd"  # no literal can hold a zero byte, and what is quoted must parse again
_NEEDS_ESCAPE = re.compile(r'[\0-\x1f\x7f"\\]')
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_LIBRARY_OPERATORS = {"=?=": "is", "=!=": "isnt"}


def quote(text: str) -> str:
    """A string as a literal of the new syntax."""
    return f'"{text.translate(_ESCAPES) if _NEEDS_ESCAPE.search(text) else text}"'


def unparse(node: Node, style: Style = "new") -> str:
    def show(inner: Node) -> str:
        return unparse(inner, style)

    match node:
        case tree.Constant(value):
            return _scalar(value, style)
        case tree.Name(name, from_root):
            return "." * from_root + _name(name)
        case tree.Select(ad, name):
            gap = " " if isinstance(ad, tree.Constant) else ""  # `1.a` would read as a number
            return f"{show(ad)}{gap}.{_name(name)}"
        case tree.Index(container, key):
            return f"{show(container)}[{show(key)}]"
        case tree.Unary(operator, operand):
            return operator + show(operand)
        case tree.Chain(first, rest):
            spelling = _LIBRARY_OPERATORS if style == "library" else {}
            return show(first) + "".join(f" {spelling.get(op, op)} {show(n)}" for op, n in rest)
        case tree.Choice(condition, then, otherwise):
            return f"{show(condition)} ? {show(then)} : {show(otherwise)}"
        case tree.Call(function, arguments):
            return f"{_name(function)}({','.join(map(show, arguments))})"
        case tree.Items(items):
            return "{ " + ",".join(map(show, items)) + " }"
        case tree.Record(attributes):
            return "[ " + "; ".join(f"{_name(n)} = {show(value)}" for n, value in attributes) + " ]"
        case tree.Parentheses(inner):
            return f"({show(inner)})"
        case _:
            assert_never(node)


def show_value(value: Value, style: Style = "new") -> str:
    """A value as an expression that evaluates to it."""
    match value:
        case list():
            return "{ " + ",".join(show_value(item, style) for item in value) + " }"
        case Scope():
            attributes = tuple((name, expr.tree) for name, expr in value.ad.items())
            return unparse(value.source or tree.Record(attributes), style)
        case AbsoluteTime() | RelativeTime():
            maker = "absTime" if isinstance(value, AbsoluteTime) else "relTime"
            try:
                return f'{maker}("{time_text(value)}")'
            except (OverflowError, ValueError, OSError):  # beyond any calendar
                return Special.ERROR.value
        case _:
            return _scalar(value, style)


def time_text(value: AbsoluteTime | RelativeTime) -> str:
    if isinstance(value, RelativeTime):
        return clock_text(int(value.seconds), width=2)
    local = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(value.seconds + value.offset_s))
    hours, minutes = divmod(abs(value.offset_s) // 60, 60)
    return f"{local}{'+' if value.offset_s > 0 else '-'}{hours:02}:{minutes:02}"


def clock_text(seconds: int, width: int = 1) -> str:
    """`days+hh:mm:ss` without the leading parts that are zero."""
    minutes, second = divmod(abs(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        text = f"{days}+{hour:02}:{minute:02}:{second:02}"
    elif hours:
        text = f"{hour:0{width}}:{minute:02}:{second:02}"
    else:
        text = f"{minute:0{width}}:{second:02}" if minutes else f"{second:0{width}}"
    return "-" * (seconds < 0) + text


def _name(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name) and name.lower() not in RESERVED_WORDS:
        return name
    return "'" + name.translate(_ESCAPES).replace("'", "\\'") + "'"


def _scalar(value: Scalar, style: Style) -> str:
    match value:
        case Special():
            return value.value
        case bool():
            return "true" if value else "false"
        case str():
            return '"' + value.replace('"', '\\"') + '"' if style == "old" else quote(value)
        case float() if math.isnan(value):
            return 'real("NaN")'
        case float() if math.isinf(value):
            return f'real("{"-" * (value < 0)}INF")'
        case float() if style == "library" and value:
            return f"{value:.15E}"
        case _:
            return repr(value)
