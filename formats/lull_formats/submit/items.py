"""The `queue` statement: how many jobs, and with which variables."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lull_formats import classad
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.macros import Lines, Macros
from lull_formats.macros.expansion import MAX_LENGTH
from lull_formats.submit import values
from lull_formats.submit.item_tables import UNIT_SEPARATOR, ItemTable
from lull_formats.table import MAX_JOBS_PER_SUBMIT
from lull_formats.text import output_of, plain_lines, read_text

_KEYWORD = re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLES = re.compile(r"(.*?)((?>(?:(?<![\w)])[A-Za-z_][\w.]*+[\s,]*+)*))", re.DOTALL)
_SLICE = re.compile(r"\[\s*(-?\d{0,18})\s*:\s*(-?\d{0,18})\s*(?::\s*(-?\d{0,18})\s*)?\]\s*")
_START = re.compile(r"\[\s*(-?\d{1,18})\s*\]\s+")  # [2] is [2:], but [2]*.dat is a pattern
_KIND = re.compile(r"(files|dirs|any)\s+(?=\S)", re.IGNORECASE)
_TABLE = re.compile(r"table(?:\(([^)]*)\)\s*|\s+)(?=\S)", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_WORD = re.compile(r"[^,\s]+")
_ROW = re.compile(r"^[^\S\n]*+[^#\s].*", re.MULTILINE)
MAX_ROWS = 10 * MAX_JOBS_PER_SUBMIT  # of a list, of which a slice may take a part


class Queue(NamedTuple):
    steps: int  # jobs for each item
    variables: list[str]
    items: Sequence[tuple[int, str | list[object]]]  # each with its index before slicing
    is_data: bool = False  # the values are a program's, and no macro in them is expanded
    first: int | None = None  # in a rerun: the $(Process) that the first job had, and
    chosen: list[int] | None = None  # the jobs to queue, counted from that one

    @property
    def jobs(self) -> int:
        return self.steps * len(self.items) if self.chosen is None else len(self.chosen)

    def fields(self, item: str | list[object]) -> list[object]:
        """Splits an item into a field for each variable. The last takes the rest."""
        if isinstance(item, list):
            return item
        wanted = len(self.variables)
        if UNIT_SEPARATOR in item:
            found = [field.strip() for field in item.split(UNIT_SEPARATOR, wanted - 1)]
        else:
            found = _SEPARATOR.split(item, wanted - 1) if wanted > 1 else [item]
        return [*found, *[""] * (wanted - len(found))] if wanted else []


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
    source, form = text[keyword.end() :].strip(), keyword[1].lower()
    part, source = _slice(source)
    qualifier = {"matching": _KIND, "from": _TABLE}[form].match(source) if form != "in" else None
    if qualifier:
        later_part, source = _slice(source[qualifier.end() :])
        part = part if later_part == slice(None) else later_part
    if part.step == 0 or not source:
        cause = "a slice cannot step by 0" if source else f"nothing follows '{form}'"
        raise InputError(cause, "Write, for example: queue name in (a b c).")

    variables, place = re.findall(r"[\w.]+", names), lines.origin
    if source.startswith("("):
        rows = [source[1:-1]] if source.endswith(")") else [source[1:], *lines.block(")")]
        listed = "\n".join(rows).replace("\\\n", "")  # continued lines
        place = place._replace(line=place.line - 1)
    elif form == "from":
        listed, place = _text_from(source, folder), Origin(source)
    else:
        listed = source
    if listed.count("\n") > MAX_ROWS:
        raise InputError(f"the list has more than {MAX_ROWS:,} rows", "Split it.")

    items: Callable[[], Iterator[str]]
    if form == "from" and qualifier:
        table = ItemTable(listed, place, qualifier[1] or "", variables)
        items, variables = table.__iter__, table.variables
    elif form == "matching":
        items = _matching(listed, qualifier[1].lower() if qualifier else "", folder).__iter__
    else:
        items = partial(_found, _ROW if form == "from" else _WORD, listed)
    return Queue(_count(count.strip()), variables or ["Item"], _sliced(items, part))


def _found(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    return (found[0].strip() for found in pattern.finditer(text))


def _sliced(items: Callable[[], Iterator[str]], part: slice) -> list[tuple[int, str]]:
    """The items in the slice. It holds at most one submission's worth, however long the list is."""
    counts_from_the_end = any((bound or 0) < 0 for bound in (part.start, part.stop, part.step))
    wanted = range(sum(1 for _ in items()) if counts_from_the_end else sys.maxsize)[part]
    rising = wanted if wanted.step > 0 else wanted[::-1]
    if not rising:
        return []
    chosen = islice(enumerate(items()), rising[0], rising[-1] + 1, rising.step)
    kept = list(islice(chosen, MAX_JOBS_PER_SUBMIT + 1))
    if any(len(item) > MAX_LENGTH for _, item in kept):
        cause = f"an item is longer than {MAX_LENGTH:,} characters"
        raise InputError(cause, "Put the data in a file, and name that.")
    return kept if wanted.step > 0 else kept[::-1]


def _slice(source: str) -> tuple[slice, str]:
    """The slice that the text starts with, if any, and the rest."""
    if start := _START.match(source):
        return slice(int(start[1]), None), source[start.end() :]
    if not (bounds := _SLICE.match(source)):
        return slice(None), source
    part = slice(*(int(bound) if bound and bound != "-" else None for bound in bounds.groups()))
    return part, source[bounds.end() :]


def _count(text: str) -> int:
    try:
        count = classad.evaluate(classad.parse(values.unpadded(text) or "1", True), {})
    except InputError:
        count = classad.ERROR
    if isinstance(count, float) and count.is_integer():
        count = int(count)
    if type(count) is not int or count < 0:
        cause = f"{excerpt(text)} is not a number of jobs"
        raise InputError(cause, "Write 'queue', 'queue 10' or 'queue name in (a b c)'.")
    return count


def _text_from(source: str, folder: Path) -> str:
    if source.endswith("|"):
        return plain_lines(output_of(source.removesuffix("|").strip(), folder))
    return plain_lines(read_text(folder / source, source))


def _matching(patterns: str, only: str, folder: Path) -> list[str]:
    found: dict[str, None] = {}
    for pattern in dict.fromkeys(_found(_WORD, patterns)):
        for name in sorted(glob.glob(pattern, root_dir=folder)):
            is_folder = os.path.isdir(folder / name)
            if only != ("files" if is_folder else "dirs"):
                found[name.rstrip("/") + "/" * is_folder] = None
    return list(found)
