"""One row of named texts for each job of a cluster, stored without repeating what they share."""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from lull_formats.errors import InputError

MAX_JOBS_PER_SUBMIT = 1_000_000
MAX_ATTRIBUTES = 2000
MAX_COLUMN_CHARACTERS = 32 * 2**20  # no request could hold more
_SHORTEST_PATTERN = 4  # rows; below that a column is as short

_Part = TypeVar("_Part")
Column = list[str | None]  # None where a job does not have the name
Span = tuple[int, int, str]  # the first job, the one after the last, and their text


class Table(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, dict=True):
    count: Annotated[int, Meta(ge=0, le=MAX_JOBS_PER_SUBMIT)] = 1
    common: dict[str, str] = {}
    columns: dict[str, Column] = {}
    # Texts that differ only in the job's number, as the pieces around it. With these,
    # `queue 100000` with `output = out.$(Process)` takes no more room than one job.
    patterns: dict[str, list[str]] = {}
    edits: dict[str, list[Span]] = {}  # made later, and so over all the rest; sorted and apart

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            if len(column) != self.count:
                raise ValueError(f"column {name} has {len(column)} rows, not {self.count}")

    def row(self, proc: int) -> dict[str, str]:
        row = dict(self.common)
        for name, column in self.columns.items():
            if (text := column[proc]) is not None:
                row[name] = text
        for name, pieces in self.patterns.items():
            row[name] = str(proc).join(pieces)
        for name, spans in self.edits.items():
            if (text := _text_at(spans, proc)) is not None:
                row[name] = text
        return row

    def cell(self, name: str, proc: int) -> str | None:
        if name in self.edits and (edit := _text_at(self.edits[name], proc)) is not None:
            return edit
        if name in self.patterns:
            return str(proc).join(self.patterns[name])
        text = self.columns[name][proc] if name in self.columns else None
        return self.common.get(name) if text is None else text

    def has(self, name: str) -> bool:
        is_varying = name in self.columns or name in self.patterns or name in self.edits
        return is_varying or name in self.common

    def varying(self) -> list[str]:
        return [*self.columns, *self.patterns, *self.edits]

    def samples(self, only: Container[str] | None = None) -> Iterator[tuple[str, str]]:
        """Each distinct text with its name. A pattern gives its first ten rows and its last.

        Whether a text parses can depend on a number's first digit (after a backslash) and on its
        size, but on nothing else.
        """
        shown = [*range(min(self.count - 1, 10)), self.count - 1]

        def named(part: dict[str, _Part]) -> Iterator[tuple[str, _Part]]:
            return (item for item in part.items() if only is None or item[0] in only)

        yield from named(self.common)
        for name, column in named(self.columns):
            yield from ((name, text) for text in dict.fromkeys(column) if text is not None)
        for name, pieces in named(self.patterns):
            yield from ((name, str(proc).join(pieces)) for proc in shown)
        for name, spans in named(self.edits):
            yield from ((name, text) for text in dict.fromkeys(span[2] for span in spans))

    def changes_at(self, names: Iterable[str], proc: int) -> int:
        """The first row after that one in which any of these names may have another text."""
        stop = self.count
        for name in names:
            spans = self.edits.get(name, [])
            index = bisect_right(spans, proc, key=lambda span: span[0])
            if index and proc < spans[index - 1][1]:
                stop = min(stop, spans[index - 1][1])
            elif name in self.columns or name in self.patterns:
                return proc + 1
            elif index < len(spans):
                stop = min(stop, spans[index][0])
        return stop

    @cached_property
    def _width_of_columns(self) -> int:
        return sum(max(map(len, filter(None, c)), default=0) for c in self.columns.values())

    def widest_row(self) -> int:
        """An upper bound on the characters in any row."""
        digits = len(str(self.count))
        return (
            sum(map(len, [*self.common, *self.varying(), *self.common.values()]))
            + self._width_of_columns
            + sum(len(piece) + digits for pieces in self.patterns.values() for piece in pieces)
            + sum(max((len(span[2]) for span in spans), default=0) for spans in self.edits.values())
        )

    def edited(self, procs: Sequence[tuple[int, int]], texts: Mapping[str, str]) -> "Table":
        """The table with an edit made. `procs` are sorted, half-open ranges."""
        edits = dict(self.edits)
        for name, text in texts.items():
            # Only the spans in between are looked at, since each job of many may edit itself.
            spans = list(edits.get(name, ()))
            first = bisect_right(spans, procs[0][0], key=lambda span: span[1]) if procs else 0
            after = bisect_left(spans, procs[-1][1], key=lambda span: span[0]) if procs else 0
            kept = [piece for span in spans[first:after] for piece in _outside(span, procs)]
            spans[first:after] = sorted([*kept, *((start, stop, text) for start, stop in procs)])
            edits[name] = spans
        table = replace(self, edits=edits)
        table.__dict__.update(self.__dict__)  # what is known of the columns, which are the same
        return table

    def respelt(self, names: Iterable[str]) -> "Table":
        """The table with these names in this letter case, so that they can be looked up."""
        spellings = {name.lower(): name for name in names}

        def renamed(part: dict[str, _Part]) -> dict[str, _Part]:
            return {spellings.get(name.lower(), name): value for name, value in part.items()}

        parts = (renamed(self.common), renamed(self.columns), renamed(self.patterns))
        return Table(self.count, *parts, renamed(self.edits))


