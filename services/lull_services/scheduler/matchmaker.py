"""Proposes which job starts where. It follows the facts, and never writes any.

Work is done when something changes, not on a cycle: a kind of job looks at an offer once, and
keeps the ones that suit it, best first, until the desktop makes another.
"""

import heapq
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from lull_events import facts, ids
from lull_events.measures import Sample
from lull_events.records import ClusterRecord, JobRecord, PoolState
from lull_services.scheduler.limits import Limits, needs_of
from lull_services.scheduler.offers import Desk, Offer, Terms
from lull_services.scheduler.waiting import Kind, Run, Waiting
from lull_services.state import Step

_TERMS_REMEMBERED = 4096  # for one kind


class OutOfTime(Exception):
    """The search has not ended. Asking again takes it up where it stopped."""


class _Candidate(NamedTuple):
    preference: tuple[float, float, float, str, int]  # the lowest is the best
    offer: Offer
    terms: Terms


class _Search:
    """How far one kind has got through the desktops."""

    def __init__(self, kind: Kind, desks: dict[str, Desk]) -> None:
        self.unseen = set(desks)
        self._kind = kind
        self._desks = desks
        self._suitable: list[_Candidate] = []  # a heap
        self._terms: dict[object, Terms | None] = {}
        self._serial = count()

    def terms(self, offer: Offer, time_is_up: Callable[[], bool]) -> Terms | None:
        likeness = offer.likeness(self._kind)
        if likeness not in self._terms:
            if time_is_up():
                raise OutOfTime(self._kind.owner)
            if len(self._terms) >= _TERMS_REMEMBERED:
                self._terms.clear()
            self._terms[likeness] = offer.terms(self._kind)
        terms = self._terms[likeness]
        return terms if terms and offer.has_room_for(terms) else None

    def best(self, time_is_up: Callable[[], bool]) -> _Candidate | None:
        for name in list(self.unseen):
            offer = self._desks[name].offer
            if offer and (terms := self.terms(offer, time_is_up)):
                # At equal rank, the owner who has been away longest is least likely to return.
                away_since = offer.machine.away_since_ms or float("inf")
                order = (-terms.job_rank, -terms.machine_rank, away_since, name, next(self._serial))
                heapq.heappush(self._suitable, _Candidate(order, offer, terms))
            self.unseen.remove(name)
        while self._suitable:
            offer = self._suitable[0].offer
            if self._desks[offer.machine.name].offer is offer:
                return self._suitable[0]
            heapq.heappop(self._suitable)
        return None


