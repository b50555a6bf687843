"""Chooses the desktops to wake, by working out where the waiting jobs would go.

Those that are on their way are filled first, and then the sleeping ones, the most efficient
first. So a desktop is woken only for a job that has no other place.
"""

from collections.abc import Iterator
from contextlib import suppress

from lull_events.model import facts, ids
from lull_events.model.records import Asleep, MachineRecord, PoolState
from lull_formats import policy
from lull_formats.classad import lookup
from lull_formats.config.power import BUSY_WATTS
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offer_index import OfferIndex, OutOfTime
from lull_services.scheduler.matching.offers import Offer
from lull_services.scheduler.matching.search import Search
from lull_services.scheduler.part import Now, TimeIsUp
from lull_services.scheduler.rules.evictions import Evictions
from lull_services.scheduler.sleep.demand import Demand
from lull_services.scheduler.sleep.duties import Duties
from lull_services.scheduler.sleep.plan import Plan
from lull_services.scheduler.sleep.wakeups import NO_NEIGHBOUR, Wakeups

EVERY_MS = 2000
OFFERS_LAST_MS = 60_000  # since they may depend on the clock, as with ALLOWED_HOURS


def efficiency(offer: Offer) -> tuple[bool, float]:
    """Work for a watt. Desktops that state no watts come after the others, the fastest first."""
    speed = policy.amount("mips", offer.ad, None, offer.now_s) or 1
    watts = lookup(BUSY_WATTS, offer.ad)
    if isinstance(watts, int | float) and watts > 0:
        return True, offer.total.cpus * speed / watts
    return False, speed


class WakeChoice:
    def __init__(
        self,
        state: PoolState,
        matchmaker: Matchmaker,
        evictions: Evictions,
        demand: Demand,
        duties: Duties,
        wakeups: Wakeups,
    ) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._evictions = evictions
        self._demand = demand
        self._duties = duties
        self._wakeups = wakeups
        self._due_ms = self._renewal_ms = 0
        # These keep their verdicts, so a round that runs out of time gets further the next time.
        self._index = OfferIndex()
        self._offered_as: dict[str, MachineRecord] = {}
        self._efficiency: dict[str, tuple[bool, float]] = {}
        self._searches: dict[JobClass, Search] = {}
        self._unsuited_ms: dict[JobClass, int] = {}  # when no sleeping desktop suited the class

    def propose(self, now: Now, time_is_up: TimeIsUp) -> Iterator[facts.Fact]:
        """Call it once nothing more can be matched. Record each fact before taking the next."""
        if not self._wakeups.asleep or now.steady_ms < self._due_ms:
            return
        self._due_ms = now.steady_ms + EVERY_MS
        with suppress(OutOfTime):
            yield from self._round(now, time_is_up)
        self._wakeups.send_packets(now)

    def _round(self, now: Now, time_is_up: TimeIsUp) -> Iterator[facts.Fact]:
        yield from self._duties.propose(now)
        if not (jobs := self._jobs(now)):
            return
        if now.steady_ms >= self._renewal_ms:
            self._renewal_ms = now.steady_ms + OFFERS_LAST_MS
            self._index, self._searches = OfferIndex(), {}
        offers, plan = self._offers(now, time_is_up), Plan(self._matchmaker, now.wall_ms)
        for job_class, job, is_moving in jobs:
            if time_is_up():
                return
            if job_class not in self._searches:
                self._searches[job_class] = Search(job_class, self._index)
            slots = 1 if is_moving else self._demand.of(job_class, now.wall_ms)
            suits_none = bool(slots and offers)
            for offer in self._open_to(ids.split_id(job)[0], offers, now):
                if not slots:
                    break
                match = self._searches[job_class].match(offer, time_is_up)
                suits_none &= not (match and offer.free.covers(match.request))
                before = slots
                while slots and match and plan.place(job_class, offer, match, is_moving):
                    slots -= 1
                if slots < before:
                    yield from self._wakeups.wake_for(offer.machine.name, job, now)
            if suits_none:
                self._unsuited_ms[job_class] = now.steady_ms
            else:
                self._unsuited_ms.pop(job_class, None)

    def _jobs(self, now: Now) -> list[tuple[JobClass, str, bool]]:
        """Each class with its first job, and whether that is a frozen one that wants to move.

        Classes that suited no desktop go last, and seldom, or many could keep the others waiting.
        """
        classes = self._matchmaker.waiting_classes(now.wall_ms)
        known = self._unsuited_ms
        known = self._unsuited_ms = {one: known[one] for one in classes if one in known}
        overdue = (one for one in known if now.steady_ms >= known[one] + OFFERS_LAST_MS)
        in_order = (
            [one for one in classes if one not in known],
            sorted(overdue, key=known.__getitem__),
        )
        fresh, old = ([(one, one.ranges[0].first_id, False) for one in part] for part in in_order)
        frozen = self._evictions.waiting_to_move()
        moving = [(JobClass.of(self._state.cluster_of(job), job), job.id, True) for job in frozen]
        return [*fresh, *moving, *old]

    def _open_to(self, cluster: int, offers: list[Offer], now: Now) -> Iterator[Offer]:
        avoided = self._matchmaker.avoided.by_cluster.get(cluster, ())
        for offer in offers:
            name = offer.machine.name
            if name not in avoided and not self._wakeups.was_of_no_use(name, cluster, now):
                yield offer

    def _offers(self, now: Now, time_is_up: TimeIsUp) -> list[Offer]:
        """In the order of filling. Those that nobody can wake come last, to be reported."""
        wakeups, ranked = self._wakeups, []
        for name, asleep in (wakeups.asleep | wakeups.on_their_way()).items():
            if wakeups.can_work(name, now):
                offer = self._offer_of(name, asleep, now, time_is_up)
                has_not_failed = asleep.trouble in ("", NO_NEIGHBOUR)
                chance = asleep.is_waking, any(wakeups.neighbours_of(name)), has_not_failed
                ranked.append(((chance, self._efficiency[name]), offer))
        ranked.sort(key=lambda one: one[0], reverse=True)
        return [offer for _, offer in ranked]

    def _offer_of(self, name: str, asleep: Asleep, now: Now, time_is_up: TimeIsUp) -> Offer:
        desktop, offer = self._matchmaker.desktops[name], self._index.offers.get(name)
        if not offer or self._offered_as[name] is not desktop.record:
            if time_is_up():
                raise OutOfTime
            self._offered_as[name] = desktop.record
            if desktop.record.online and asleep.state == "S5":  # its boot has reset its idle time
                desktop = desktop.without_owner_or_jobs()
            offer = desktop.offer_once_awake(asleep, now.wall_ms)
            self._index.put(name, offer, after_match=False)
            self._efficiency[name] = efficiency(offer)
        return offer
