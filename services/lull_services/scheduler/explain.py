"""Why a job waits, from the same offers, limits and turns by which the matchmaker decides."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from lull_events import ads, ids
from lull_events.measures import Sample
from lull_events.records import ClusterRecord, JobRecord, PoolState
from lull_events.reports import Cause, Code, Explanation
from lull_formats import classad, policy
from lull_services.scheduler import clauses
from lull_services.scheduler.matchmaker import Matchmaker
from lull_services.scheduler.offers import Desk, Offer
from lull_services.scheduler.search import TimeIsUp
from lull_services.scheduler.waiting import Kind

_Item = TypeVar("_Item")

_KINDS_CHECKED = 20  # of a new cluster
_RIVALS_CHECKED = 200
_TIME_OF_DAY = ads.CLOCK_ATTRIBUTES - policy.PRESENCE
_PAUSES = {
    "lease_ended": "its desktop has lost touch with the pool",
    "worker_silent": "its desktop's worker has stopped",
    "battery": "the machine is on battery",
    "load": "the owner's programs are using the machine",
    "program": "a program of the owner's is running",
    "owner pause": "the owner has paused the machine",
    "allowed hours": "it is outside the machine's allowed hours",
    "unseen": "the owner counts as present, because no source can see whether they are",
    "policy": "the machine's policy says so",
    None: "the machine's policy says so",
}


class _Look(NamedTuple):
    """A desktop as it is, and as it would be with nobody and nothing else on it."""

    desk: Desk
    now: Offer
    at_best: Offer

    @classmethod
    def at(cls, desk: Desk, now_ms: int) -> "_Look":
        sample = desk.sample or Sample(disk_kb=2**52)  # while it is away, its disk is unknown
        quiet = Sample(disk_kb=sample.disk_kb, utc_offset_s=sample.utc_offset_s)
        empty = desk.emptied(replace(desk.record, away_since_ms=0))
        return cls(desk, Offer(desk, sample, now_ms), Offer(empty, quiet, now_ms))

    def passes(self, clause: clauses.Clause, job: classad.Ad) -> bool:
        return any(clause.holds(job, offer.ad, offer.now_s) for offer in (self.at_best, self.now))

    def start_refuses(self, job: classad.Ad) -> bool:
        """For what the job is, and not for the time of day or the owner's sake."""
        if not classad.attributes_read(["start"], self.desk.ad).isdisjoint(_TIME_OF_DAY):
            return False
        return not any(classad.accepts(o.ad, job, o.now_s) for o in (self.at_best, self.now))


