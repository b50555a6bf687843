"""Proposes which job starts where. It follows the facts, and never records any itself.

There is no negotiation cycle: offers and searches are redone only when something changes.
"""

from collections import deque
from collections.abc import Iterable, Set

from lull_events.model import facts, ids, outcomes
from lull_events.model.measures import Sample
from lull_events.model.records import THROTTLES, Attempt, ClusterRecord, JobRecord, PoolState
from lull_formats import resources
from lull_formats.config import PoolSettings
from lull_services.scheduler.matching.avoided_machines import AvoidedMachines
from lull_services.scheduler.matching.chooser import Chooser
from lull_services.scheduler.matching.fair_order import FairOrder
from lull_services.scheduler.matching.job_classes import JobClass, JobRange, Submitter
from lull_services.scheduler.matching.limits import Limits, needs_of
from lull_services.scheduler.matching.lookahead import Lookahead
from lull_services.scheduler.matching.offer_index import OfferIndex, OutOfTime
from lull_services.scheduler.matching.offers import MachineSlots
from lull_services.scheduler.matching.scheduler_universe import SchedulerUniverse
from lull_services.scheduler.matching.search import Search
from lull_services.scheduler.matching.shares import Shares
from lull_services.scheduler.matching.slotless_jobs import Proposal, SlotlessJobs
from lull_services.scheduler.matching.start_delays import StartDelays
from lull_services.scheduler.matching.start_times import StartTimes
from lull_services.scheduler.matching.waiting import Waiting
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.state.apply import Step

_NEVER_AGAIN = 2**40
OFFERS_PER_TICK = 500  # how many offers a tick may renew because expressions read the clock
_OFFERS_AT_ONCE = 50


