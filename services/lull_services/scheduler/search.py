"""One kind of job's way through the desktops' offers.

It looks at each offer once, and keeps the ones that suit it, best first, until that desktop makes
another.
"""

import heapq
from collections.abc import Callable, Mapping
from itertools import count
from typing import NamedTuple

from lull_services.scheduler.offers import Desk, Offer, Room, Terms
from lull_services.scheduler.waiting import Kind

_TERMS_REMEMBERED = 4096

TimeIsUp = Callable[[], bool]


class OutOfTime(Exception):
    """The search has not ended. Asking again takes it up where it stopped."""


class Candidate(NamedTuple):
    preference: tuple[float, float, float, str, int]  # the lowest is the best
    offer: Offer
    terms: Terms

    @property
    def machine(self) -> str:
        return self.offer.machine.name


class Search:
    def __init__(self, kind: Kind, desks: dict[str, Desk]) -> None:
        self.unseen = set(desks)
        self.overtaken = 0  # by jobs behind it that fitted where it did not, since its last start
        self._kind = kind
        self._desks = desks
        self._suitable: list[Candidate] = []  # a heap
        self._too_full: list[Candidate] = []  # another, of those that lack the fewest CPUs
        self._terms: dict[object, Terms | None] = {}
        self._serial = count()

    def terms(self, offer: Offer, time_is_up: TimeIsUp) -> Terms | None:
        """Whether or not there is room now."""
        if offer.machine.name == self._kind.shuns:
            return None
        likeness = offer.likeness(self._kind)
        if likeness not in self._terms:
            if time_is_up():
                raise OutOfTime(self._kind.owner)
            if len(self._terms) >= _TERMS_REMEMBERED:
                self._terms.clear()
            self._terms[likeness] = offer.terms(self._kind)
        return self._terms[likeness]

    def best(self, time_is_up: TimeIsUp, kept_free: Mapping[str, Room]) -> Candidate | None:
        self._look(time_is_up)
        passed_over = []
        while (found := self._first(self._suitable)) and not fits(found, kept_free):
            passed_over.append(heapq.heappop(self._suitable))
        for candidate in passed_over:
            heapq.heappush(self._suitable, candidate)
        return found

    def nearest(self) -> Candidate | None:
        """Of the desktops that would take it once other jobs have ended. Ask after `best`."""
        return self._first(self._too_full)

    def _look(self, time_is_up: TimeIsUp) -> None:
        for name in list(self.unseen):
            offer = self._desks[name].offer
            if offer and (terms := self.terms(offer, time_is_up)):
                # At equal rank, the owner who has been away longest is least likely to return.
                tie = (offer.machine.away_since_ms or float("inf"), name, next(self._serial))
                if offer.free.holds(terms.room):
                    order = (-terms.job_rank, -terms.machine_rank, *tie)
                    self._keep(self._suitable, Candidate(order, offer, terms))
                elif offer.whole.holds(terms.room):
                    lacking = terms.room.minus(offer.free)
                    order = (max(lacking.cpus, 0), lacking.memory_mb, *tie)
                    self._keep(self._too_full, Candidate(order, offer, terms))
            self.unseen.remove(name)

    def _keep(self, heap: list[Candidate], candidate: Candidate) -> None:
        if len(heap) > 2 * len(self._desks) + 100:  # old offers below the top are never popped
            heap[:] = sorted(filter(self._stands, heap))
        heapq.heappush(heap, candidate)

    def _first(self, heap: list[Candidate]) -> Candidate | None:
        while heap and not self._stands(heap[0]):
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _stands(self, candidate: Candidate) -> bool:
        return self._desks[candidate.machine].offer is candidate.offer


def fits(candidate: Candidate, kept_free: Mapping[str, Room]) -> bool:
    kept, free = kept_free.get(candidate.machine), candidate.offer.free
    return (free.minus(kept) if kept else free).holds(candidate.terms.room)
