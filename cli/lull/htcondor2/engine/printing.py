"""Prints ads and expressions as HTCondor's bindings do."""

import json
from typing import Literal

from lull_formats import classad
from lull_formats.classad import tree, unparse
from lull_formats.classad.tree import Node

Style = Literal["line", "pretty", "old", "json", "written"]


def shown(node: Node, style: Style) -> str:
    node = _sorted(node)
    if style == "old" and isinstance(node, tree.Record):
        return "".join(f"{name} = {unparse(value, 'old')}\n" for name, value in node.attributes)
    if style == "written":
        return unparse(node, "old")
    if style == "json":
        text = json.dumps(_as_json(node), indent=2, ensure_ascii=False)
        return text.replace('"\\u0000', '"\\/').replace('\\u0000"', '\\/"')
    return _pretty(node, 0) if style == "pretty" else unparse(node, "library")


def _sorted(node: Node) -> Node:
    if not isinstance(node, tree.Record):
        return node
    in_order = sorted(node.attributes, key=lambda one: (len(one[0]), one[0].lower()))
    return tree.Record(tuple((name, _sorted(value)) for name, value in in_order))


def _pretty(node: Node, indent: int) -> str:
    match node:
        case tree.Record(attributes):
            step, brackets, separator = 4, "[]", "; "
            parts = [
                f"{unparse(tree.Name(name))} = {_pretty(value, indent + 2 * step)}"
                for name, value in attributes
            ]
        case tree.Items(items):
            step, brackets, separator = 3, "{}", ","
            parts = [_pretty(item, indent + 2 * step) for item in items]
        case _:
            return unparse(node, "library")
    margin = "\n" + " " * (indent + step)
    inside = separator.join(f"{margin}{' ' * step}{part}" for part in parts)
    return f"{margin}{brackets[0]}{inside}{margin}{brackets[1]}"


def _as_json(node: Node) -> object:
    """A zero byte, which no ClassAd string has, marks each slash that must be escaped."""
    match node:
        case tree.Constant(value) if value is not classad.ERROR:
            return None if value is classad.UNDEFINED else value
        case tree.Unary("-", tree.Constant(int() | float() as number)):
            return -number
        case tree.Items(items):
            return list(map(_as_json, items))
        case tree.Record(attributes):
            return {name: _as_json(value) for name, value in attributes}
    return f"\0Expr({unparse(node, 'library')})\0"
