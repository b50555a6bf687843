"""One job class's search through the desktops' offers.

It takes them in the order of the class's rank, and stops at the first that suits. An offer that
does not suit is never evaluated again, and other searches with the same failing test skip it.
"""

import heapq
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from lull_formats import classad, policy
from lull_formats.classad import Ad
from lull_services.scheduler.matching import clauses
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.limits import Limits
from lull_services.scheduler.matching.offer_index import (
    Entry,
    Marks,
    OfferIndex,
    Order,
    OutOfTime,
)
from lull_services.scheduler.matching.offers import MatchResult, Offer, Resources
from lull_services.scheduler.part import TimeIsUp

_OFFERS_WORTH_CACHING = 16
_ADMISSION = classad.parse("{" + ", ".join(policy.READ_FOR_ADMISSION) + "}")


class Candidate(NamedTuple):
    offer: Offer
    match: MatchResult

    @property
    def machine(self) -> str:
        return self.offer.machine.name


class Search:
    def __init__(self, job_class: JobClass, offer_index: OfferIndex) -> None:
        # How often later jobs started where this class did not fit, since its last start.
        self.overtaken = 0
        self._job_class = job_class
        self._ranking = offer_index.ranking_for(job_class)
        self._log = self._ranking.log
        self._request = Resources.fixed_request_of(job_class)
        self._seen = 0  # the serial number of the newest offer seen
        self._order = Order()
        self._next = 0  # in that order
        self._unsuited: list[Marks] = []  # in it
        self._no_room: list[Marks] = []  # for the request, if that is fixed
        self._has_all_too_full = False
        self._newer: list[Entry] = []  # a heap
        self._too_full: list[Entry] = []  # a heap of full desktops, by how many CPUs they lack
        self._token = object()  # a cache key that does not keep this search alive

    @cached_property
    def _tests(self) -> list[tuple[str, Callable[[Ad, Ad, int], bool]]]:
        """Each clause of the Requirements, then the machine's policy. Equal keys share results."""
        job_class = self._job_class
        own = [(job_class.key_of(one.expr), one.holds) for one in clauses.demands_of(job_class.ad)]
        return [*own, (job_class.key_of(_ADMISSION), _is_admitted)]

    def match(self, offer: Offer, time_is_up: TimeIsUp) -> MatchResult | None:
        """How the class and the offer match, whether or not there is room now."""
        job_class, known = self._job_class, offer.cache_for(self._job_class)
        if offer.machine.name in job_class.avoided:
            return None
        if len(self._log.offers) > _OFFERS_WORTH_CACHING:
            if self._failed_test(offer, time_is_up):
                return None
            if self._request:
                job_rank, machine_rank, *_ = self._ranking.entry(offer, time_is_up)
                return MatchResult(-job_rank, -machine_rank, self._request)
        if self._token not in known.match:
            if time_is_up():
                raise OutOfTime
            known.match[self._token] = offer.match(job_class)
        return known.match[self._token]

    def _failed_test(self, offer: Offer, time_is_up: TimeIsUp) -> str | None:
        passes = offer.cache_for(self._job_class).passes
        for key, _ in self._tests:
            if passes.get(key) is False:
                return key
        for key, test in self._tests:
            if key not in passes:
                if time_is_up():
                    raise OutOfTime
                machine = offer.ad if test is _is_admitted else offer.ad_for_jobs
                passes[key] = test(self._job_class.ad, machine, offer.now_s)
                if not passes[key]:
                    return key
        return None

    @property
    def is_exhausted(self) -> bool:
        """Whether only a new offer can help the class. Ask after `nearest`."""
        return not (self._newer or self._too_full or self._job_class.depends_on_slot)

    def best(
        self, time_is_up: TimeIsUp, reserved: Mapping[str, Resources], limits: Limits
    ) -> Candidate | None:
        """The highest-ranked desktop that has room for the class, besides what is kept free."""
        self._catch_up(time_is_up)
        passed_over = []
        try:
            while (found := self._first(time_is_up)) and not (
                fits(found, reserved) and limits.allow_computed(found.match.limits)
            ):
                passed_over.append(heapq.heappop(self._newer))
        finally:
            for entry in passed_over:
                heapq.heappush(self._newer, entry)
        return found

    def nearest(self, time_is_up: TimeIsUp) -> Candidate | None:
        """The best desktop that would take the job once others have ended. Call it after `best`."""
        if not self._has_all_too_full:
            self._has_all_too_full = True
            for place in (at for marks in self._no_room for at in marks.besides(self._unsuited)):
                entry = self._order.entries[place]
                if self._request and (offer := self._log.current(entry[-1])):
                    self._note_too_full(entry, offer, self._request)
        while self._too_full:
            entry = self._too_full[0]
            offer = self._log.current(entry[-1])
            match = self.match(offer, time_is_up) if offer else None
            if offer is entry[-1] and match:
                return Candidate(offer, match)
            heapq.heappop(self._too_full)
            if offer and match:  # a remainder, which lacks more
                self._note_too_full(entry, offer, match.request)
        return None

    def _catch_up(self, time_is_up: TimeIsUp) -> None:
        if self._seen == self._log.newest:
            return
        if (offers := self._log.few_since(self._seen)) is None:
            order, offers = self._ranking.in_order(time_is_up)
            self._order, self._next, self._newer, self._too_full = order, 0, [], []
            self._unsuited = [order.replaced, *(order.failing(key) for key, _ in self._tests)]
            self._no_room = [order.failing(self._request[:3])] if self._request else []
            self._has_all_too_full = False
        for entry in [self._ranking.entry(offer, time_is_up) for offer in offers]:
            self._keep(self._newer, entry)
        self._seen = self._log.newest

    def _first(self, time_is_up: TimeIsUp) -> Candidate | None:
        """The best candidate, which stays at the top of the heap."""
        newer, ordered, marks = self._newer, self._order.entries, self._unsuited + self._no_room
        while True:
            self._next = at = self._order.first_unmarked(self._next, marks)
            if at < len(ordered) and not (newer and newer[0] < ordered[at]):
                if failing := self._marks_for(ordered[at], time_is_up):
                    failing.add(at)
                    continue
                heapq.heappush(newer, ordered[at])
                self._next += 1
            if not newer:
                return None
            offer = self._log.current(newer[0][-1])
            if offer and (match := self._if_free(newer[0], offer, time_is_up)):
                return Candidate(offer, match)
            heapq.heappop(newer)

    def _marks_for(self, entry: Entry, time_is_up: TimeIsUp) -> Marks | None:
        """Where to mark an entry that other searches can skip too."""
        if not (offer := self._log.current(entry[-1])):
            return self._order.replaced
        if self._request and not offer.free.covers(self._request):
            return self._no_room[0]
        test = self._failed_test(offer, time_is_up)
        return self._order.failing(test) if test else None

    def _if_free(self, entry: Entry, offer: Offer, time_is_up: TimeIsUp) -> MatchResult | None:
        request = self._request
        if request is None or offer.free.covers(request):
            if not (match := self.match(offer, time_is_up)) or offer.free.covers(match.request):
                return match
            request = match.request
        self._note_too_full(entry, offer, request)
        return None

    def _note_too_full(self, entry: Entry, offer: Offer, request: Resources) -> None:
        if offer.total.covers(request):
            free = offer.free
            lacking = max(request.cpus - free.cpus, 0), request.memory_mb - free.memory_mb
            self._keep(self._too_full, (*lacking, *entry[2:4], offer.serial, offer))

    def _keep(self, heap: list[Entry], entry: Entry) -> None:
        # Replaced offers below the top are never popped, so purge them now and then.
        if len(heap) > 2 * len(self._log.offers) + 100:
            heap[:] = sorted(old for old in heap if self._log.current(old[-1]))
        heapq.heappush(heap, entry)


def fits(candidate: Candidate, reserved: Mapping[str, Resources]) -> bool:
    kept, free = reserved.get(candidate.machine), candidate.offer.free
    return (free.minus(kept) if kept else free).covers(candidate.match.request)


def _is_admitted(job: Ad, machine: Ad, now_s: int) -> bool:
    return policy.admits(machine, job, now_s)
