"""What is kept of a description, to tell each job's item and to run jobs again.

It is a stored format. It holds the macros as they stood at each queue statement, so a rerun
depends on no submit file, include or list of items.
"""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, groupby

from msgspec import Struct
from msgspec.structs import replace

from lull_formats.submit.items import Queue


class Statement(Struct, frozen=True, omit_defaults=True):
    """A queue statement."""

    macros: dict[str, str]  # those that differ from the statement before
    steps: int
    variables: list[str]
    items: list[tuple[int, list[object]]]  # each $(Row), and a value for each variable
    first: int  # the $(Process) of the first item's first job
    chosen: list[int] | None = None  # in a rerun, the jobs that are queued, counted from `first`
    is_data: bool = False
    private: list[str] = []  # the variables whose values only their user may ever see
    lost_environment: list[str] = []  # the variables that `environment` set to a value of its own

    def queue(self) -> Queue:
        return Queue(self.steps, self.variables, self.items, self.is_data, self.first, self.chosen)


class Kept(Struct, frozen=True, omit_defaults=True, dict=True):
    file: str
    folder: str
    date: dict[str, str]  # the macros for the day of the first submission
    statements: list[Statement]
    lost_macros: list[str] = []  # which held a URL's credentials
    read: list[str] = []  # the variables that `$ENV()` found
    inherited: list[str] = []  # the variables that `getenv` found by name

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(one.queue().jobs for one in self.statements)]

    def _place(self, proc: int) -> tuple[int, int]:
        """The index of the job's statement, and the job's number counted from its `first`."""
        index = bisect_right(self._starts, proc) - 1
        chosen, offset = self.statements[index].chosen, proc - self._starts[index]
        return index, offset if chosen is None else chosen[offset]

    def item(self, proc: int) -> dict[str, object]:
        index, offset = self._place(proc)
        statement = self.statements[index]
        fields = statement.items[offset // statement.steps][1]
        return dict(zip(statement.variables, fields, strict=True))

    def only(self, procs: Iterable[int]) -> "Kept":
        """The description of just these jobs, which are in rising order."""
        places = groupby(map(self._place, procs), key=lambda place: place[0])
        chosen = {index: [offset for _, offset in found] for index, found in places}
        statements, macros = [], dict[str, str]()
        for index, statement in enumerate(self.statements):
            macros |= statement.macros
            if index in chosen:
                statements.append(replace(statement, macros=macros, chosen=chosen[index]))
                macros = {}
        return replace(self, statements=statements)
