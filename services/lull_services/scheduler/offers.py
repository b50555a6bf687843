"""What a desktop has to offer, and what it and a kind of job think of each other."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from lull_events import ads
from lull_events.measures import Sample
from lull_events.records import Attempt, MachineRecord
from lull_formats import classad, policy
from lull_formats.classad.tree import Scalar
from lull_services.scheduler.waiting import Kind


class Terms(NamedTuple):
    job_rank: float
    machine_rank: float
    cpus: int
    memory_mb: int
    disk_kb: int


class Offer:
    """A desktop's lowest free slot, at one moment. Any change makes a new offer."""

    def __init__(self, desk: "Desk", sample: Sample, now_ms: int) -> None:
        attempts = desk.attempts.values()
        taken = {attempt.slot for attempt in attempts}
        self.machine = desk.record
        self.slot = next(number for number in count(1) if number not in taken)
        self._now_s = now_ms // 1000
        self._static = desk.ad
        values = ads.free_slot(desk.record, sample, self.slot, now_ms)
        self._values: dict[str, Scalar] = {name.lower(): value for name, value in values.items()}
        self.ad = ads.with_values(desk.ad, values)
        self.cpus = self._total("cpus") - sum(attempt.cpus for attempt in attempts)
        self.memory_mb = self._total("memory") - sum(attempt.memory_mb for attempt in attempts)
        self.disk_kb = sample.disk_kb - sum(attempt.disk_kb for attempt in attempts)

    def _total(self, name: str) -> int:
        return policy.amount(name, self.ad, None, self._now_s) or 0

    def likeness(self, kind: Kind) -> object:
        """Offers that are equal in this get the same terms from that kind."""
        if "*" in kind.reads:
            return self
        seen = [self._values.get(name, self._static.get(name)) for name in kind.reads]
        return (*seen, self._now_s if "currenttime" in kind.reads else 0)

    def terms(self, kind: Kind) -> Terms | None:
        job, machine, now_s = kind.ad, self.ad, self._now_s
        if not (classad.accepts(job, machine, now_s) and policy.admits(machine, job, now_s)):
            return None
        cpus = policy.amount("requestcpus", job, machine, now_s)
        memory_mb = policy.amount("requestmemory", job, machine, now_s)
        disk_kb = policy.amount("requestdisk", job, machine, now_s) if kind.reserves_disk else 0
        if cpus is None or memory_mb is None or disk_kb is None:
            return None
        ranks = classad.rank(job, machine, now_s), classad.rank(machine, job, now_s)
        return Terms(*ranks, max(cpus, 1), memory_mb, disk_kb)

    def has_room_for(self, terms: Terms, without: Iterable[Attempt] = ()) -> bool:
        cpus, memory_mb, disk_kb = self.cpus, self.memory_mb, self.disk_kb
        for gone in without:
            cpus, memory_mb = cpus + gone.cpus, memory_mb + gone.memory_mb
            disk_kb += gone.disk_kb
        return (
            terms.cpus <= cpus and terms.memory_mb <= memory_mb and terms.disk_kb <= max(disk_kb, 0)
        )


class Desk:
    """A machine as the matchmaker keeps it."""

    def __init__(self, record: MachineRecord) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.sample: Sample | None = None  # None while it is not to be given jobs
        self.offer: Offer | None = None
        self.update(record)

    def update(self, record: MachineRecord) -> None:
        self.record = record
        self.ad = classad.parse_attributes(record.ad)
        named = frozenset[str]().union(*map(classad.names_in, self.ad.values()))
        self.reads = named | {*policy.MACHINE_ROOTS}
        self.reads_clock = not named.isdisjoint({"*", *ads.CLOCK_ATTRIBUTES})
        self.ranks_jobs = "rank" in self.ad and bool(classad.names_in(self.ad["rank"]))

    def renew_offer(self, now_ms: int) -> None:
        offer = Offer(self, self.sample, now_ms) if self.sample and self.record.online else None
        self.offer = offer if offer and offer.cpus > 0 else None