class Explainer:
    def __init__(
        self, state: PoolState, matchmaker: Matchmaker, now_ms: int, time_is_up: TimeIsUp
    ) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._now_ms = now_ms
        self._time_is_up = time_is_up

    def warnings_on(self, cluster: ClusterRecord) -> list[str]:
        """For a new cluster: about the first of its jobs that no known machine could ever run."""
        for proc in self._in_time(self._matchmaker.waiting.unlike(cluster, _KINDS_CHECKED)):
            job = JobRecord(ids.job_id(cluster.id, proc), cluster.submitted_ms)
            kind = Kind.of(cluster, job)
            if self._is_hopeless(kind):
                causes = self._about_machines(job, kind)[0]
                worst = max((cause.machines or 0 for cause in causes), default=0)
                decisive = worst == len(self._matchmaker.desks)
                told = [c.text for c in causes if not decisive or c.machines == worst][:3]
                return [f"no known machine can ever run job {job.id}. {'; '.join(told)}"]
        return []

    def _in_time(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Anybody's expressions may be slow, and nobody else is served meanwhile."""
        return takewhile(lambda _: not self._time_is_up(), items)

    def _is_hopeless(self, kind: Kind) -> bool:
        lasting = [clause for clause in clauses.clauses_of(kind.ad) if clause.is_lasting]
        for desk in self._matchmaker.desks.values():
            look = _Look.at(desk, self._now_ms)
            suits = all(look.passes(clause, kind.ad) for clause in self._in_time(lasting))
            suits = suits and policy.trusts(kind.ad, desk.ad)
            if self._time_is_up() or (
                suits and desk.can_pin(kind) and not look.start_refuses(kind.ad)
            ):
                return False
        return bool(self._matchmaker.desks)

    def explain(self, cluster: ClusterRecord, job: JobRecord) -> Explanation:
        if job.status != "idle":
            return Explanation(job.id, job.status, _where_it_stands(job))
        if not self._matchmaker.desks:
            return Explanation(job.id, "idle", "is waiting: no machine has joined the pool yet.")
        kind = Kind.of(cluster, job)
        causes, within_reach = self._about_machines(job, kind)
        if not within_reach and self._is_hopeless(kind):
            summary = "is waiting, and no known machine can ever run it."
            return Explanation(job.id, "idle", summary, causes)
        in_queue = list(self._about_the_queue(cluster, job, kind, within_reach))
        is_next = not in_queue and any(cause.code == "free" for cause in causes)
        summary = "is about to start." if is_next else "is waiting."
        return Explanation(job.id, "idle", summary, in_queue + causes)

    def _about_machines(self, job: JobRecord, kind: Kind) -> tuple[list[Cause], list[Offer]]:
        """With the offers of those that would take it if they had room."""
        exclusions = [
            clauses.Exclusion(clause, kind.ad, self._now_ms // 1000)
            for clause in self._in_time(clauses.clauses_of(kind.ad))
        ]
        others: Counter[tuple[Code, str]] = Counter()
        within_reach, seen = [], 0
        for desk in self._in_time(self._matchmaker.desks.values()):
            look = _Look.at(desk, self._now_ms)
            failing = [
                one for one in self._in_time(exclusions) if not look.passes(one.clause, kind.ad)
            ]
            if self._time_is_up():
                break
            seen += 1
            for exclusion in failing:
                exclusion.add(look.at_best.ad)
            if not failing:
                others[found := self._about_one(look, job, kind)] += 1
                within_reach += [look.now] * (found[0] in ("busy", "kept_free", "free"))
        causes = [
            Cause("requirements", one.in_words(seen), one.machines)
            for one in exclusions
            if one.machines
        ]
        causes += (
            Cause(code, f"{count} of {seen} machine{'s' * (seen != 1)}: {text}", count)
            for (code, text), count in others.items()
        )
        causes.sort(key=lambda cause: -(cause.machines or 0))
        if seen < (total := len(self._matchmaker.desks)):
            causes.append(
                Cause("incomplete", f"there was time for only {seen} of {total} machines")
            )
        return causes, within_reach

    def _about_one(self, look: _Look, job: JobRecord, kind: Kind) -> tuple[Code, str]:
        desk, offer = look.desk, look.now
        name = desk.record.name
        if not policy.trusts(kind.ad, desk.ad):
            return "guest", "the machine is a guest, and the job does not say allow_guest = true"
        if "refused" in desk.ad:
            return "offline", "the machine's worker is of a version that the server does not know"
        if look.start_refuses(kind.ad):
            return "start", "the machine's START refuses this job"
        if not desk.can_pin(kind):
            return "pinning", "the machine's real CPUs cannot hold the job's pinned tasks"
        if not (desk.sample and desk.record.online):
            return "offline", "the machine is off, or out of reach"
        if desk.most_jobs is not None and not desk.takes_jobs:
            return "set_aside", "the machine is set aside, because jobs failed there"
        terms = offer.terms(kind)
        if not (terms and offer.free.holds(terms.room)):
            at_best = look.at_best.terms(kind)
            is_reduced = not (terms and offer.whole.holds(terms.room))
            if is_reduced and (sign := self._sign_of_owner(desk, desk.sample, offer)):
                return sign
            if kind.pin_flags and at_best and not offer.cpus_for(kind):
                return "busy", "other pinned jobs have the real CPUs that it needs"
            if desk.attempts and at_best:
                if offer.whole.cpus < look.at_best.whole.cpus and (
                    sign := self._sign_of_owner(desk, desk.sample, offer)
                ):
                    share = f"{offer.whole.cpus} of its {look.at_best.whole.cpus} CPUs"
                    return "busy", f"the machine is busy, and lends only {share}: {sign[1]}"
                return "busy", "the machine is busy with other jobs"
            return "start", "the machine's policy, or the job's own, does not allow it now"
        if self._matchmaker.shunning.get(job.id) == name:
            return "failed_there", "the job has just failed there, and waits for another machine"
        if name in self._matchmaker.kept_off.get(ids.split_id(job.id)[0], ()):
            return "failed_there", "this cluster's jobs keep failing there, and start slowly"
        if (kept := self._matchmaker.kept_free.get(name)) and not (
            offer.free.minus(kept).holds(terms.room)
        ):
            return "kept_free", "room is being kept for a larger job, whose turn it is"
        return "free", "the machine is free for it"

    def _sign_of_owner(self, desk: Desk, sample: Sample, offer: Offer) -> tuple[Code, str] | None:
        if closed := policy.closed_by(offer.ad, offer.now_s):
            return ("owner" if closed == "owner pause" else "hours"), _PAUSES[closed]
        if sample.memory_is_low:
            return "load", "the machine is low on memory"
        reads, away_since_ms = desk.reads, desk.record.away_since_ms
        minds_presence = not reads.isdisjoint(policy.PRESENCE)
        if minds_presence and away_since_ms is None:
            return "owner", _PAUSES["unseen"] if sample.unseen else "the owner is at the machine"
        signs = {
            "battery": sample.on_battery and "onbattery" in reads,
            "program": sample.owner_program and "ownerprogramrunning" in reads,
        }
        if sign := next((sign for sign, shows in signs.items() if shows), None):
            return "owner", _PAUSES[sign]
        long_gone = Offer(desk.emptied(replace(desk.record, away_since_ms=0)), sample, self._now_ms)
        if "loadavg" in reads and policy.kept_for_owner(long_gone.ad, offer.now_s):
            return "load", _PAUSES["load"]
        is_waiting = policy.kept_for_owner(offer.ad, offer.now_s) or long_gone.whole != offer.whole
        if minds_presence and is_waiting:
            return "owner", "the owner was at the machine a short while ago"
        return None

    def _about_the_queue(
        self, cluster: ClusterRecord, job: JobRecord, kind: Kind, offers: list[Offer]
    ) -> Iterator[Cause]:
        matchmaker, proc = self._matchmaker, ids.split_id(job.id)[1]
        if not job.attempts and matchmaker.waiting.is_held_back(cluster.id, proc):
            yield Cause("not_yet_in_line", "max_idle or max_materialize holds it back for now")
        for name, in_use, limit in matchmaker.limits.exceeded(kind.needs):
            text = f"the concurrency limit {name} is {limit:g}, and {in_use:g} are in use"
            yield Cause("concurrency_limit", text)
        cpus = policy.amount("requestcpus", kind.ad, None, self._now_ms // 1000) or 1
        for group, most, held in matchmaker.shares(self._now_ms).caps(kind.owner, kind.group):
            if held + cpus > most:
                whose = f"the quota of group {group}" if group else f"the ceiling for {kind.owner}"
                text = f"{whose} is {most:g} CPUs, {held} are in use, and the job needs {cpus}"
                yield Cause("quota" if group else "ceiling", text)
        if offers:
            yield from self._ahead(job, kind, cluster.number("JobPrio", proc) or 0, offers)

    def _ahead(
        self, job: JobRecord, kind: Kind, priority: int, offers: list[Offer]
    ) -> Iterator[Cause]:
        """Only jobs that could have the same machines count."""
        place = (-priority, *ids.split_id(job.id))
        users: dict[str, None] = {}
        own = None
        shares = self._matchmaker.shares(self._now_ms)
        for rival in self._matchmaker.waiting_kinds(self._now_ms)[:_RIVALS_CHECKED]:
            run = rival.first(self._state)
            is_ours = (rival.owner, rival.group) == (kind.owner, kind.group)
            if self._time_is_up() or not run or (is_ours and run[:3] >= place):
                break
            fitting = (t for o in offers[:5] if (t := o.terms(rival)) and o.whole.holds(t.room))
            if any(shares.allow(rival, terms.room.cpus) for terms in fitting):
                if rival.owner == kind.owner:
                    own = own or ids.job_id(run.cluster, run.first)
                elif own is None:
                    users[rival.owner] = None
        if users:
            names = ", ".join(list(users)[:5]) + ", ..." * (len(users) > 5)
            yield Cause("fair_share", f"others are ahead of you by fair share: {names}")
        if own:
            yield Cause("own_jobs", f"your own jobs are ahead of it, beginning with {own}")


def _where_it_stands(job: JobRecord) -> str:
    attempt = job.attempt
    if job.fate == "held":
        return f"is held: {job.reason}"
    if job.fate == "completed":
        return "has completed. Its leave_in_queue keeps it listed until it is removed."
    assert attempt, "a removed job without an attempt has left"
    if attempt.stop_reason is not None:
        return f"is being stopped on {attempt.machine}: {attempt.stop_reason}"
    if attempt.paused:
        why = _PAUSES.get(attempt.pause_reason, "the owner is at the machine")
        return f"is frozen on {attempt.machine}: {why}."
    return f"is {'running' if attempt.started else 'starting'} on {attempt.machine}."
