"""The `queue` statement: how many jobs, and with which variables."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple

from lull_formats import classad
from lull_formats.errors import InputError, excerpt
from lull_formats.macros import Lines, Macros
from lull_formats.text import decode, read_text, split_lines

ITEM_COMMAND_TIME_LIMIT_S = 60

_KEYWORD = re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLES = re.compile(r"(.*?)((?:(?<![\w)])[A-Za-z_][\w.]*+[\s,]*+)*+)", re.DOTALL)
_SLICE = re.compile(r"\[\s*(-?\d{0,18})\s*:\s*(-?\d{0,18})\s*(?::\s*(-?\d{0,18})\s*)?\]\s*")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")


class Queue(NamedTuple):
    steps: int  # jobs for each item
    variables: list[str]
    items: list[tuple[int, str]]  # each with its index before slicing

    def fields(self, item: str) -> list[str]:
        """One for each variable; the last takes the rest of the item."""
        wanted = len(self.variables)
        found = _SEPARATOR.split(item, wanted - 1) if wanted > 1 else [item]
        return (found + [""] * wanted)[:wanted]


def read_queue(written: str, lines: Lines, macros: Macros, folder: Path) -> Queue:
    """`written` follows the word queue. A list in brackets may go on in `lines`."""
    text = macros.expand(written).strip()
    if "\0" in text:
        raise InputError("the queue statement holds a zero byte", "Remove it.")
    keyword = _KEYWORD.search(text)
    if not keyword:
        return Queue(_count(text), [], [(0, "")])
    head = text[: keyword.start()]
    if len(head) > 1000:
        raise InputError("the queue statement names too many variables", "Use fewer.")
    count, names = _VARIABLES.fullmatch(head).groups()  # type: ignore[union-attr]
    source, form, only = text[keyword.end() :].strip(), keyword[1].lower(), ""
    if form == "matching" and (kind := re.match(r"(files|dirs|any)\s+", source, re.IGNORECASE)):
        only, source = kind[1].lower(), source[kind.end() :]
    part = slice(None)
    if bounds := _SLICE.match(source):
        part = slice(*(int(bound) if bound and bound != "-" else None for bound in bounds.groups()))
        source = source[bounds.end() :]
    if part.step == 0 or not source:
        cause = "a slice cannot step by 0" if source else f"nothing follows '{form}'"
        raise InputError(cause, "Write, for example: queue name in (a b c).")

    if source.startswith("("):
        rows = [source[1:-1]] if source.endswith(")") else [source[1:], *lines.block(")")]
    else:
        rows = _rows_from(source, folder) if form == "from" else [source]
    if form == "from":
        items = [item for row in rows if (item := row.strip()) and not item.startswith("#")]
    else:
        items = re.findall(r"[^,\s]+", " ".join(rows))
    if form == "matching":
        items = _matching(items, only, folder)
    variables = re.findall(r"[\w.]+", names) or ["Item"]
    return Queue(_count(count.strip()), variables, list(enumerate(items))[part])


def _count(text: str) -> int:
    try:
        count = classad.evaluate(classad.parse(text or "1", True), {})
    except InputError:
        count = classad.ERROR
    if type(count) is not int or count < 0:
        cause = f"{excerpt(text)} is not a number of jobs"
        raise InputError(cause, "Write 'queue', 'queue 10' or 'queue name in (a b c)'.")
    return count


def _rows_from(source: str, folder: Path) -> list[str]:
    if not source.endswith("|"):
        return split_lines(read_text(folder / source, source))
    import shlex
    import subprocess

    command = source.removesuffix("|").strip()
    try:
        output = subprocess.run(
            shlex.split(command),
            cwd=folder,
            stdout=subprocess.PIPE,
            check=True,
            timeout=ITEM_COMMAND_TIME_LIMIT_S,
        ).stdout
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        cause = f"{excerpt(command)} gave no items: {str(error).rstrip('.')}"
        raise InputError(cause, "Try the command in a shell.") from None
    return split_lines(decode(output, command))


def _matching(patterns: list[str], only: str, folder: Path) -> list[str]:
    found: dict[str, None] = {}
    for pattern in patterns:
        for name in sorted(glob.glob(pattern, root_dir=folder)):
            is_folder = os.path.isdir(folder / name)
            if only != ("files" if is_folder else "dirs"):
                found[name.rstrip("/") + "/" * is_folder] = None
    return list(found)