def _text_at(spans: list[Span], proc: int) -> str | None:
    index = bisect_right(spans, proc, key=lambda span: span[0]) - 1
    return spans[index][2] if index >= 0 and proc < spans[index][1] else None


def _outside(span: Span, procs: Sequence[tuple[int, int]]) -> Iterator[Span]:
    start, stop, text = span
    for index in range(bisect_right(procs, start, key=lambda cut: cut[1]), len(procs)):
        first, after = procs[index]
        if first >= stop:
            break
        if first > start:
            yield start, first, text
        start = after
    if start < stop:
        yield start, stop, text


class _Cells:
    """One name's texts. They are stored as a list only if no constant or pattern gives them all."""

    def __init__(self, absent: int) -> None:
        self.count = absent
        self.pieces: list[str] | None = None  # around the job's number; None for no text at all
        self.listed: Column | None = None
        self.size = 0  # of the list, as it is sent
        self._next_attempt = _SHORTEST_PATTERN

    def append(self, text: str | None, times: int, room: int) -> int:
        """Adds a text, and returns by how much the size has grown, which may be at most `room`."""
        if self.count == 0:
            self.pieces = None if text is None else [text]
        elif self.listed is not None or not self._continues(text, times):
            before = self.size
            self._list(text, times, before + room)
            return self.size - before
        self.count += times
        return 0

    def _continues(self, text: str | None, times: int) -> bool:
        if self.pieces is None:
            return text is None
        return (times == 1 or len(self.pieces) == 1) and text == str(self.count).join(self.pieces)

    def _list(self, text: str | None, times: int, most: int) -> None:
        if self.listed is None:
            self.size = self.count * _sent_size("".join(self.pieces or ()))
        self.size += times * _sent_size(text)
        if self.size > most:
            cause = f"what differs between the jobs takes over {MAX_COLUMN_CHARACTERS // 2**20} MB"
            raise InputError(cause, "Submit them in several parts.")
        if self.listed is None:
            pieces, procs = self.pieces, range(self.count)
            self.listed = [str(proc).join(pieces) if pieces else None for proc in procs]
        self.listed += [text] * times
        self.count += times
        if self.count >= self._next_attempt:
            self._next_attempt = 2 * self.count
            self.find_pattern()

    def find_pattern(self) -> None:
        if self.listed and (last := self.listed[-1]) and self.count >= _SHORTEST_PATTERN:
            pieces = last.split(str(self.count - 1))
            if all(text == str(proc).join(pieces) for proc, text in enumerate(self.listed)):
                self.pieces, self.listed, self.size = pieces, None, 0


def _sent_size(text: str | None) -> int:
    return len(text or "") + len('"",')


class TableBuilder:
    """Builds a table in little more memory than the table takes."""

    def __init__(self) -> None:
        self.count = 0
        self._cells: dict[str, _Cells] = {}
        self._room = MAX_COLUMN_CHARACTERS

    def add(self, count: int, shared: Mapping[str, str], own: Iterable[Mapping[str, str]]) -> None:
        """Append `count` rows that all have `shared`. `own` adds to each row, or is empty."""
        varying: dict[str, _Cells] = {}
        for name in shared:
            self._cells_of(name)
        for index, row in enumerate(own):
            if not row.keys() <= varying.keys():
                for name in [name for name in row if name not in varying]:
                    varying[name] = self._cells_of(name)
                    if index:
                        self._room -= varying[name].append(shared.get(name), index, self._room)
            for name, cells in varying.items():
                text = row[name] if name in row else shared.get(name)
                self._room -= cells.append(text, 1, self._room)
        for name, cells in self._cells.items():
            if name not in varying:
                self._room -= cells.append(shared.get(name), count, self._room)
        self.count += count

    def _cells_of(self, name: str) -> _Cells:
        if name not in self._cells:
            self._cells[name] = _Cells(absent=self.count)
        return self._cells[name]

    def build(self) -> Table:
        table = Table(self.count, {}, {}, {})
        for name, cells in self._cells.items():
            cells.find_pattern()
            if cells.listed is not None:
                table.columns[name] = cells.listed
            elif cells.pieces and len(cells.pieces) > 1:
                table.patterns[name] = cells.pieces
            elif cells.pieces:
                table.common[name] = cells.pieces[0]
        return table
