"""ClassAds for the bindings. An expression is its text, and an ad is a dict of those.

In a value, a tuple stands for UNDEFINED or ERROR ("special"), an "ad" or an "expression".
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice

from lull.htcondor2.engine import printing
from lull_formats import classad
from lull_formats.classad import LazyAd, tree, unparse
from lull_formats.classad.compiler import BUILT_IN_NAMES
from lull_formats.classad.parser import parse_tree
from lull_formats.classad.tree import Node
from lull_formats.classad.values import AbsoluteTime, RelativeTime, Scope
from lull_formats.errors import InputError, excerpt

Texts = Mapping[str, str]

_LITERAL_CALLS = ("abstime", "reltime", "real")  # with a string, as in real("INF")
_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//.*|/\*(?s:.*?)\*/|[\[\]]""")
_PARAGRAPH = re.compile(r"(?:^[^\S\n]*\S.*\n?)+", re.MULTILINE)


def expression(text: str) -> str:
    return unparse(parse_tree(text))


def literal(value: str | float) -> str:
    return classad.show_value(value)


def moment(seconds: int) -> str:
    return classad.show_value(AbsoluteTime(seconds, 0))


def record(texts: Texts) -> str:
    return unparse(_record(texts))


def _record(texts: Texts) -> tree.Record:
    return tree.Record(tuple((name, classad.parse(text).tree) for name, text in texts.items()))


def attributes(text: str) -> dict[str, str]:
    if not isinstance(node := parse_tree(text), tree.Record):
        raise InputError(f"{excerpt(text)} is not an ad", "Write [name = value; ...].")
    return _texts(node)


def _texts(node: tree.Record) -> dict[str, str]:
    return {name: unparse(value) for name, value in node.attributes}


def combined(operator: str, left: str, right: str) -> str:
    def operand(text: str) -> str:
        is_compound = isinstance(classad.parse(text).tree, tree.Chain | tree.Choice)
        return f"({text})" if is_compound else text

    return f"{operand(left)} {operator} {operand(right)}"


def shown(text: str, style: printing.Style) -> str:
    return printing.shown(classad.parse(text).tree, style)


def ad_shown(texts: Texts, style: printing.Style) -> str:
    return printing.shown(_record(texts), style)


def unevaluated(text: str) -> object:
    return _unevaluated(classad.parse(text).tree)


def _unevaluated(node: Node) -> object:
    match node:
        case tree.Constant(constant):
            return _plain(constant)
        case tree.Unary("-", tree.Constant(int() | float() as number)) if number is not True:
            return -number
        case tree.Call(name, (tree.Constant(str()),)) if name.lower() in _LITERAL_CALLS:
            return _plain(classad.evaluate(classad.compile_tree(node), {}))
        case tree.Items(items):
            return list(map(_unevaluated, items))
        case tree.Record():
            return "ad", _texts(node)
    return "expression", unparse(node)


def _plain(value: classad.Value) -> object:
    match value:
        case classad.Special():
            return "special", value.name.title()
        case list():
            return list(map(_plain, value))
        case Scope():
            return "ad", attributes(classad.show_value(value))
        case RelativeTime(seconds):
            return float(seconds)
        case AbsoluteTime():
            found = classad.to_python(value)
            return found.astimezone(UTC) if isinstance(found, datetime) else _plain(classad.ERROR)
    return value


def value(text: str, my: Texts, target: Texts | None) -> object:
    expr = classad.parse(text)
    if isinstance(expr.tree, tree.Items):  # HTCondor evaluates no item until it is used
        return _unevaluated(expr.tree)
    facing = None if target is None else LazyAd(target)
    return _plain(classad.evaluate(expr, LazyAd(my), facing, int(time.time())))


def accepts(my: Texts, target: Texts) -> bool:
    return classad.accepts(LazyAd(my), LazyAd(target), int(time.time()))


def _own_name(node: Node) -> str | None:
    """The name in `name` or `MY.name`."""
    match node:
        case tree.Name(name) if name.lower() not in BUILT_IN_NAMES:
            return name
        case tree.Select(tree.Name(scope), name) if scope.lower() == "my":
            return name
    return None


