"""Proposes which job starts where. It follows the facts, and never writes any.

Work is done when something changes, not on a cycle.
"""

from collections import Counter, deque
from collections.abc import Set
from itertools import islice

from lull_events import facts, ids
from lull_events.measures import Sample
from lull_events.records import ClusterRecord, JobRecord, PoolState
from lull_formats.config import PoolSettings
from lull_services.scheduler.limits import Limits, needs_of
from lull_services.scheduler.offers import Desk, Offer, Room
from lull_services.scheduler.search import Candidate, OutOfTime, Search, TimeIsUp, fits
from lull_services.scheduler.shares import Shares
from lull_services.scheduler.waiting import Kind, Run, Waiting
from lull_services.state import Step

# Small jobs may pass a large one this often for each CPU that it needs. Then room is kept for it.
OVERTAKES_PER_CPU = 2
SHUN_TICKS = 30  # for this long a job that is to be retried keeps off the machine where it failed
_ALTERNATIVES_TRIED = 20
_EVERYTHING = Room(2**62, 0, 0, 0)


class Matchmaker:
    def __init__(self, state: PoolState, settings: PoolSettings) -> None:
        self._state = state
        self._settings = settings
        self.limits = Limits(settings)
        self.desks = {name: Desk(record) for name, record in state.machines.items()}
        self.kept_free: dict[str, Room] = {}  # for large jobs, as of the last search
        self.shunning: dict[str, str] = {}  # the machine, by job
        self.kept_off: dict[int, dict[str, int]] = {}  # a cluster's machines, with the ticks left
        self._shuns_end: deque[tuple[int, str]] = deque()
        self._ticks = 0
        self._changed: set[str] = set()
        self._open: set[str] = set()  # the desktops that have an offer
        self._pool_cpus = 0
        self._searches: dict[Kind, Search] = {}
        self._overruns: Counter[str] = Counter()  # by user, since a search last came to its end
        self.running: dict[int, set[str]] = {}  # by cluster
        read = frozenset[str]().union(*(desk.reads for desk in self.desks.values()))
        for job in state.jobs.values():
            if job.attempt:
                self._occupy(job, state.clusters[ids.split_id(job.id)[0]])
        self.waiting = Waiting(state, read, self.running)

    def jobs_on(self, machine: str) -> list[JobRecord]:
        desk = self.desks.get(machine)
        return [self._state.jobs[job] for job in desk.attempts] if desk else []

    def shares(self, now_ms: int) -> Shares:
        self._renew_offers(now_ms)
        return Shares(self._state, self._settings.shares, self._pool_cpus, now_ms)

    def waiting_kinds(self, now_ms: int) -> list[Kind]:
        return self._in_turn(self.waiting.heads(), self.shares(now_ms))

    def set_available(self, machine: str, sample: Sample | None) -> None:
        """A desktop gets jobs only while it has a sample, which comes with its heartbeat."""
        desk = self.desks.get(machine)
        if desk and desk.sample != sample:
            desk.sample = sample
            self._changed.add(machine)

    def limit_jobs(self, machine: str, most: int | None) -> None:
        if self.desks[machine].most_jobs != most:
            self.desks[machine].most_jobs = most
            self._changed.add(machine)

    def time_passed(self) -> None:
        for_all = any(kind.reads_clock for kind in self.waiting.kinds.values())
        self._changed.update(n for n, desk in self.desks.items() if for_all or desk.reads_clock)
        self._ticks += 1
        self.kept_off = {
            cluster: left
            for cluster, machines in self.kept_off.items()
            if (left := {name: ticks - 1 for name, ticks in machines.items() if ticks > 1})
        }
        while self._shuns_end and self._shuns_end[0][0] <= self._ticks:
            job_id = self._shuns_end.popleft()[1]
            job = self._state.jobs.get(job_id)
            if self.shunning.pop(job_id, None) and job and job.status == "idle":
                self.waiting.add_again(job)

    def follow(self, step: Step) -> None:
        fact, cluster = step.logged.fact, step.cluster
        if isinstance(fact, facts.AboutMachine):
            self._follow_machine(fact.machine)
        elif isinstance(fact, facts.ClockSet):
            for name in self._state.machines:
                self._follow_machine(name)
            self.waiting = Waiting(self._state, self.waiting.machines_read, self.running)
        elif cluster and isinstance(fact, facts.JobsSubmitted | facts.JobsUnblocked):
            self.waiting.add_cluster(cluster)
        elif cluster and isinstance(fact, facts.JobsEdited | facts.JobsDeferred):
            self.waiting.sort_again(cluster)
        elif cluster:
            for before, after in step.changes:
                if after.attempt and not before.attempt:
                    self._occupy(after, cluster)
                elif before.attempt and not after.attempt:
                    self._vacate(before, cluster)
                if after.status == "idle" and after.attempts:
                    self.waiting.add_again(after, self._shun(after, cluster, step.logged))
            if isinstance(fact, facts.JobsReleased):
                self.waiting.add_untouched(cluster, fact.procs)

    def _shun(self, job: JobRecord, cluster: ClusterRecord, logged: facts.Logged) -> str:
        """Or a machine that fails everything, and so is always free, would use up its retries."""
        fact = logged.fact
        if isinstance(fact, facts.AboutAttempt) and self.shunning.get(job.id) == fact.machine:
            return fact.machine  # which has just declined it
        if not (isinstance(fact, facts.JobExited) and (fact.exit_code or fact.signal)):
            return ""
        if not self.could_run_elsewhere(Kind.of(cluster, job), {fact.machine}, logged.at_ms):
            return ""
        self.shun(job.id, fact.machine)
        return fact.machine

    def shun(self, job_id: str, machine: str) -> None:
        self.shunning[job_id] = machine
        self._shuns_end.append((self._ticks + SHUN_TICKS, job_id))

    def could_run_elsewhere(self, kind: Kind, machines: Set[str], now_ms: int) -> bool:
        others = (d for name, d in self.desks.items() if d.takes_jobs and name not in machines)
        for desk in islice(others, _ALTERNATIVES_TRIED):
            offer = desk.offer or Offer(desk, desk.sample or Sample(), now_ms)
            if (terms := offer.terms(kind)) and offer.whole.holds(terms.room):
                return True
        return False

    def _follow_machine(self, name: str) -> None:
        record = self._state.machines[name]
        if name in self.desks:
            self.desks[name].update(record)
        else:
            self.desks[name] = Desk(record)
        self._changed.add(name)
        reads = self.desks[name].reads
        if not reads <= self.waiting.machines_read:  # it may tell apart jobs that were one kind
            self.waiting = Waiting(self._state, self.waiting.machines_read | reads, self.running)

    def _occupy(self, job: JobRecord, cluster: ClusterRecord) -> None:
        assert job.attempt
        self.desks[job.attempt.machine].attempts[job.id] = job.attempt
        self.running.setdefault(cluster.id, set()).add(job.id)
        self.limits.take(job.id, needs_of(cluster, job))
        self.shunning.pop(job.id, None)
        self._changed.add(job.attempt.machine)

    def _vacate(self, job: JobRecord, cluster: ClusterRecord) -> None:
        assert job.attempt
        del self.desks[job.attempt.machine].attempts[job.id]
        self.running[cluster.id].remove(job.id)
        if not self.running[cluster.id]:
            del self.running[cluster.id]
        self.limits.give_back(job.id)
        self._changed.add(job.attempt.machine)

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> facts.JobMatched | None:
        """One match. Have the matchmaker follow it before asking for the next."""
        self.kept_free = {}
        if not ((self._changed or self._open) and (heads := self.waiting.heads())):
            return None
        if any(kind.reads_clock and kind not in self._searches for kind in heads):
            self._changed |= self._open  # their offers may be hours old
        self._searches = {k: self._searches.get(k) or Search(k, self.desks) for k in heads}
        shares = self.shares(now_ms)
        try:
            found = self._search(heads, shares, time_is_up) if self._open else None
        except OutOfTime as overrun:
            self._overruns[overrun.args[0]] += 1  # so slow expressions delay their own user only
            raise
        if found is None:
            self._overruns.clear()
            return None
        run, (_, offer, (_, _, room)) = heads[found[0]], found[1]
        job, gpus = ids.job_id(run.cluster, run.first), tuple(offer.gpus[: room.gpus])
        place = (offer.machine.name, offer.slot)
        pinned = offer.cpus_for(found[0])
        number = max(run.attempts, self._state.last_attempt) + 1
        return facts.JobMatched(
            job, number, *place, room.cpus, room.memory_mb, room.disk_kb, gpus, pinned
        )

    def _renew_offers(self, now_ms: int) -> None:
        for name in self._changed:
            desk = self.desks[name]
            self._pool_cpus -= desk.cpus
            desk.renew_offer(now_ms)
            self._pool_cpus += desk.cpus
            (self._open.add if desk.offer else self._open.discard)(name)
        if opened := self._changed & self._open:
            for search in self._searches.values():
                search.unseen |= opened
        self._changed.clear()

    def _search(
        self, heads: dict[Kind, Run], shares: Shares, time_is_up: TimeIsUp
    ) -> tuple[Kind, Candidate] | None:
        kinds = self._in_turn(heads, shares)
        overtaken: list[Search] = []
        saving_up: set[object] = set()  # caps under which a large job waits for its CPUs
        for kind in kinds:
            search = self._searches[kind]
            best = search.best(time_is_up, self._closed_to(heads[kind]))
            if not (wanted := best or search.nearest()):
                continue
            cpus = wanted.terms.room.cpus
            caps = {cap.group or (kind.owner,): cap for cap in shares.caps(kind.owner, kind.group)}
            if not saving_up.isdisjoint(caps) or any(cpus > cap.most for cap in caps.values()):
                continue
            if full := {name for name, cap in caps.items() if cap.held + cpus > cap.most}:
                saving_up |= full
            elif best:
                for other in overtaken:
                    other.overtaken += 1
                search.overtaken = 0
                if not self.desks[best.machine].ranks_jobs:
                    return kind, best
                return self._favourite_of(
                    kind, best, {k: heads[k] for k in kinds}, shares, time_is_up
                )
            elif search.overtaken >= OVERTAKES_PER_CPU * cpus:
                self.kept_free.setdefault(wanted.machine, wanted.terms.room)
            else:
                overtaken.append(search)
        return None

    def _in_turn(self, heads: dict[Kind, Run], shares: Shares) -> list[Kind]:
        """By fair share. A job's priority orders only its user's own jobs.

        A kind that is at a concurrency limit has no turn.
        """
        allowed = [kind for kind in heads if not kind.needs or self.limits.allow(kind.needs)]
        if len(allowed) < 2:
            return allowed
        oldest: dict[str, int] = {}
        for kind, run in heads.items():
            oldest[kind.owner] = min(oldest.get(kind.owner, run.cluster), run.cluster)
        users = {user: (shares.turn_of_user(user), first) for user, first in oldest.items()}
        groups = {group: shares.turn_of_group(group) for group in {kind.group for kind in allowed}}
        return sorted(
            allowed,
            key=lambda k: (self._overruns[k.owner], groups[k.group], users[k.owner], heads[k]),
        )

    def _favourite_of(
        self,
        kind: Kind,
        found: Candidate,
        heads: dict[Kind, Run],
        shares: Shares,
        time_is_up: TimeIsUp,
    ) -> tuple[Kind, Candidate]:
        """A waiting job that the machine ranks higher goes first, to wherever it likes best."""
        favourite, there = kind, found
        for rival, run in heads.items():
            terms = self._searches[rival].terms(found.offer, time_is_up)
            if terms and terms.machine_rank > there.terms.machine_rank:
                candidate = found._replace(terms=terms)
                if fits(candidate, self._closed_to(run)) and shares.allow(rival, terms.room.cpus):
                    favourite, there = rival, candidate
        closed = self._closed_to(heads[favourite])
        return favourite, self._searches[favourite].best(time_is_up, closed) or there

    def _closed_to(self, run: Run) -> dict[str, Room]:
        """The room on each desktop that these jobs may not have."""
        return self.kept_free | dict.fromkeys(self.kept_off.get(run.cluster, ()), _EVERYTHING)