class Matchmaker(Part):
    def __init__(self, state: PoolState, settings: PoolSettings, now: Now) -> None:
        self._state = state
        self._settings = settings
        self.limits = Limits(settings)
        self._pool_resources: set[str] = set()
        self.desktops = {
            name: MachineSlots(record, self._pool_resources)
            for name, record in state.machines.items()
        }
        self._gather_resources()
        self.start_delays = StartDelays(settings.longest_start_delay_s)
        self.avoided = AvoidedMachines()
        self.start_times = StartTimes(state, now.wall_ms // 1000)
        self._expired_avoidances: dict[str, frozenset[str]] = {}
        self._changed: set[str] = set()
        self._matched: set[str] = set()  # the desktops that have less room than their offer says
        self._offer_index = OfferIndex()
        self._order: FairOrder | None = None
        self._order_key: object = None
        self.proposed: tuple[JobClass, JobRange] | None = None  # whose the last match was
        self._to_renew: deque[str] = deque()
        self._pool_cpus = 0
        self._searches: dict[JobClass, Search] = {}
        self.running: dict[int, set[str]] = {}  # by cluster
        most = settings.sizes.scheduler_jobs
        self.scheduler_universe = SchedulerUniverse(state, self.running, most)
        desktops, limits = self.desktops, self.limits
        self.chooser = Chooser(desktops, limits, self.avoided, self.may_start, self._search_of)
        self.slotless = SlotlessJobs(
            state, desktops, limits, self.start_delays, self.scheduler_universe
        )
        read = frozenset[str]().union(*(desktop.named for desktop in self.desktops.values()))
        for job in state.jobs.values():
            if job.attempt:
                self._occupy(job, state.cluster_of(job), now)
            elif job.failed_on and not job.is_over:
                self.avoided.add(job.id, job.failed_on)
        self._reclassify_all(read)

    def jobs_on(self, machine: str) -> list[JobRecord]:
        desktop = self.desktops.get(machine)
        return [self._state.jobs[job] for job in desktop.attempts] if desktop else []

    def shares(self, now_ms: int) -> Shares:
        if self._settings.shares.groups:  # whose quotas depend on the pool's size
            self._renew_offers(now_ms)
        return Shares(self._state, self._settings.shares, self._pool_cpus, now_ms)

    def waiting_classes(self, now_ms: int) -> list[JobClass]:
        self.waiting.refill()
        order = FairOrder(self._state, self.waiting, self.shares(now_ms), self.chooser.overruns)
        return [job_class for job_class, _ in order if self.may_start(job_class)]

    def order_after_freeing(self, holder: Submitter, cpus: int, now_ms: int) -> FairOrder:
        """The fair order as it would be if one of the submitter's jobs ended."""
        self.waiting.refill()
        shares = self.shares(now_ms).after({holder: -cpus})
        return FairOrder(self._state, self.waiting, shares, self.chooser.overruns)

    def has_room_for(self, job_class: JobClass, now_ms: int, time_is_up: TimeIsUp) -> bool:
        self._renew_offers(now_ms)
        search = self._search_of(job_class, now_ms)
        return search.best(time_is_up, self.chooser.reserved, self.limits) is not None

    def keep_room_for(self, job_class: JobClass, now_ms: int) -> None:
        """Lets no smaller job overtake the class's next one."""
        search = self._search_of(job_class, now_ms)
        if search.overtaken < _NEVER_AGAIN:
            search.overtaken, self._order = _NEVER_AGAIN, None

    def withhold(self, machines: Set[str]) -> None:
        """Starts no job on those machines, until the next call."""
        self.chooser.withheld, self._order = machines, None

    def may_start(self, job_class: JobClass) -> bool:
        if job_class.owner in self.start_delays.by_user or self.limits.is_pool_full:
            return False
        return not job_class.needs or self.limits.allow(job_class.needs)

    def set_available(self, machine: str, sample: Sample | None) -> None:
        """Sets a desktop's sample, from its heartbeat. A desktop without one gets no jobs."""
        desktop = self.desktops.get(machine)
        if desktop and desktop.sample != sample:
            if sample and not desktop.sample:
                self._lookahead.machines_changed()
            desktop.sample = sample
            self._has_changed(machine)

    def limit_jobs(self, machine: str, most: int | None) -> None:
        if self.desktops[machine].job_limit != most:
            self.desktops[machine].job_limit = most
            self._has_changed(machine)

    def _has_changed(self, machine: str) -> None:
        """Notes a change after which the desktop may accept a job that it refused."""
        self._changed.add(machine)
        self._order = None

    def tick(self, now: Now) -> list[facts.Fact]:
        """Expires what depends on time: offers that read the clock, and avoided machines."""
        self._lookahead.tick()
        self.chooser.tick()
        self.start_delays.tick(now)
        self.waiting.drop_empty_classes()
        self._searches = {key: search for key, search in self._searches.items() if key.ranges}
        self._order = None
        for_all = any(job_class.reads_clock for job_class in self.waiting.classes.values())
        self._to_renew = self._to_renew or deque(self.desktops)
        for _ in range(min(len(self._to_renew), OFFERS_PER_TICK)):
            desktop = self.desktops[name := self._to_renew.popleft()]
            may_open = desktop.offer or not (desktop.is_fixed_size and desktop.attempts)
            if may_open and (for_all or desktop.reads_clock):
                self._changed.add(name)
        self._expired_avoidances |= self.avoided.tick()
        self._review_start_times(now.wall_ms)
        return self.start_times.holds(now.wall_ms // 1000)

    def _review_start_times(self, now_ms: int) -> None:
        for cluster, now_due, no_longer_due in self.start_times.advance(now_ms // 1000):
            if no_longer_due:
                self.waiting.reclassify(cluster)
            elif now_due:
                self.waiting.add_untouched(cluster, now_due)
                for proc in self.start_times.tried_among(cluster.id, now_due):
                    if (job := self._state.job(cluster.id, proc)) and job.status == "idle":
                        self.waiting.add_again(job)
            self._lookahead.cluster_changed(cluster.id)

    def _review_avoided(self, now_ms: int) -> None:
        """Lets a job return to the machines that failed to start it, once it has no other."""
        while self._expired_avoidances:
            job_id, before = self._expired_avoidances.popitem()
            if (job := self._state.jobs.get(job_id)) and job.status == "idle":
                self._keep_off(job, {*job.failed_on}, now_ms)
                if self.avoided.by_job.get(job_id) != before:
                    self.waiting.add_again(job)

    def follow(self, step: Step, now: Now) -> None:
        fact, cluster = step.logged.fact, step.cluster
        self.start_times.follow(step, now.wall_ms // 1000)
        if not isinstance(fact, facts.JobMatched):
            self._order = None
        if isinstance(fact, facts.AboutMachine):
            self._follow_machine(fact.machine)
            if isinstance(fact, facts.MachineAdvertised):
                self._lookahead.machines_changed()
        elif isinstance(fact, facts.ClockSet | facts.TimeZoneSet):
            for name in self._state.machines:
                self._follow_machine(name)
            self._reclassify_all(self.waiting.named_by_machines)
        elif cluster and isinstance(fact, facts.JobsSubmitted | facts.JobsUnblocked):
            self.waiting.add_cluster(cluster)
        elif isinstance(fact, facts.JobsReturned) and fact.cluster in self._state.clusters:
            self.waiting.add_untouched(self._state.clusters[fact.cluster], fact.procs)
        elif isinstance(fact, facts.JobsEdited) and self._leaves_classes_alone(fact):
            pass
        elif cluster and isinstance(fact, facts.JobsEdited | facts.JobsDeferred):
            self.waiting.reclassify(cluster)
            self._lookahead.cluster_changed(cluster.id)
        elif cluster:
            for before, after in step.changes:
                if after.attempt and not before.attempt:
                    self._occupy(after, cluster, now)
                elif before.attempt and not after.attempt:
                    self._vacate(before, cluster)
                elif after.attempt and before.attempt:
                    self._resize(after.id, before.attempt, after.attempt)
                if after.status == "idle" and after.attempts:
                    self._avoid(after, cluster, step.logged)
                    self.waiting.add_again(after)
            if isinstance(fact, facts.JobsReleased):
                self.waiting.add_untouched(cluster, fact.procs)
                self._lookahead.cluster_changed(cluster.id)

    def _leaves_classes_alone(self, edit: facts.JobsEdited) -> bool:
        """Whether it is about one running job, as each of condor_chirp's is.

        Such a job is classified anew if it ever waits again.
        """
        if ids.size(edit.procs) != 1 or not edit.attributes.keys().isdisjoint(THROTTLES):
            return False
        return ids.job_id(edit.cluster, edit.procs[0][0]) in self.running.get(edit.cluster, ())

    def _avoid(self, job: JobRecord, cluster: ClusterRecord, logged: facts.Logged) -> None:
        """Keeps a retried job off the machine where it failed, which could use up its retries."""
        fact, machines = logged.fact, {*job.failed_on}
        self.avoided.by_job.pop(job.id, None)
        if isinstance(fact, facts.JobExited) and not outcomes.is_success(
            cluster, job.id, fact.exit_code, fact.signal
        ):
            machines.add(fact.machine)
        if not self._keep_off(job, machines, logged.at_ms) and machines != {*job.failed_on}:
            self._keep_off(job, {*job.failed_on}, logged.at_ms)

    def _keep_off(self, job: JobRecord, machines: Set[str], now_ms: int) -> bool:
        """Keeps the job off those machines, unless it has nowhere else to go."""
        if not machines:
            return False
        job_class = JobClass.of(self._state.cluster_of(job), job)
        if has_another := self.could_run_elsewhere(job_class, machines, now_ms):
            self.avoided.add(job.id, machines)
        return has_another

    def could_run_elsewhere(self, job_class: JobClass, machines: Set[str], now_ms: int) -> bool:
        """Whether a machine besides those would take such a job, once it has room."""
        self._renew_offers(now_ms)
        others = (one.obtainable for name, one in self.desktops.items() if name not in machines)
        return any(offer.match_when_empty(job_class) for offer in filter(None, others))

    def _follow_machine(self, name: str) -> None:
        record = self._state.machines[name]
        if desktop := self.desktops.get(name):
            had = desktop.inventory.names
            desktop.update(record)
        else:
            had, desktop = {}, MachineSlots(record, self._pool_resources)
            self.desktops[name] = desktop
        self._changed.add(name)
        resources_differ = had != desktop.inventory.names and self._gather_resources()
        # A machine that reads a new attribute may distinguish jobs that were in one class.
        if resources_differ or not desktop.named <= self.waiting.named_by_machines:
            self._reclassify_all(self.waiting.named_by_machines | desktop.named)

    def _gather_resources(self) -> bool:
        """Lists the site's own resources, and says whether they have changed.

        A job with a RequestName gets no machine without it. So a guest cannot add to the list.
        """
        managed = (one for one in self.desktops.values() if one.record.ad.get("IsGuest") != "true")
        changed = self._pool_resources ^ {name for one in managed for name in one.inventory.names}
        self._pool_resources ^= changed
        return bool(changed)

    def _reclassify_all(self, named_by_machines: frozenset[str]) -> None:
        avoided, withheld = self.avoided.by_job, self.start_times.withheld
        self.waiting = Waiting(self._state, named_by_machines, self.running, avoided, withheld)
        self._lookahead = Lookahead(self._state, self.waiting, self.desktops, self.limits)
        self._searches = {}

    def _occupy(self, job: JobRecord, cluster: ClusterRecord, now: Now) -> None:
        assert job.attempt
        self.desktops[job.attempt.machine].attempts[job.id] = job.attempt
        self.running.setdefault(cluster.id, set()).add(job.id)
        self.limits.take(job.id, needs_of(cluster, job))
        self.start_delays.note_start(cluster, job, self.desktops[job.attempt.machine].ad, now)
        self.avoided.by_job.pop(job.id, None)
        self._matched.add(job.attempt.machine)

    def _resize(self, job_id: str, before: Attempt, after: Attempt) -> None:
        if before.memory_mb != after.memory_mb:
            self.desktops[after.machine].attempts[job_id] = after
            self._changed.add(after.machine)

    def _vacate(self, job: JobRecord, cluster: ClusterRecord) -> None:
        assert job.attempt
        del self.desktops[job.attempt.machine].attempts[job.id]
        self.running[cluster.id].remove(job.id)
        if not self.running[cluster.id]:
            del self.running[cluster.id]
        self.limits.give_back(job.id)
        self._changed.add(job.attempt.machine)

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> Proposal | None:
        """Proposes one match. Record its fact before asking for the next."""
        self._review_start_times(now_ms)
        self._review_avoided(now_ms)
        matched: Proposal | None = self._next_match(now_ms, time_is_up)
        matched = matched or self.slotless.propose(self.waiting.slotless, now_ms, time_is_up)
        if not matched:
            self._lookahead.advance(lambda: self.shares(now_ms), now_ms, time_is_up)
        return matched

    def _next_match(self, now_ms: int, time_is_up: TimeIsUp) -> facts.JobMatched | None:
        self.waiting.refill()
        proposed, self.proposed = self.proposed, None
        if self.waiting.classes:
            while len(self._changed) > _OFFERS_AT_ONCE:  # a whole pool's, if no job has waited
                self._renew([self._changed.pop() for _ in range(_OFFERS_AT_ONCE)], now_ms)
                if time_is_up():
                    raise OutOfTime
            self._renew_offers(now_ms)
        if not (self.waiting.classes and self._offer_index.offers):
            self._order, self.chooser.reserved, self.chooser.reserved_caps = None, {}, {}
            return None
        shares, order_key = self.shares(now_ms), (now_ms, self.waiting.changes)
        if self._order is None or self._order_key != order_key:
            self._order = FairOrder(
                self._state, self.waiting, shares, self.chooser.overruns, with_parked=False
            )
            self._order_key, self.chooser.reserved = order_key, {}
        elif proposed:
            self._order.has_started(*proposed, shares)
        try:
            found = self.chooser.first_in(self._order, self.waiting.parking, now_ms, time_is_up)
        except OutOfTime:
            self._order = None  # since the user whose search it was may have moved back
            raise
        if not found:
            self.chooser.overruns.clear()
            return None
        job_class, jobs, (offer, (_, _, request, limits)) = found
        # The job was queued in another class too, and has started.
        if not jobs.is_waiting(self._state):
            self._order = None
            return self._next_match(now_ms, time_is_up)
        self.proposed, self.chooser.last_match_ms = (job_class, jobs), now_ms
        number = max(jobs.attempts, self._state.last_attempt) + 1
        place = (offer.machine.name, offer.slot)
        amounts = (request.cpus, request.memory_mb, request.disk_kb)
        (gpus, own), pinned = offer.units_for(request), offer.cpus_for(job_class)
        ports = tuple((resources.ports_of(job_class.ad) or {}).items()) if request.claims else ()
        return facts.JobMatched(
            jobs.first_id, number, *place, *amounts, gpus, pinned, own, ports, limits
        )

    def _renew_offers(self, now_ms: int) -> None:
        if self._changed or self._matched:
            self._renew(self._matched - self._changed, now_ms, after_match=True)
            self._renew(self._changed, now_ms)
            self._changed.clear()
            self._matched.clear()

    def _renew(self, names: Iterable[str], now_ms: int, after_match: bool = False) -> None:
        log, parking = self._offer_index.by_machine, self.waiting.parking
        newest = log.newest
        for name in names:
            desktop = self.desktops[name]
            # What a match leaves is as old as the offer was, so that what is known of it holds.
            old = desktop.offer if after_match else None
            self._pool_cpus -= desktop.cpus
            desktop.renew_offer(old.now_s * 1000 if old else now_ms)
            self._pool_cpus += desktop.cpus
            self._offer_index.put(name, desktop.offer, after_match=old is not None)
        if log.newest != newest and parking.unpark_all(newest):
            self.waiting.changes += 1
        elif parking.park_again(log.newest_open):
            self._order = None

    def _search_of(self, job_class: JobClass, now_ms: int) -> Search:
        if job_class not in self._searches:
            if job_class.reads_clock:  # offers may be hours old
                offers = self._offer_index.offers
                self._changed.update(n for n in offers if offers[n].now_s != now_ms // 1000)
                self._renew_offers(now_ms)
            self._searches[job_class] = Search(job_class, self._offer_index)
        return self._searches[job_class]
