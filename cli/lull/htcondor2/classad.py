"""HTCondor's `classad2`. An ad keeps its attributes as text, which the engine reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from typing import IO, Any, ClassVar, TypeVar

from .errors import ClassAdException, HTCondorException
from .library import text
from .link import call

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "Parser",
    "ParserType",
    "Value",
    "lastError",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]

_Ad = TypeVar("_Ad", bound="ClassAd")
_Tree = TypeVar("_Tree", bound="ExprTree")
# Most attributes are one of these, and need no parser.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLAIN_STRING = re.compile(r'"[^"\\\0-\x1f\x7f]*"')

_last_error = ""


class Value(IntEnum):
    Error = 1
    Undefined = 2


class ParserType(IntEnum):
    Auto = -1
    Old = 0
    XML = 1
    JSON = 2
    New = 3
    FileAuto = 4


Parser = ParserType


def ask(function: str, *arguments: object, error: type[Exception] = ClassAdException) -> Any:
    global _last_error
    try:
        return call(f"classads.{function}", *arguments)
    except HTCondorException as failure:
        _last_error = str(failure)
        raise error(_last_error) from None


_ask_once: Any = lru_cache(maxsize=8192)(ask)  # for answers that depend on nothing but the text


def as_text(value: Any) -> str:
    """A Python value as a ClassAd expression."""
    if isinstance(value, ExprTree):
        return value._text
    if value is None or isinstance(value, Value):
        return "error" if value is Value.Error else "undefined"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise OverflowError(f"{value} does not fit a ClassAd's integer of 64 bits")
        return str(int(value))
    if isinstance(value, (str, bytes)):
        return quote(value.decode() if isinstance(value, bytes) else value)
    if isinstance(value, float):
        return str(ask("literal", float(value)))
    if isinstance(value, datetime):
        return str(ask("moment", int(value.timestamp())))
    if isinstance(value, Mapping):
        return str(ask("record", (value if isinstance(value, ClassAd) else ClassAd(value)).texts()))
    if isinstance(value, Iterable):
        return "{ " + ",".join(map(as_text, value)) + " }"
    raise TypeError(f"a {type(value).__name__} cannot be a ClassAd's value")


def as_written(value: object) -> str:
    """A constraint or a new value for a job, which is read with the escapes of a submit file."""
    if isinstance(value, (ExprTree, ClassAd)):
        return str(_ask_once("shown", as_text(value), "written"))
    return str(value)


class ExprTree:
    _error: ClassVar[type[Exception]] = ClassAdException

    def __init__(self, expr: object = None) -> None:
        written = as_text(expr) if expr is None or isinstance(expr, ExprTree) else str(expr)
        self._text: str = _ask_once("expression", written, error=self._error)

    @classmethod
    def _of(cls: type[_Tree], expression: str) -> _Tree:
        tree = cls.__new__(cls)
        tree._text = expression
        return tree

    def __str__(self) -> str:
        return str(_ask_once("shown", self._text, "pretty"))

    def __repr__(self) -> str:
        return str(_ask_once("shown", self._text, "line"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and repr(self) == repr(other)

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        return ClassAd()._python(self._value(scope, target))

    def simplify(self: _Tree, scope: ClassAd | None = None, target: ClassAd | None = None) -> _Tree:
        return self._of(as_text(self.eval(scope, target)))

    def _value(self, scope: ClassAd | None, target: ClassAd | None) -> object:
        if not all(ad is None or isinstance(ad, ClassAd) for ad in (scope, target)):
            raise TypeError("scope and target must be ClassAds")
        facing = None if target is None else target.texts()
        return ask("value", self._text, scope.texts() if scope else {}, facing)


class ClassAd(MutableMapping[str, Any]):
    _error: ClassVar[type[Exception]] = ClassAdException

    def __init__(self, input: str | Mapping[str, object] | None = None) -> None:
        self._attributes: dict[str, tuple[str, str]] = {}  # name and text, by lower-case name
        if isinstance(input, str):
            self._set_texts(ask("attributes", text(input, "input"), error=self._error))
        elif isinstance(input, ClassAd):
            self._set_texts(input.texts())
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise TypeError("input must be None, str, or dict")

    @classmethod
    def from_texts(cls: type[_Ad], texts: Mapping[str, str]) -> _Ad:
        ad = cls()
        ad._set_texts(texts)
        return ad

    def texts(self) -> dict[str, str]:
        return dict(self._attributes.values())

    def _set_texts(self, texts: Mapping[str, str]) -> None:
        self._attributes.update((name.lower(), (name, one)) for name, one in texts.items())

    def _tree(self, expression: str) -> ExprTree:
        return ExprTree._of(expression)

    def _python(self, value: Any) -> Any:
        """One of the engine's values, in which a tuple stands for what Python has no type for."""
        if isinstance(value, list):
            return list(map(self._python, value))
        if not isinstance(value, tuple):
            return value
        kind, content = value
        if kind == "special":
            return Value[content]
        return self.from_texts(content) if kind == "ad" else self._tree(content)

    def _text_of(self, name: str) -> str:
        if (found := self._attributes.get(text(name, "a ClassAd's key").lower())) is None:
            raise KeyError(name)
        return found[1]

    def __getitem__(self, name: str) -> Any:
        written = self._text_of(name)
        if _INTEGER.fullmatch(written):
            return int(written)
        if _PLAIN_STRING.fullmatch(written):
            return written[1:-1]
        return self._python(_ask_once("unevaluated", written))

    def __setitem__(self, name: str, value: object) -> None:
        name = text(name, "a ClassAd's key")
        spelling = self._attributes.get(name.lower(), (name,))[0]
        self._set_texts({spelling: as_text(value)})

    def __delitem__(self, name: str) -> None:
        self._text_of(name)
        del self._attributes[name.lower()]

    def __contains__(self, name: object) -> bool:
        return text(name, "a ClassAd's key").lower() in self._attributes

    def __iter__(self) -> Iterator[str]:
        in_order = sorted(self._attributes, key=lambda key: (len(key), key))  # as HTCondor has them
        return iter([self._attributes[key][0] for key in in_order])

    def __len__(self) -> int:
        return len(self._attributes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClassAd):
            return NotImplemented
        keys = self._attributes.keys()
        return keys == other._attributes.keys() and all(
            self._text_of(key) == other._text_of(key)
            or repr(self.lookup(key)) == repr(other.lookup(key))
            for key in keys
        )

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_texts, (self.texts(),)

    def __str__(self) -> str:
        return str(ask("ad_shown", self.texts(), "pretty"))

    def __repr__(self) -> str:
        return str(ask("ad_shown", self.texts(), "line"))

    def printOld(self) -> str:
        return str(ask("ad_shown", self.texts(), "old"))

    def printJson(self) -> str:
        return str(ask("ad_shown", self.texts(), "json"))

    formatOld, formatJson = printOld, printJson

    def lookup(self, attr: str) -> ExprTree:
        return self._tree(self._text_of(attr))

    def eval(self, attr: str) -> Any:
        return self.lookup(attr).eval(self)

    def matches(self, ad: ClassAd) -> bool:
        """Whether the other ad's Requirements accept this one."""
        if not isinstance(ad, ClassAd):
            raise TypeError("ad must be a ClassAd")
        return bool(ask("accepts", ad.texts(), self.texts()))

    def symmetricMatch(self, ad: ClassAd) -> bool:
        return self.matches(ad) and ad.matches(self)

    def flatten(self, expr: ExprTree) -> Any:
        return self._python(self._about("flattened", expr))

    def internalRefs(self, expr: ExprTree) -> list[str]:
        return list(self._about("references", expr)[0]) or [""]

    def externalRefs(self, expr: ExprTree) -> list[str]:
        return list(self._about("references", expr)[1]) or [""]

    def _about(self, function: str, expr: ExprTree) -> Any:
        if not isinstance(expr, ExprTree):
            raise TypeError("expr must be an ExprTree")
        return ask(function, expr._text, self.texts())


