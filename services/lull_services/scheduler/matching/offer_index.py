"""The open offers, sorted once for all the job classes that rank machines alike.

A match leaves a remainder of its offer: the same machine with less room. Whatever did not suit
the offer does not suit the remainder, so it keeps the offer's place, and no search goes back to it.
That does not hold for a class that depends on the slot, for which every offer is new.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from weakref import WeakValueDictionary

from lull_formats import classad
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.offers import Offer
from lull_services.scheduler.part import TimeIsUp

# The lowest is the best. At equal ranks, the owner who has been away longest is least likely to
# return. An offer's serial number makes each entry unique.
Entry = tuple[float, float, float, str, int, Offer]

_FEW = 64
_BLOCK = 2048  # places in an order, whose marks are the bits of one number


class OutOfTime(Exception):
    """The search ran out of time. The next call continues it."""


class OfferLog:
    """The open offers in the order in which they became new."""

    def __init__(self, age_of: Callable[[Offer], int]) -> None:
        self.offers: dict[str, Offer] = {}  # by machine, the oldest first
        self.newest = 0
        self._age_of = age_of

    def put(self, machine: str, offer: Offer | None) -> None:
        if not (offer and self.current(offer)):
            self.offers.pop(machine, None)
        if offer:
            self.offers[machine], self.newest = offer, max(self.newest, self._age_of(offer))

    @property
    def newest_open(self) -> int:
        return next(map(self._age_of, reversed(self.offers.values())), 0)

    def current(self, offer: Offer) -> Offer | None:
        """The open offer that has this one's place, if any."""
        now = self.offers.get(offer.machine.name)
        return now if now and self._age_of(now) == self._age_of(offer) else None

    def few_since(self, serial: int) -> list[Offer] | None:
        """The offers that are new since then, or None if sorting all of them again is cheaper."""
        most = max(_FEW, len(self.offers) // 8)
        newer = takewhile(lambda one: self._age_of(one) > serial, reversed(self.offers.values()))
        found = list(islice(newer, most + 1))
        return found if len(found) <= most else None


class OfferIndex:
    def __init__(self) -> None:
        self.by_slot = OfferLog(attrgetter("serial"))
        self.by_machine = OfferLog(attrgetter("origin"))
        self.offers = self.by_slot.offers
        self._rankings: WeakValueDictionary[object, Ranking] = WeakValueDictionary()

    def put(self, machine: str, offer: Offer | None, after_match: bool) -> None:
        if offer:
            offer.serial = offer.origin = self.by_slot.newest + 1
            old = self.offers.get(machine) if after_match else None
            if old and old.machine_cache is offer.machine_cache and old.total == offer.total:
                offer.origin = old.origin
        self.by_slot.put(machine, offer)
        self.by_machine.put(machine, offer)

    def ranking_for(self, job_class: JobClass) -> "Ranking":
        key = job_class.key_of(job_class.ad["rank"]), job_class.depends_on_slot
        log = self.by_slot if job_class.depends_on_slot else self.by_machine
        return self._rankings.get(key) or self._rankings.setdefault(key, Ranking(log, job_class))


class Marks:
    """A set of places in an order."""

    def __init__(self, places: int) -> None:
        self.blocks = [0] * (places // _BLOCK + 1)

    def add(self, place: int) -> None:
        self.blocks[place // _BLOCK] |= 1 << place % _BLOCK

    def besides(self, others: Sequence["Marks"]) -> Iterator[int]:
        for block, bits in enumerate(self.blocks):
            bits &= ~_union(others, block)
            while bits:
                yield block * _BLOCK + _lowest(bits)
                bits &= bits - 1


def _union(marks: Sequence[Marks], block: int) -> int:
    bits = 0
    for one in marks:
        bits |= one.blocks[block]
    return bits


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


class Order:
    """Offers sorted by one rank. Searches share it, and mark in it what the others can skip."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = sorted(entries)
        self.replaced = Marks(len(self.entries))
        self._failing: dict[object, Marks] = {}

    def failing(self, test: object) -> Marks:
        if test not in self._failing:
            self._failing[test] = Marks(len(self.entries))
        return self._failing[test]

    def first_unmarked(self, start: int, marks: Sequence[Marks]) -> int:
        """The first such place from `start` on, or else the number of places."""
        while start < len(self.entries):
            block, bit = divmod(start, _BLOCK)
            start += _lowest(~_union(marks, block) >> bit)
            if start < (block + 1) * _BLOCK:
                break
        return min(start, len(self.entries))


class Ranking:
    """The order of the offers for all the job classes with the same Rank."""

    def __init__(self, log: OfferLog, job_class: JobClass) -> None:
        self.log = log
        self._job_class = job_class
        self._reads_machine = bool(classad.names_in(job_class.ad["rank"]))
        self._order = Order()
        self._serial = 0  # the log's newest serial number when `_order` was sorted
        # The next order, whose ranks may take several turns to compute, and its serial number.
        self._next: tuple[list[Entry], list[Offer], int] | None = None
        self._token = object()  # a cache key that does not keep this ranking alive

    def entry(self, offer: Offer, time_is_up: TimeIsUp) -> Entry:
        known = offer.cache_for(self._job_class).ranks
        if (ranks := known.get(self._token)) is None:
            if time_is_up():
                raise OutOfTime
            job, now_s = self._job_class.ad, offer.now_s
            seen = offer.ad_for_jobs if self._reads_machine else offer.ad
            ranks = -classad.rank(job, seen, now_s), -classad.rank(offer.ad, job, now_s)
            known[self._token] = ranks
        away_ms = offer.machine.away_since_ms or float("inf")
        return (*ranks, away_ms, offer.machine.name, offer.serial, offer)

    def in_order(self, time_is_up: TimeIsUp) -> tuple[Order, list[Offer]]:
        """The sorted offers, and the newer ones that the order lacks."""
        while (newer := self.log.few_since(self._serial)) is None:
            self._next = self._next or ([], list(self.log.offers.values()), self.log.newest)
            entries, offers, serial = self._next
            for at in range(len(entries), len(offers)):
                entries.append(self.entry(offers[at], time_is_up))
            self._order, self._serial, self._next = Order(entries), serial, None
        return self._order, newer
