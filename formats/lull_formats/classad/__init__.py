"""ClassAds: text is parsed to a tree, and the tree is compiled to closures."""

from lull_formats.classad.ads import (
    LazyAd,
    accepts,
    attributes_read,
    evaluate,
    is_plain_string,
    is_true,
    literal,
    lookup,
    names_in,
    one_of_each_shape,
    parse,
    parse_ad,
    parse_attributes,
    parse_checked,
    rank,
    string_in,
    to_python,
)
from lull_formats.classad.compiler import compile_tree
from lull_formats.classad.printer import quote, show_value, unparse
from lull_formats.classad.values import ERROR, UNDEFINED, Ad, Expr, Special, Value

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Ad",
    "Expr",
    "LazyAd",
    "Special",
    "Value",
    "accepts",
    "attributes_read",
    "compile_tree",
    "evaluate",
    "is_plain_string",
    "is_true",
    "literal",
    "lookup",
    "names_in",
    "one_of_each_shape",
    "parse",
    "parse_ad",
    "parse_attributes",
    "parse_checked",
    "quote",
    "rank",
    "show_value",
    "string_in",
    "to_python",
    "unparse",
]
