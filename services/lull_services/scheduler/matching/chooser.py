"""Chooses the next job to start: the first in fair order that fits, unless room is kept."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager

from lull_services.scheduler.matching.avoided_machines import AvoidedMachines
from lull_services.scheduler.matching.fair_order import FairOrder
from lull_services.scheduler.matching.job_classes import JobClass, JobRange
from lull_services.scheduler.matching.limits import Limits
from lull_services.scheduler.matching.offer_index import OutOfTime
from lull_services.scheduler.matching.offers import MachineSlots, Resources
from lull_services.scheduler.matching.parking import Parking
from lull_services.scheduler.matching.search import Candidate, Search, fits
from lull_services.scheduler.part import TimeIsUp

# Small jobs may pass a large one this often for each CPU that it needs. Then room is kept for it.
OVERTAKES_PER_CPU = 2
_EVERYTHING = Resources(2**62, 0, 0)

Choice = tuple[JobClass, JobRange, Candidate]


class Chooser:
    def __init__(
        self,
        desktops: Mapping[str, MachineSlots],
        limits: Limits,
        avoided: AvoidedMachines,
        may_start: Callable[[JobClass], bool],
        search_of: Callable[[JobClass, int], Search],
    ) -> None:
        self._desktops = desktops
        self._limits = limits
        self._avoided = avoided
        self._may_start = may_start
        self._search_of = search_of
        self.reserved: dict[str, Resources] = {}  # by machine: reserved for a large job
        # By quota or ceiling: the large job for which its free CPUs are reserved.
        self.reserved_caps: dict[object, str] = {}
        self.withheld: Set[str] = frozenset()  # machines on which no job may start
        self.overruns: Counter[str] = Counter()  # timeouts by user, since the last full search
        self.last_match_ms = 0

    def tick(self) -> None:
        """Lets the user who was moved back first go first again. A full pool has no full search."""
        if self.overruns:
            del self.overruns[next(iter(self.overruns))]

    def first_in(
        self, order: FairOrder, parking: Parking, now_ms: int, time_is_up: TimeIsUp
    ) -> Choice | None:
        """Finds the first job in fair order that can start, and reserves room for large ones."""
        overtaken: list[Search] = []
        reserved_caps = self.reserved_caps = {}
        for job_class, jobs in order:
            if not self._may_start(job_class):
                continue
            search = self._search_of(job_class, now_ms)
            with self._charged_to(job_class, now_ms):
                best = search.best(time_is_up, self._unavailable_to(jobs), self._limits)
                wanted = best or search.nearest(time_is_up)
            if not wanted:
                order.skip(job_class, jobs)
                if search.is_exhausted:
                    parking.park(job_class)
                continue
            if not (best or self._limits.allow_computed(wanted.match.limits)):
                continue
            cpus = wanted.match.request.cpus
            caps = order.shares.caps(job_class)
            if reserved_caps.keys() & caps or any(cpus > cap.most for cap in caps.values()):
                continue
            if full := {name for name, cap in caps.items() if cap.held + cpus > cap.most}:
                reserved_caps |= dict.fromkeys(full, jobs.first_id)
            elif best:
                for other in overtaken:
                    other.overtaken += 1
                search.overtaken = 0
                if not self._desktops[best.machine].ranks_jobs:
                    return job_class, jobs, best
                return self._machines_choice((job_class, jobs, best), order, now_ms, time_is_up)
            elif search.overtaken >= OVERTAKES_PER_CPU * cpus:
                self.reserved.setdefault(wanted.machine, wanted.match.request)
                order.skip(job_class, jobs)
            else:
                overtaken.append(search)
        return None

    @contextmanager
    def _charged_to(self, job_class: JobClass, now_ms: int) -> Iterator[None]:
        """Moves a user back in the order when their search times out, so only they are delayed."""
        try:
            yield
        except OutOfTime:
            if now_ms != self.last_match_ms:  # or else this batch's matches have taken the time
                self.overruns[job_class.owner] += 1
            raise

    def _machines_choice(
        self, first: Choice, order: FairOrder, now_ms: int, time_is_up: TimeIsUp
    ) -> Choice:
        """Lets a waiting job that the machine ranks higher go first, and choose its own machine."""
        (chosen, its_jobs, there), offer = first, first[2].offer
        for rival, jobs in order:
            with self._charged_to(rival, now_ms):
                match = self._search_of(rival, now_ms).match(offer, time_is_up)
            if match and match.machine_rank > there.match.machine_rank:
                candidate = Candidate(offer, match)
                has_share = order.shares.allow(rival, match.request.cpus)
                is_allowed = (
                    has_share
                    and self._may_start(rival)
                    and self._limits.allow_computed(match.limits)
                )
                if is_allowed and fits(candidate, self._unavailable_to(jobs)):
                    chosen, its_jobs, there = rival, jobs, candidate
        with self._charged_to(chosen, now_ms):
            best = self._search_of(chosen, now_ms).best(
                time_is_up, self._unavailable_to(its_jobs), self._limits
            )
        return chosen, its_jobs, best or there

    def _unavailable_to(self, jobs: JobRange) -> dict[str, Resources]:
        """The resources on each desktop that these jobs may not use."""
        kept_off = [*self._avoided.by_cluster.get(jobs.cluster, ()), *self.withheld]
        return self.reserved | dict.fromkeys(kept_off, _EVERYTHING) if kept_off else self.reserved
