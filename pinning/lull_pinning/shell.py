"""A job script's commands and variables, as far as they can be known without running it."""

import ast
import operator
import re
from collections.abc import Mapping
from typing import NamedTuple

from lull_pinning.errors import PinningError, quoted

_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\) | \$\{[^{}\n]*\} | `[^`]*`"
_TOKEN = re.compile(
    rf"""
      (?P<comment>\#[^\r\n]*)
    | (?P<continued>\\\r*\n|\\[ \t]+|\\\Z)  # a field of one line has a space for each line break
    | (?P<document><<-?[ \t]*(?P<quote>['"]?)(?P<mark>\w{{1,80}})(?P=quote))
    | (?P<redirection>[0-9]*[<>]+&?|&>+)
    | (?P<end>[\r\n;&|]+)
    | (?P<word>(?:{_SUBSTITUTION} | [^\s'"\\;&|<>] | \\\r+\n | \\(?![ \t]+-|[ \t]{{2}})[\s\S]
        | '[^']*' | "(?:[^"\\]|\\[\s\S])*")+)
    | (?P<open>['"])
    """,
    re.VERBOSE,
)
_PIECE = re.compile(
    rf"""(?P<quote>['"]) | \\\r*\n | \\(?P<escaped>[\s\S])
    | (?P<expansion>{_SUBSTITUTION} | \$\w+) | (?P<plain>[\s\S])""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^$]*))?\}")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_LONGEST_VALUE, _LONGEST_SUM = 10_000, 200  # characters

# None stands for a variable that is set, but to a value that is not known.
Variables = Mapping[str, str | None]


class Word(NamedTuple):
    source: str  # with its quotes
    start: int  # in the text

    @property
    def stop(self) -> int:
        return self.start + len(self.source)

    @property
    def text(self) -> str:
        """Without its quotes, and with its variables as they are written."""
        return "".join(self.expanded(None))

    def expanded(self, variables: Variables | None, splits: bool = True) -> list[str]:
        """The words that a shell makes of it. What is not known stays as it is written."""
        words, quote = [""], ""
        for piece in _PIECE.finditer(self.source):
            if piece["quote"] and quote in ("", piece["quote"]):
                quote = "" if quote else piece["quote"]
            elif quote == "'":
                words[-1] += piece[0]
            elif escaped := piece["escaped"]:
                words[-1] += piece[0] if quote and escaped not in '$`"\\' else escaped
            elif (value := _value(piece["expansion"], variables)) is not None:
                first, *rest = re.split(r"\s+", value) if splits and not quote else [value]
                words[-1:] = [words[-1] + first, *rest]
            else:
                words[-1] += piece["expansion"] or piece["plain"] or piece["quote"] or ""
        is_quoted = any(mark in self.source for mark in "'\"")
        return [word for word in words if word] or [""] * is_quoted


class Script(NamedTuple):
    commands: list[list[Word]]  # without redirections
    comments: list[Word]


def read(text: str) -> Script:
    if re.search(r"\\[^\S\r\n]+[\r\n]", text):
        raise PinningError("A space follows a line's \\, so a shell ends the command there.")
    commands: list[list[Word]] = [[]]
    comments, marks, is_a_file, place = [], [], False, 0
    while token := _TOKEN.search(text, place):
        place = token.end()
        if token["open"]:
            raise PinningError(f"The quote in {quoted(text[token.start() :])} is never closed.")
        if token["comment"]:
            comments.append(Word(token[0].rstrip(), token.start()))
        elif token["document"]:
            marks.append(token["mark"])
        elif token["end"]:
            commands.append([])
            while marks and "\n" in token["end"]:
                last_line = re.compile(rf"^\s?\t*{marks.pop(0)}\r*$|\Z", re.MULTILINE)
                place = next(last_line.finditer(text, place)).end()
        elif token["word"] and not is_a_file:
            commands[-1].append(Word(token[0], token.start()))
        is_a_file = bool(token["redirection"])
    return Script([words for words in commands if words], comments)


def _value(expansion: str | None, variables: Variables | None) -> str | None:
    if not expansion or variables is None:
        return None
    if named := _VARIABLE.fullmatch(expansion):
        value = variables.get(named[1] or named[2], named[3])
        return value if value is not None and len(value) <= _LONGEST_VALUE else None
    if not expansion.startswith("$((") or len(expansion) > _LONGEST_SUM:
        return None
    try:
        tree = ast.parse(re.sub(r"[${}]", "", expansion), mode="eval")
        return str(_computed(tree.body, variables))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _computed(node: ast.expr, variables: Variables) -> int:
    """Raises ValueError for anything but sums, products and quotients of known whole numbers."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if re.fullmatch(
            r"0|[1-9][0-9]{0,8}", text := variables.get(name) or ""
        ):
            return int(text)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            operands = _computed(left, variables), _computed(right, variables)
            if (result := int(_OPERATORS[type(sign)](*operands))) >= 0:
                return result
    raise ValueError