def quote(input: str) -> str:
    quoted = f'"{text(input, "input")}"'
    return quoted if _PLAIN_STRING.fullmatch(quoted) else str(ask("literal", quoted[1:-1]))


def unquote(input: str) -> str:
    value = ask("unevaluated", text(input, "input"), error=ValueError)
    if not isinstance(value, str):
        raise ValueError(f"{input!r} is not a ClassAd string")
    return value


def parseAds(input: str | IO[Any], parser: ParserType = Parser.Auto) -> Iterator[ClassAd]:
    whole = input if isinstance(input, str) else input.read()
    return (ClassAd.from_texts(texts) for texts, _ in _ads_in(whole, parser, None))


def parseOne(input: str | IO[Any], parser: ParserType = Parser.Auto) -> ClassAd:
    merged = ClassAd()
    for ad in parseAds(input, parser):
        merged._set_texts(ad.texts())
    return merged


def parseNext(input: str | IO[Any], parser: ParserType = Parser.Auto) -> ClassAd | None:
    """The first ad. A file is left at its end, for the next call."""
    if isinstance(input, str):
        found = _ads_in(input, parser, 1)
    else:
        start, rest = input.tell(), input.read()
        if found := _ads_in(rest, parser, 1):
            used = found[0][1]
            input.seek(start)
            input.read(len(rest.decode()[:used].encode()) if isinstance(rest, bytes) else used)
    return ClassAd.from_texts(found[0][0]) if found else None


def _ads_in(whole: str | bytes, parser: ParserType, most: int | None) -> Any:
    whole = whole.decode() if isinstance(whole, bytes) else text(whole, "input")
    return ask("ads_in", whole, ParserType(parser).name, most, error=ValueError)


def lastError() -> str:
    return _last_error


def version() -> str:
    return str(call("pool.version")[0].split()[1])