class Matchmaker:
    def __init__(self, state: PoolState, limits: Limits) -> None:
        self._state = state
        self._limits = limits
        self.desks = {name: Desk(record) for name, record in state.machines.items()}
        self._changed: set[str] = set()
        self._open: set[str] = set()  # the desktops that have an offer
        self._searches: dict[Kind, _Search] = {}
        self._cpus_in_use: Counter[str] = Counter()
        self._overruns: Counter[str] = Counter()  # by user, since a search last came to its end
        read = frozenset[str]().union(*(desk.reads for desk in self.desks.values()))
        self._waiting = Waiting(state, read)
        for job in state.jobs.values():
            self._occupy(job, state.clusters[ids.split_id(job.id)[0]], taking=True)

    def jobs_on(self, machine: str) -> list[JobRecord]:
        desk = self.desks.get(machine)
        return [self._state.jobs[job] for job in desk.attempts] if desk else []

    def waiting_kinds(self) -> list[Kind]:
        return self._in_turn(self._waiting.heads())

    def set_available(self, machine: str, sample: Sample | None) -> None:
        """A desktop gets jobs only while it has a sample, which comes with its heartbeat."""
        desk = self.desks.get(machine)
        if desk and desk.sample != sample:
            desk.sample = sample
            self._changed.add(machine)

    def time_passed(self) -> None:
        waiting = self._waiting.kinds.values()
        for_all = any(kind.reads_clock for kind in waiting)
        self._changed.update(n for n, desk in self.desks.items() if for_all or desk.reads_clock)

    def follow(self, step: Step) -> None:
        fact = step.logged.fact
        if isinstance(fact, facts.AboutMachine):
            self._follow_machine(fact.machine)
        elif step.cluster and isinstance(fact, facts.JobsSubmitted):
            self._waiting.add_untouched(step.cluster, self._state.procs[fact.cluster])
        elif step.cluster:
            for before, after in step.changes:
                if bool(before.attempt) != bool(after.attempt):
                    self._occupy(before, step.cluster, taking=False)
                    self._occupy(after, step.cluster, taking=True)
                if after.status == "idle" and after.attempts:
                    self._waiting.add_again(after)
            if isinstance(fact, facts.JobsReleased):
                self._waiting.add_untouched(step.cluster, fact.procs)

    def _follow_machine(self, name: str) -> None:
        record = self._state.machines[name]
        if name in self.desks:
            self.desks[name].update(record)
        else:
            self.desks[name] = Desk(record)
        self._changed.add(name)
        reads = self.desks[name].reads
        if not reads <= self._waiting.machines_read:  # it may tell apart jobs that were one kind
            self._waiting = Waiting(self._state, self._waiting.machines_read | reads)

    def _occupy(self, job: JobRecord, cluster: ClusterRecord, taking: bool) -> None:
        if attempt := job.attempt:
            attempts = self.desks[attempt.machine].attempts
            if taking:
                attempts[job.id] = attempt
            else:
                del attempts[job.id]
            self._cpus_in_use[cluster.owner] += attempt.cpus if taking else -attempt.cpus
            self._limits.count(needs_of(cluster, job), taking)
            self._changed.add(attempt.machine)

    def propose(self, now_ms: int, time_is_up: Callable[[], bool]) -> facts.JobMatched | None:
        """One match. Have the matchmaker follow it before asking for the next."""
        if not (self._waiting.kinds and (self._changed or self._open)):
            return None
        heads = self._waiting.heads()
        self._look_again(heads, now_ms)
        try:
            matched = self._search(heads, time_is_up) if self._open else None
        except OutOfTime as overrun:
            self._overruns[overrun.args[0]] += 1  # so slow expressions delay their own user only
            raise
        if matched is None:
            self._overruns.clear()
        return matched

    def _search(
        self, heads: dict[Kind, Run], time_is_up: Callable[[], bool]
    ) -> facts.JobMatched | None:
        for kind in self._in_turn(heads):
            if candidate := self._searches[kind].best(time_is_up):
                favourite = self._favourite_of(candidate, kind, heads, time_is_up)
                _, offer, terms = self._searches[favourite].best(time_is_up) or candidate
                run = heads[favourite]
                job, machine = ids.job_id(run.cluster, run.first), offer.machine.name
                return facts.JobMatched(
                    job,
                    run.attempts + 1,
                    machine,
                    offer.slot,
                    terms.cpus,
                    terms.memory_mb,
                    terms.disk_kb,
                )
        return None

    def _look_again(self, heads: dict[Kind, Run], now_ms: int) -> None:
        if any(kind.reads_clock and kind not in self._searches for kind in heads):
            self._changed |= self._open  # their offers may be hours old
        self._searches = {
            kind: self._searches.get(kind) or _Search(kind, self.desks) for kind in heads
        }
        if not heads:
            return
        for name in self._changed:
            self.desks[name].renew_offer(now_ms)
            (self._open.add if self.desks[name].offer else self._open.discard)(name)
        for search in self._searches.values():
            search.unseen |= self._changed & self._open
        self._changed.clear()

    def _in_turn(self, heads: dict[Kind, Run]) -> list[Kind]:
        """The user with the fewest CPUs first. Priority orders only a user's own jobs.

        A kind that is at a concurrency limit has no turn.
        """
        oldest: dict[str, int] = {}
        for kind, run in heads.items():
            oldest[kind.owner] = min(oldest.get(kind.owner, run.cluster), run.cluster)
        turn = {
            user: (self._overruns[user], self._cpus_in_use[user], oldest[user]) for user in oldest
        }
        allowed = [kind for kind in heads if not kind.needs or self._limits.allow(kind.needs)]
        return sorted(allowed, key=lambda kind: (turn[kind.owner], heads[kind]))

    def _favourite_of(
        self,
        candidate: _Candidate,
        kind: Kind,
        heads: dict[Kind, Run],
        time_is_up: Callable[[], bool],
    ) -> Kind:
        """A waiting job that the machine ranks higher goes first, to wherever it likes best."""
        if not self.desks[candidate.offer.machine.name].ranks_jobs:
            return kind
        favourite, highest = kind, candidate.terms.machine_rank
        for rival in self._in_turn(heads):
            terms = self._searches[rival].terms(candidate.offer, time_is_up)
            if terms and terms.machine_rank > highest:
                favourite, highest = rival, terms.machine_rank
        return favourite
