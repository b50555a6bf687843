"""Every sign of the owner, behind one object that lives on the worker's loop."""

import selectors
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lull_formats.config.settings import OwnerSource
from lull_workers.owner.terminals import Terminals

_ALL_TERMINALS = ("/dev/pts/[0-9]*", "/dev/tty[0-9]*")


class SourceStatus(NamedTuple):
    name: str
    working: bool
    detail: str


class Sources:
    def __init__(
        self,
        folder: Path,
        wanted: Sequence[OwnerSource],
        selector: selectors.BaseSelector,
        on_input: Callable[[str, int], None],
    ) -> None:
        patterns = [source.argument for source in wanted if source.kind == "terminal"]
        if any(source.kind == "auto" for source in wanted):
            patterns += _ALL_TERMINALS
        self._terminals = Terminals(patterns)
        self._selector = selector
        self._on_input = on_input
        self._poll_at = 0.0
        selector.register(
            self._terminals, selectors.EVENT_READ, lambda: self._report(self._terminals.read())
        )

    def last_input_us(self, cautious: bool) -> int:
        if cautious:
            return self._terminals.latest_possible_input_us()
        return self._terminals.last_known_input_us()

    def tick(self) -> None:
        if time.monotonic() >= self._poll_at:
            self._poll_at = time.monotonic() + 2
            self._report(self._terminals.poll())

    def statuses(self) -> list[SourceStatus]:
        return [SourceStatus("terminal", True, "")]

    def unseen(self) -> str | None:
        return None

    def close(self) -> None:
        self._selector.unregister(self._terminals)

    def _report(self, input_us: int | None) -> None:
        if input_us is not None:
            self._on_input("terminal", input_us)
