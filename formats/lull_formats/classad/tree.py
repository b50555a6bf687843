"""The syntax tree of an expression."""

from collections.abc import Iterator
from enum import Enum
from typing import TypeAlias, assert_never

from msgspec import Struct


class Special(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value

    def __bool__(self) -> bool:
        return False  # `if lull.evaluate(...)` must not take an unanswered question for a yes


Scalar: TypeAlias = bool | int | float | str | Special


class Constant(Struct, frozen=True):
    value: Scalar


class Name(Struct, frozen=True):
    name: str
    from_root: bool = False  # written `.name`


class Select(Struct, frozen=True):
    ad: "Node"
    name: str


class Index(Struct, frozen=True):
    container: "Node"
    key: "Node"


class Unary(Struct, frozen=True):
    operator: str
    operand: "Node"


class Chain(Struct, frozen=True):
    """Operators of one precedence, left to right. Flat, so that long lists cost no depth."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]


class Choice(Struct, frozen=True):
    condition: "Node"
    then: "Node"
    otherwise: "Node"


class Call(Struct, frozen=True):
    function: str
    arguments: tuple["Node", ...]


class Items(Struct, frozen=True):
    items: tuple["Node", ...]


class Record(Struct, frozen=True):
    attributes: tuple[tuple[str, "Node"], ...]


class Parentheses(Struct, frozen=True):
    """Kept so that an expression prints as it was written."""

    inner: "Node"


Node: TypeAlias = (
    Constant | Name | Select | Index | Unary | Chain | Choice | Call | Items | Record | Parentheses
)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Constant() | Name():
            return ()
        case Select(only) | Unary(_, only) | Parentheses(only):
            return (only,)
        case Index(container, key):
            return container, key
        case Chain(first, rest):
            return first, *(operand for _, operand in rest)
        case Choice(condition, then, otherwise):
            return condition, then, otherwise
        case Call(_, nodes) | Items(nodes):
            return nodes
        case Record(attributes):
            return tuple(value for _, value in attributes)
        case _:
            assert_never(node)


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += children(current)


def height(node: Node) -> int:
    levels, level = 0, [node]
    while level:
        levels, level = levels + 1, [child for parent in level for child in children(parent)]
    return levels
