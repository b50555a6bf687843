"""HTCondor's older `classad`. An expression knows its ad, and Python's operators build others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

from .. import classad
from ..classad import Parser, Value, as_text, lastError, quote, unquote, version
from ..errors import ClassAdException
from ..unsupported import method

__all__ = [
    "Attribute",
    "ClassAd",
    "ClassAdEnumError",
    "ClassAdEvaluationError",
    "ClassAdException",
    "ClassAdInternalError",
    "ClassAdOSError",
    "ClassAdParseError",
    "ClassAdTypeError",
    "ClassAdValueError",
    "ExprTree",
    "Function",
    "Literal",
    "Parser",
    "Value",
    "lastError",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "register",
    "registerLibrary",
    "unquote",
    "version",
]


class ClassAdEnumError(ClassAdException, TypeError): ...


class ClassAdEvaluationError(ClassAdException, TypeError, RuntimeError): ...


class ClassAdInternalError(ClassAdException, ValueError, RuntimeError): ...


class ClassAdOSError(ClassAdException, OSError, RuntimeError): ...


class ClassAdParseError(ClassAdException, ValueError, SyntaxError, RuntimeError): ...


class ClassAdTypeError(ClassAdException, TypeError, ValueError): ...


class ClassAdValueError(ClassAdException, ValueError, RuntimeError, TypeError): ...


def _binary(operator: str, is_reflected: bool = False) -> Any:
    def build(self: ExprTree, other: object) -> ExprTree:
        operands = (as_text(other), self._text) if is_reflected else (self._text, as_text(other))
        return self._of(classad.ask("combined", operator, *operands))

    return build


class ExprTree(classad.ExprTree):
    _error = ClassAdParseError
    _scope: classad.ClassAd | None = None

    def eval(self, scope: Any = None, target: Any = None) -> Any:
        scope = self._scope if scope is None else scope
        return (scope if isinstance(scope, ClassAd) else ClassAd())._python(
            self._value(scope, target)
        )

    def sameAs(self, other: object) -> bool:
        return classad.ExprTree.__eq__(self, other)

    def __bool__(self) -> bool:
        if (value := self.eval()) is Value.Error:
            raise ClassAdEvaluationError(f"{self!r} evaluates to an error")
        return value is not Value.Undefined and bool(value)

    def _number(self) -> Any:
        if isinstance(value := self.eval(), Value) or not isinstance(value, (int, float, str)):
            raise ClassAdValueError(f"{self!r} does not evaluate to a number")
        return value

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __getitem__(self, key: object) -> Any:
        if isinstance(value := self.eval(), (list, str, ClassAd)):
            return value[key]  # type: ignore[index, call-overload]
        return self._of(f"({self._text})[{as_text(key)}]")

    and_, or_, is_, isnt_ = map(_binary, ("&&", "||", "=?=", "=!="))
    __eq__, __ne__ = _binary("=="), _binary("!=")
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("<", "<=", ">", ">="))
    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_binary, "+-*/%")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_binary, ("&", "|", "^", "<<", ">>"))
    __radd__, __rsub__, __rmul__, __rtruediv__, __rmod__ = (_binary(op, True) for op in "+-*/%")
    __rand__, __ror__, __rxor__ = (_binary(op, True) for op in "&|^")
    __rlshift__, __rrshift__ = _binary("<<", True), _binary(">>", True)
    __hash__ = object.__hash__


class ClassAd(classad.ClassAd):
    _error = ClassAdParseError

    def _tree(self, expression: str) -> ExprTree:
        tree = ExprTree._of(expression)
        tree._scope = self
        return tree

    def internalRefs(self, expr: classad.ExprTree) -> list[str]:
        return list(filter(None, super().internalRefs(expr)))

    def externalRefs(self, expr: classad.ExprTree) -> list[str]:
        return list(filter(None, super().externalRefs(expr)))


def Attribute(name: str) -> ExprTree:
    return ExprTree(f"'{quote(name)[1:-1]}'")


def Literal(obj: object) -> ExprTree:
    return ExprTree._of(as_text(obj)).simplify()


def Function(name: str, *arguments: object) -> ExprTree:
    return ExprTree(f"{name}({','.join(map(as_text, arguments))})")


def parseAds(input: str | IO[Any], parser: Parser = Parser.Auto) -> Iterator[ClassAd]:
    return map(ClassAd, classad.parseAds(input, parser))


def parseOne(input: str | IO[Any], parser: Parser = Parser.Auto) -> ClassAd:
    return ClassAd(classad.parseOne(input, parser))


def parseNext(input: str | IO[Any], parser: Parser = Parser.Auto) -> ClassAd:
    if (ad := classad.parseNext(input, parser)) is None:
        raise StopIteration
    return ClassAd(ad)


register = registerLibrary = method("functions of your own", "Compute the value in Python.")
