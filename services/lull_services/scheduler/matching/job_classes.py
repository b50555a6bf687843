"""Job classes: jobs that every machine judges alike, so that matching one stands for all."""

import heapq
import sys
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from lull_events.model import ads, ids
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_formats import classad, policy, resources, slotless
from lull_formats.submit import DEFAULT_DISK
from lull_formats.submit.pinning import PIN_FLAGS
from lull_services.scheduler.matching.clauses import text_of
from lull_services.scheduler.matching.limits import needs_of

# The job's attributes that matching reads. Their expressions lead to the others.
ROOTS = (
    *policy.JOB_ROOTS,
    "requestdisk",
    "pinflags",
    "filesystemdomain",
    "inputsstaged",
    "wanttransferpluginmethods",
    "concurrencylimits",
    "acctgroup",
    "accountinggroup",
    "niceuser",
    "acctgroupuser",
    *slotless.ROOTS,
    *resources.JOB_ROOTS,
)
_DEFAULT_DISK = classad.parse(DEFAULT_DISK).tree


class Submitter(NamedTuple):
    owner: str
    group: str
    is_nice: bool  # the jobs come after all others, whatever the user's share


class JobRange(NamedTuple):
    """Neighbouring jobs of one cluster. Ranges sort in the order in which they should start."""

    negative_priority: int
    cluster: int
    first: int
    stop: int
    attempts: int  # the attempts that each job has had; after another it is queued in a new range

    @property
    def first_id(self) -> str:
        return ids.job_id(self.cluster, self.first)

    def is_waiting(self, state: PoolState) -> bool:
        """Whether the range's first job is still waiting."""
        job = state.job(self.cluster, self.first)
        return job is not None and self._waits(job) and job.id not in state.ahead

    def from_first_waiting(self, state: PoolState) -> "JobRange | None":
        """The range without the jobs at its start that no longer wait. None if none waits."""
        groups = state.groups_of(self.cluster, [(self.first, self.stop)])
        idle = (range(job.proc, job.proc + count) for job, count in groups if self._waits(job))
        procs = chain.from_iterable(idle)
        here = (proc for proc in procs if ids.job_id(self.cluster, proc) not in state.ahead)
        return next((self._replace(first=proc) for proc in here), None)

    def _waits(self, job: JobRecord) -> bool:
        return job.status == "idle" and job.attempts == self.attempts


class JobClass:
    """One user's jobs that agree in every attribute that some expression reads."""

    def __init__(
        self, cluster: ClusterRecord, job: JobRecord, ad: classad.Ad, reads: frozenset[str]
    ) -> None:
        self.sender = cluster.owner
        self.owner = cluster.charged_user(job.proc)
        self.group = cluster.accounting_group(job.proc)
        is_nice = "niceuser" in ad and classad.is_true(classad.lookup("niceuser", ad))
        self.submitter = Submitter(self.owner, self.group, is_nice)
        self.is_skipped, self.is_local = slotless.is_skipped(ad), slotless.is_local(ad)
        self.ad = ad
        self.reads = reads
        self.needs = needs_of(cluster, job)
        self.pin_flags = cluster.string(PIN_FLAGS, job.proc)  # empty unless the job is pinned
        self.avoided: frozenset[str] = frozenset()  # machines
        # The default is only a guess, and would keep cores idle on a desktop with little disk.
        self.reserves_disk = "requestdisk" in ad and ad["requestdisk"].tree != _DEFAULT_DISK
        own_reads = classad.attributes_read(ROOTS, ad)
        self.reads_clock = not own_reads.isdisjoint({"*", *ads.CLOCK_ATTRIBUTES})
        self.ranges: list[JobRange] = []  # a heap
        self.texts: Mapping[str, str] = {}  # of its ad
        self.named_by_machines: frozenset[str] = frozenset()
        self.depends_on_slot = True  # whether the match with a machine may depend on the slot

    def key_of(self, expr: classad.Expr) -> str:
        """A cache key for the expression and all that it may read of the job."""
        reads = classad.attributes_read(classad.names_in(expr) | self.named_by_machines, self.ad)
        known = sorted(item for item in self.texts.items() if "*" in reads or item[0] in reads)
        return sys.intern(repr((text_of(expr), known)))

    @classmethod
    def of(cls, cluster: ClusterRecord, job: JobRecord) -> "JobClass":
        """The class of a single job, which is not added to the queue."""
        return cls(cluster, job, classad.parse_attributes(ads.job_ad(cluster, job)), frozenset())

    def first(self, state: PoolState) -> JobRange | None:
        """The first waiting job. Jobs that no longer wait are removed from the heap only here."""
        while self.ranges:
            jobs = self.ranges[0]
            if jobs.is_waiting(state):
                return jobs
            if later := jobs.from_first_waiting(state):
                heapq.heapreplace(self.ranges, later)
            else:
                heapq.heappop(self.ranges)
        return None
