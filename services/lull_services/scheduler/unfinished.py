"""Requests about more jobs than one turn may change. Their senders take turns.

Such a request is answered in the batch of its last facts. If the scheduler dies before, what was
committed stays, and the client's next copy of the request does the rest.
"""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct, field

from lull_events.model.access import Principal
from lull_events.store.feed import Answer
from lull_services.scheduler.rules.job_changes import JobsRequest, Slice

LATER = Answer(None, False, 0)  # in place of the answer to an unfinished request


class Progress(Struct):
    sender: Principal
    request: JobsRequest
    slices: Iterator[Slice]
    jobs: int = 0  # changed so far
    edits: int = 0
    waits: bool = False  # its last slice was WAIT
    warnings: list[str] = field(default_factory=list)


class Unfinished:
    def __init__(self) -> None:
        self._by_sender: dict[Principal, deque[Progress]] = {}  # in the order of their turns

    @property
    def has_work(self) -> bool:
        return any(not own[0].waits for own in self._by_sender.values())

    def has_any_from(self, sender: Principal) -> bool:
        return sender in self._by_sender

    def add(self, new: Progress) -> None:
        """Puts a request behind its sender's others, unless it is a copy of one of them."""
        own = self._by_sender.setdefault(new.sender, deque())
        if new.request.key is None or all(one.request.key != new.request.key for one in own):
            own.append(new)

    def next_in_turn(self) -> list[Progress]:
        """Every request that waits, to look again, and the one whose turn it is to work."""
        firsts = [own[0] for own in self._by_sender.values()]
        working = [one for one in firsts if not one.waits][:1]
        for one in working:
            self._by_sender[one.sender] = self._by_sender.pop(one.sender)
        return [one for one in firsts if one.waits] + working

    def remove_first_from(self, sender: Principal) -> None:
        self._by_sender[sender].popleft()
        if not self._by_sender[sender]:
            del self._by_sender[sender]
