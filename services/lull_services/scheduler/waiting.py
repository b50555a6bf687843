"""The idle jobs, grouped into kinds that every machine judges alike."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from lull_events import ads, ids
from lull_events.records import ClusterRecord, JobRecord, PoolState
from lull_formats import classad, policy


class Run(NamedTuple):
    """Neighbouring jobs of one cluster. Runs sort in the order in which they should start."""

    negative_priority: int
    cluster: int
    first: int
    stop: int
    attempts: int  # that each has had; after one more it is in line under another run


class Kind:
    """One user's jobs that agree in every attribute that some expression reads."""

    def __init__(self, owner: str, ad: classad.Ad, reads: frozenset[str]) -> None:
        self.owner = owner
        self.ad = ad
        self.reads = reads
        own_reads = classad.attributes_read(policy.JOB_ROOTS, ad)
        self.reads_clock = not own_reads.isdisjoint({"*", *ads.CLOCK_ATTRIBUTES})
        self.runs: list[Run] = []  # a heap

    def first(self, state: PoolState) -> Run | None:
        """Jobs are not taken out when they start, are held or go; they are skipped here."""
        while self.runs:
            run = self.runs[0]
            job = state.job(run.cluster, run.first)
            if job and job.status == "idle" and job.attempts == run.attempts:
                return run
            if run.first + 1 < run.stop and run.cluster in state.clusters:
                heapq.heapreplace(self.runs, run._replace(first=run.first + 1))
            else:
                heapq.heappop(self.runs)
        return None


class Waiting:
    def __init__(self, state: PoolState, machines_read: frozenset[str]) -> None:
        """`machines_read` is every name in any machine's expressions."""
        self.machines_read = machines_read
        self.kinds: dict[object, Kind] = {}
        self._state = state
        for cluster, procs in state.procs.items():
            self.add_untouched(state.clusters[cluster], procs)
        for job in state.jobs.values():
            if job.status == "idle" and job.attempts:
                self.add_again(job)

    def add_untouched(self, cluster: ClusterRecord, procs: ids.Ranges) -> None:
        """Jobs that have never been matched. A plain cluster is one run, whatever its size."""
        known: dict[object, tuple[Kind, int]] = {}
        for start, stop in procs:
            for likeness, first, end in self._alike(cluster, start, stop):
                if likeness not in known:
                    job = JobRecord(ids.job_id(cluster.id, first), cluster.submitted_ms)
                    known[likeness] = self._classify(cluster, job)
                kind, priority = known[likeness]
                heapq.heappush(kind.runs, Run(-priority, cluster.id, first, end, 0))

    def add_again(self, job: JobRecord) -> None:
        cluster, proc = ids.split_id(job.id)
        kind, priority = self._classify(self._state.clusters[cluster], job)
        heapq.heappush(kind.runs, Run(-priority, cluster, proc, proc + 1, job.attempts))

    def heads(self) -> dict[Kind, Run]:
        """The first job of each kind. Kinds that have run out are forgotten."""
        firsts = {key: kind.first(self._state) for key, kind in self.kinds.items()}
        self.kinds = {key: kind for key, kind in self.kinds.items() if firsts[key]}
        return {self.kinds[key]: run for key, run in firsts.items() if run}

    def _alike(
        self, cluster: ClusterRecord, start: int, stop: int
    ) -> Iterator[tuple[object, int, int]]:
        """Cut a range of jobs wherever something that matters differs from one to the next."""
        table = cluster.ads
        read = {*policy.JOB_ROOTS, "jobprio", *self.machines_read}
        for _, text in table.samples():
            if not (text[0] == '"' and text.count('"') == 2 and text[-1] == '"'):
                read |= classad.names_in(classad.parse(text))
        telling = [name for name in table.varying() if "*" in read or name.lower() in read]
        by_number = not read.isdisjoint({"*", "procid"})
        if not (telling or by_number):
            yield (), start, stop
            return

        def likeness(proc: int) -> object:
            return proc if by_number else tuple([table.cell(name, proc) for name in telling])

        for shared, group in groupby(range(start, stop), likeness):
            procs = list(group)
            yield shared, procs[0], procs[-1] + 1

    def _classify(self, cluster: ClusterRecord, job: JobRecord) -> tuple[Kind, int]:
        texts = {name.lower(): text for name, text in ads.job_ad(cluster, job).items()}
        ad = classad.parse_attributes(texts)
        reads = classad.attributes_read({*policy.JOB_ROOTS, *self.machines_read}, ad)
        telling = frozenset(item for item in texts.items() if "*" in reads or item[0] in reads)
        key = (cluster.owner, telling)
        if key not in self.kinds:
            self.kinds[key] = Kind(cluster.owner, ad, reads)
        priority = classad.lookup("jobprio", ad)
        return self.kinds[key], priority if isinstance(priority, int) else 0