def references(text: str, my: Texts) -> tuple[list[str], list[str]]:
    """The names that the expression needs, also indirectly: those in the ad, and the others."""
    ad, pending = LazyAd(my), [classad.parse(text).tree]
    inside: dict[str, str] = {}
    outside: dict[str, str] = {}
    while pending:
        node = pending.pop()
        name = _own_name(node)
        if name and name.lower() in ad:
            pending += [] if name.lower() in inside else [ad[name.lower()].tree]
            inside.setdefault(name.lower(), name)
        elif name or (isinstance(node, tree.Select) and unparse(node.ad).lower() == "target"):
            outside.setdefault((name or unparse(node)).lower(), name or unparse(node))
        else:
            pending += tree.children(node)
    return sorted(inside.values(), key=str.lower), sorted(outside.values(), key=str.lower)


def flattened(text: str, my: Texts) -> object:
    """The expression, with the value of each part that the ad alone decides."""
    ad = LazyAd(my)

    def flat(node: Node, within: frozenset[str]) -> Node:
        if not references(unparse(node), my)[1]:
            found = classad.evaluate(classad.compile_tree(node), ad, None, int(time.time()))
            return parse_tree(classad.show_value(found))
        if (name := (_own_name(node) or "").lower()) in ad and name not in within:
            inner = flat(ad[name].tree, within | {name})
            return tree.Parentheses(inner) if isinstance(inner, tree.Chain | tree.Choice) else inner
        parts = [flat(child, within) for child in tree.children(node) if type(node) in _FLATTENED]
        return _with_children(node, parts)

    return _unevaluated(flat(classad.parse(text).tree, frozenset()))


_FLATTENED = (tree.Chain, tree.Choice, tree.Call, tree.Unary, tree.Parentheses, tree.Items)


def _with_children(node: Node, parts: list[Node]) -> Node:
    match node:
        case tree.Chain(_, rest):
            pairs = zip((operator for operator, _ in rest), parts[1:], strict=True)
            return tree.Chain(parts[0], tuple(pairs))
        case tree.Choice():
            return tree.Choice(*parts)
        case tree.Call(function):
            return tree.Call(function, tuple(parts))
        case tree.Unary(operator):
            return tree.Unary(operator, parts[0])
        case tree.Parentheses():
            return tree.Parentheses(parts[0])
        case tree.Items():
            return tree.Items(tuple(parts))
    return node


def ads_in(text: str, syntax: str, most: int | None) -> list[tuple[dict[str, str], int]]:
    """The ads in a text, each with the offset of its end."""
    if syntax == "XML":
        raise InputError("Lull does not read ads in XML", "Write them with -long or -json.")
    if syntax.endswith("Auto"):
        is_json, is_new = re.match(r"[\s\[]*\{", text), re.match(r"\s*[\[/]", text)
        syntax = "JSON" if is_json else "New" if is_new else "Old"
    return list(islice({"Old": _old_ads, "New": _new_ads, "JSON": _json_ads}[syntax](text), most))


def _old_ads(text: str) -> Iterator[tuple[dict[str, str], int]]:
    for paragraph in _PARAGRAPH.finditer(text):
        lines = [line for line in paragraph[0].split("\n") if not line.lstrip().startswith("#")]
        parsed = classad.parse_ad("\n".join(["#", *lines]))  # so that none is taken for [...]
        names = (line.partition("=")[0].strip() for line in lines if line.strip())
        if ad := {name: unparse(parsed[name.lower()].tree) for name in names}:
            yield ad, paragraph.end()


def _new_ads(text: str) -> Iterator[tuple[dict[str, str], int]]:
    start = depth = 0
    for token in _BRACKET.finditer(text):
        depth += (token[0] == "[") - (token[0] == "]")
        if token[0] == "]" and depth == 0:
            yield attributes(text[start : token.end()]), token.end()
            start = token.end()
    if depth or _BRACKET.sub("", text[start:]).strip():
        attributes(text[start:])  # which raises with the cause


def _json_ads(text: str) -> Iterator[tuple[dict[str, str], int]]:
    end = 0
    while start := re.compile(r"[^\s\[\],]").search(text, end):
        try:
            found, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"the text is not JSON: {error}") from None
        yield attributes(_from_json(found)), end


def _from_json(found: object) -> str:
    match found:
        case dict():
            return record({name: _from_json(one) for name, one in found.items()})
        case list():
            return "{" + ",".join(map(_from_json, found)) + "}"
        case str() if found.startswith("/Expr(") and found.endswith(")/"):
            return expression(found[6:-2])
        case str() | int() | float():
            return classad.show_value(found)
    return "undefined"
