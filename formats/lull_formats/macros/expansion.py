"""Definitions, and the expansion of `$(NAME)` and `$FUNCTION(...)` in them."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec import Struct

from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.macros.functions import call, is_function, macro_named

MAX_NESTING = 64
MAX_LENGTH = 2**20
MAX_REFERENCES = 100_000  # for one value
MAX_DEFINITIONS = 100_000
MAX_DEFINED_CHARACTERS = 256 * 2**20  # `A = $(A) more` counts in full each time

_OPENER = re.compile(r"\$\$\(|\$([A-Za-z_]*)\(")
_NAME = re.compile(r"[\w.+]+")


class Definition(Struct, frozen=True):
    name: str
    text: str
    origin: Origin


class Reference(Struct, frozen=True):
    function: str  # empty for a plain $(NAME)
    body: str
    name: str  # the body up to its colon, and
    default: str  # what follows that
    is_plain: bool  # the name is a macro's as it stands


@lru_cache(maxsize=4096)
def _pieces(text: str) -> tuple[str | Reference, ...]:
    def scan() -> Iterator[str | Reference]:
        done = position = 0
        while opener := _OPENER.search(text, position):
            position = opener.end()
            function = opener[1]  # None for $$(...), which is left for the matched machine
            if function is None or (function and not is_function(function)):
                continue
            end = _closing(text, position)
            if end is None:
                break
            yield text[done : opener.start()]
            name, default = _split_default(body := text[position:end])
            yield Reference(function, body, name, default, _is_name(name))
            done = position = end + 1
        yield text[done:]

    return tuple(piece for piece in scan() if piece)


def _is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and text.upper() != "DOLLAR"


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for bracket in re.compile("[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return bracket.start()
    return None


class Macros:
    """Names ignore case, and a definition is expanded when it is used, not when it is made."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.definitions: dict[str, Definition] = {}
        self.read: set[str] = set()  # every name that was asked for, defined or not
        # The undefined macros that were referenced, each with the definition that referenced it.
        self.undefined: dict[str, Definition | None] = {}
        self.undefined_in: dict[str, dict[str, None]] = {}  # the same, by the outermost macro
        self._in_progress: list[str] = []
        self._references = self._characters = 0

    def define(self, name: str, text: str, origin: Origin) -> None:
        """Only a reference to the name itself is replaced at once, so that `A = $(A) b` appends."""
        key = name.lower()
        if len(text) > MAX_LENGTH:
            cause = f"{excerpt(name)} is longer than {MAX_LENGTH:,} characters"
            raise InputError(cause, "Put the data in a file, and name that.", origin)
        if "$(" in text:
            earlier = self.definitions.get(key)
            text = _substitute(key, earlier.text if earlier else "", text, depth=0)
        self.definitions[key] = Definition(name, text, origin)
        self._characters += len(text)
        if len(self.definitions) > MAX_DEFINITIONS or self._characters > MAX_DEFINED_CHARACTERS:
            most = f"{MAX_DEFINITIONS:,} macros, of {MAX_DEFINED_CHARACTERS // 2**20} MB in all"
            raise InputError(f"there may be at most {most}", "Put the data in a file.", origin)

    def definition(self, name: str) -> Definition | None:
        key = name.lower()
        self.read.add(key)
        return self.definitions.get(key)

    def value(self, name: str) -> str:
        """The expanded text. Empty and undefined are the same."""
        definition = self.definition(name)
        if definition is None:
            return ""
        if "$" not in definition.text:
            return definition.text
        key = name.lower()
        if key in self._in_progress:
            circle = " -> ".join([*self._in_progress[self._in_progress.index(key) :], key])
            cause = f"the macros refer to each other in a circle ({circle})"
            raise InputError(cause, "Give one of them a plain value.", definition.origin)
        try:
            return self.expand(definition.text, within=key)
        except InputError as error:
            raise error.at(definition.origin, definition.name) from None

    def expand(self, text: str, within: str = "") -> str:
        if "$" not in text:
            return text
        if len(text) > MAX_LENGTH:
            raise _too_long()
        if not self._in_progress:
            self._references = 0
        if len(self._in_progress) >= MAX_NESTING:
            raise _too_deep()
        self._in_progress.append(within)
        try:
            parts, length = [], 0
            for piece in _pieces(text):
                part = piece if isinstance(piece, str) else self._resolve(piece)
                parts.append(part)
                length += len(part)
                if length > MAX_LENGTH or self._references > MAX_REFERENCES:
                    raise _too_long()
            return "".join(parts)
        finally:
            self._in_progress.pop()

    def _resolve(self, reference: Reference) -> str:
        self._references += 1
        if reference.function:
            body = self.expand(reference.body)
            if name := macro_named(reference.function, body):
                self._note_if_undefined(name)
            return call(reference.function, body, self.value, self.environ)
        name = reference.name
        if not (reference.is_plain or _is_name(name := self.expand(name))):
            # Such as a shell's $(date +%F).
            return "$" if name.upper() == "DOLLAR" else f"$({self.expand(reference.body)})"
        value = self.value(name)
        if not (value or ":" in reference.body):
            self._note_if_undefined(name)
        return value or self.expand(reference.default)

    def _note_if_undefined(self, name: str) -> None:
        if not self.definition(name):
            within = next(filter(None, reversed(self._in_progress)), "")
            self.undefined.setdefault(name, self.definitions.get(within))
            self.undefined_in.setdefault(self._in_progress[0], {})[name] = None


def _split_default(body: str) -> tuple[str, str]:
    depth = 0
    for index, char in enumerate(body):
        depth += (char == "(") - (char == ")")
        if char == ":" and depth == 0:
            return body[:index], body[index + 1 :]
    return body, ""


def _substitute(key: str, earlier: str, text: str, depth: int) -> str:
    if depth > MAX_NESTING:
        raise _too_deep()
    parts, length = [], 0
    for piece in _pieces(text):
        if isinstance(piece, str):
            parts.append(piece)
        elif not piece.function and piece.name.lower() == key:
            parts.append(earlier or piece.default)
        else:
            parts.append(f"${piece.function}({_substitute(key, earlier, piece.body, depth + 1)})")
        length += len(parts[-1])
        if length > MAX_LENGTH:
            raise _too_long()
    return "".join(parts)


def _too_deep() -> InputError:
    return InputError(f"macros are nested over {MAX_NESTING} deep", "Use fewer steps.")


def _too_long() -> InputError:
    return InputError(
        f"the value grows past {MAX_LENGTH:,} characters or {MAX_REFERENCES:,} references",
        f"Look for a macro that repeats another, as in {excerpt('B = $(A)$(A)')}.",
    )
