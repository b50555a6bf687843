"""The idle jobs, each queued in its job class."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from lull_events.model import ads, ids
from lull_events.model.records import THROTTLES, ClusterRecord, JobRecord, PoolState
from lull_formats import classad, policy, resources
from lull_formats.table import Table
from lull_services.scheduler.matching import throttles
from lull_services.scheduler.matching.job_classes import ROOTS, JobClass, JobRange, Submitter
from lull_services.scheduler.matching.parking import Parking
from lull_services.scheduler.part import TimeIsUp

# Jobs that all differ, as with `requirements = ... $(Process)`, cost time and memory one by one.
# So only about this many of a cluster are queued at once, and the rest follow as those start.
# The lookahead queues the runnable jobs that the window would hide.
WINDOW = 2000
_WINDOW_CHARACTERS = 200_000  # of expressions to parse for one window
_WORK_PER_TURN = 400  # in queued ranges; the rest of a window is queued in later turns
_WORK_PER_CLASS = 10
_MOST_GROUPED = 1000  # ranges between two checks of the deadline
_SLOT_ATTRIBUTES = ("*", "slotid", "name")
_SERVICES, _PORT_SUFFIX = resources.SERVICES.lower(), resources.PORT_SUFFIX.lower()


class _Significant(NamedTuple):
    """What makes a cluster's jobs match differently from each other."""

    table: Table  # the ads for which this was computed
    names: list[str]  # the attributes that vary, and that an expression reads
    by_number: bool  # an expression reads the job's own number


_Windows = Iterator[list[JobRange]]
_Resume = tuple[int, list[JobRange]]  # a cluster, and what still waits of its earlier windows


class Waiting:
    def __init__(
        self,
        state: PoolState,
        named_by_machines: frozenset[str],
        running: Mapping[int, Collection[str]],
        avoided: Mapping[str, frozenset[str]],
        withheld: Mapping[int, ids.Ranges],
    ) -> None:
        """`named_by_machines` is every name in any machine's expressions.

        `withheld` has the jobs whose start time has not come, by cluster.
        """
        self.named_by_machines = named_by_machines
        self.machines_read = named_by_machines | {*policy.MACHINE_ROOTS}
        self.changes = 0  # counts every change but the leaving of a class's first job
        self.parking = Parking()
        self.slotless: list[JobClass] = []  # which are not matched, and have no place in the order
        self.classes: dict[object, JobClass] = {}
        self._state = state
        self._running = running
        self._avoided = avoided
        self._withheld = withheld
        self._behind: dict[int, bytearray] = {}  # by cluster and proc: 1 while not yet queued
        self._classes_of: dict[int, set[JobClass]] = {}  # by cluster: where its jobs were queued
        self._significant: dict[int, _Significant] = {}  # by cluster
        self._tried: dict[int, ids.Ranges] = {}  # by cluster: jobs that waited after an attempt
        # For each windowed cluster: its further windows, a range for each queued distinct job, and
        # the number of those at which the next window is queued.
        self._backlog: list[tuple[_Windows, list[JobRange], int]] = []
        self._paused: dict[_Windows, _Resume] = {}  # inside a window, in the order of their turns
        self._held_back: dict[int, int] = {}  # the first such job of each throttled cluster
        self._skipped: dict[int, ids.Ranges] = {}  # its jobs that no machine would take
        for cluster in state.clusters.values():
            self.add_cluster(cluster)
        while self.has_more_to_queue:
            self.queue_more()
        for job in state.jobs.values():
            if job.status == "idle" and job.attempts:
                self.add_again(job)

    def add_cluster(self, cluster: ClusterRecord) -> None:
        if any(map(cluster.ads.has, THROTTLES)):
            self._held_back[cluster.id] = 0
            running = self._running.get(cluster.id, ())
            stop = self._state.first_held_back(cluster.id, len(running))
            if any(ids.split_id(job)[1] >= stop for job in running):  # others were skipped for it
                self._skipped.setdefault(cluster.id, [])
            self._enqueue_under_throttle(cluster.id)
        else:
            self.add_untouched(cluster, self._state.procs[cluster.id])

    def reclassify(self, cluster: ClusterRecord) -> None:
        """Sorts a cluster's jobs into classes again, since an edit may have changed any."""
        self._backlog = [entry for entry in self._backlog if entry[1][0].cluster != cluster.id]
        self._paused = {one: at for one, at in self._paused.items() if at[0] != cluster.id}
        for job_class in self._classes_of.pop(cluster.id, ()):
            job_class.ranges = sorted(
                jobs for jobs in job_class.ranges if jobs.cluster != cluster.id
            )
        self.changes += 1
        self.add_cluster(cluster)
        for job in self._state.jobs_of(cluster.id, self._tried.pop(cluster.id, [])):
            if job.status == "idle":
                self.add_again(job)

    def is_held_back(self, cluster: int, proc: int) -> bool:
        return cluster in self._held_back and proc >= self._held_back[cluster]

    def skip(self, number: int, procs: ids.Ranges) -> None:
        """Takes these jobs of a throttled cluster off the queue, and puts earlier ones back."""
        before = self._skipped.get(number, [])
        if procs or before:
            self._skipped[number] = procs
        back = ids.without(before, procs)
        gone = ids.between(ids.without(procs, before), 0, self._held_back[number])
        if back or gone:
            self.reclassify(self._state.clusters[number])

    def throttled_clusters(self) -> set[int]:
        """The throttled clusters whose jobs differ, so that some may block runnable ones."""
        clusters = filter(None, map(self._state.clusters.get, self._held_back))
        return {one.id for one in clusters if one.id in self._skipped or self._varies(one)}

    def _varies(self, cluster: ClusterRecord) -> bool:
        significant = self._significant_attributes(cluster)
        return bool(significant.names or significant.by_number)

    def _enqueue_under_throttle(self, cluster: int) -> None:
        if cluster not in self._state.clusters:
            del self._held_back[cluster]
            self._skipped.pop(cluster, None)
            return
        before = self._held_back[cluster]
        running, skipped = self._running.get(cluster, ()), self._skipped.get(cluster)
        after = throttles.first_held_back(self._state, cluster, running, skipped)
        if after > before:
            self._held_back[cluster] = after
            procs = ids.between(self._state.procs[cluster], before, after)
            self.add_untouched(self._state.clusters[cluster], procs)

    def distinct(
        self, cluster: ClusterRecord, procs: ids.Ranges, time_is_up: TimeIsUp
    ) -> dict[int, int]:
        """Maps the first proc of each group of equivalent jobs to the size of its group."""
        if self._significant_attributes(cluster).by_number:
            return dict.fromkeys(ids.members(procs), 1)
        groups: dict[object, tuple[int, int]] = {}
        for count, (key_of, first, end) in enumerate(self._equivalent(cluster, procs), 1):
            example, size = groups.get(key_of, (first, 0))
            groups[key_of] = example, size + end - first
            if count % _MOST_GROUPED == 0 and time_is_up():
                groups[None] = procs[-1][1] - 1, 1
                break
        return dict(groups.values())

    def add_untouched(self, cluster: ClusterRecord, procs: ids.Ranges) -> None:
        """Queues jobs that were never matched. A uniform cluster of any size is one range."""
        if cluster.id in self._state.awaited or cluster.id in self._state.workflows:
            return
        stop = self._held_back.get(cluster.id, cluster.ads.count)
        procs = ids.without(ids.between(procs, 0, stop), self._withheld.get(cluster.id, []))
        if cluster.id not in self._behind:
            self._behind[cluster.id] = bytearray(cluster.ads.count)
        for first, end in procs:
            self._behind[cluster.id][first:end] = b"\1" * (end - first)
        windows = self._windows(cluster, ids.without(procs, self._skipped.get(cluster.id, [])))
        self._go_on(windows, cluster.id, [])

    def _go_on(self, windows: _Windows, cluster: int, waiting: list[JobRange]) -> None:
        """Queues the next window, or as much of it as one turn may."""
        if window := next(windows, None):
            self._backlog.append((windows, waiting + window, len(window) // 2))
        elif window is not None:
            self._paused[windows] = cluster, waiting

    @property
    def has_more_to_queue(self) -> bool:
        return bool(self._paused)

    def queue_more(self) -> None:
        """Does a turn's work on a window that is partly queued."""
        if windows := next(iter(self._paused), None):
            self._go_on(windows, *self._paused.pop(windows))

    def windowed_clusters(self) -> set[int]:
        """The clusters that have jobs behind their window."""
        return {ranges[0].cluster for _, ranges, _ in self._backlog} & self._state.clusters.keys()

    def is_behind(self, cluster: int, proc: int) -> bool:
        return cluster in self._behind and bool(self._behind[cluster][proc])

    def allowed(self, number: int) -> ids.Ranges:
        """The cluster's jobs that no throttle holds back, the highest priority first."""
        stop = self._held_back.get(number, self._state.clusters[number].ads.count)
        procs = ids.between(self._state.procs[number], 0, stop)
        for left_out in (self._skipped, self._withheld):
            procs = ids.without(procs, left_out.get(number, []))
        return _by_priority(self._state.clusters[number], procs)

    def untouched(self, number: int, procs: ids.Ranges) -> Iterator[tuple[JobClass, JobRange]]:
        """Yields those of the jobs that are idle and were never matched, without queueing them."""
        cluster, state = self._state.clusters[number], self._state
        for _, start, end in self._equivalent(cluster, procs, only_waiting=True):
            if jobs := JobRange(0, number, start, end, 0).from_first_waiting(state):
                yield JobClass.of(cluster, _new_job(cluster, jobs.first)), jobs

    def enqueue(self, jobs: JobRange) -> None:
        """Queues a range that `untouched` gave, unless it is queued already."""
        if any(self._behind[jobs.cluster][jobs.first : jobs.stop]):
            cluster = self._state.clusters[jobs.cluster]
            job_class, priority = self._classify(cluster, _new_job(cluster, jobs.first))
            self._put(job_class, jobs._replace(negative_priority=-priority))

    def _windows(self, cluster: ClusterRecord, procs: ids.Ranges) -> Iterator[list[JobRange]]:
        """Queues the jobs, and after each WINDOW distinct ones yields a range for each.

        It yields an empty list after a turn's work.
        """
        known: dict[object, tuple[JobClass, JobRange]] = {}
        characters = work = 0
        ordered = _by_priority(cluster, procs)
        for key_of, first, end in self._equivalent(cluster, ordered, only_waiting=True):
            if key_of not in known:
                if len(known) == WINDOW or characters > _WINDOW_CHARACTERS:
                    yield [jobs for _, jobs in known.values()]
                    known.clear()
                    characters = 0
                    if cluster.id not in self._state.clusters:
                        return
                own = (cluster.ads.cell(name, first) or "" for name in cluster.ads.varying())
                characters += sum(len(text) for text in own if not classad.is_plain_string(text))
                job_class, priority = self._classify(cluster, _new_job(cluster, first))
                known[key_of] = job_class, JobRange(-priority, cluster.id, first, end, 0)
                work += _WORK_PER_CLASS
            job_class, jobs = known[key_of]
            self._put(job_class, jobs._replace(first=first, stop=end))
            if (work := work + 1) >= _WORK_PER_TURN:
                yield []
                work = 0

    def _put(self, job_class: JobClass, jobs: JobRange) -> None:
        heapq.heappush(job_class.ranges, jobs)
        self._classes_of.setdefault(jobs.cluster, set()).add(job_class)
        if behind := self._behind.get(jobs.cluster):
            behind[jobs.first : jobs.stop] = bytes(jobs.stop - jobs.first)
        self.changes += 1

    def refill(self) -> None:
        for cluster in list(self._held_back):
            self._enqueue_under_throttle(cluster)
        pending, self._backlog = self._backlog, []
        while pending:
            windows, ranges, few = pending.pop()
            waiting = [jobs for jobs in ranges if jobs.is_waiting(self._state)]
            if len(waiting) > few:
                self._backlog.append((windows, waiting, few))
            else:
                self._go_on(windows, ranges[0].cluster, waiting)

    def add_again(self, job: JobRecord) -> None:
        cluster, proc = ids.split_id(job.id)
        ids.add(self._tried.setdefault(cluster, []), proc)
        if ids.contains(self._withheld.get(cluster, []), proc):
            return
        job_class, priority = self._classify(self._state.clusters[cluster], job)
        self._put(job_class, JobRange(-priority, cluster, proc, proc + 1, job.attempts))

    def by_user(self, with_parked: bool = True) -> dict[Submitter, list[JobClass]]:
        """The classes by submitter. One may turn out to have no job left."""
        found: dict[Submitter, list[JobClass]] = {}
        for job_class in self.parking.classes(with_parked):
            if job_class.ranges:
                found.setdefault(job_class.submitter, []).append(job_class)
        return found

    def drop_empty_classes(self) -> None:
        if self._paused:
            return  # such a window still adds to its classes
        self.classes = {key: one for key, one in self.classes.items() if one.first(self._state)}
        self.parking.drop_empty_classes()
        self.slotless = [one for one in self.slotless if one.ranges]
        for by_cluster in (self._behind, self._significant, self._classes_of, self._tried):
            for cluster in by_cluster.keys() - self._state.clusters.keys():
                del by_cluster[cluster]

    def _equivalent(
        self, cluster: ClusterRecord, procs: ids.Ranges, only_waiting: bool = False
    ) -> Iterator[tuple[object, int, int]]:
        """Splits the ranges wherever a significant attribute changes, and gives each a key.

        With `only_waiting`, each begins with a job that waits at the moment when it is yielded.
        """
        table, significant, by_number = self._significant_attributes(cluster)

        def key_of(proc: int) -> object:
            return proc if by_number else tuple([table.cell(name, proc) for name in significant])

        for first, stop in procs:
            while first < stop:
                if only_waiting:
                    jobs = JobRange(0, cluster.id, first, stop, 0).from_first_waiting(self._state)
                    if jobs is None:
                        break
                    first = jobs.first
                key, end = key_of(first), first
                while end < stop and (end == first or key_of(end) == key):
                    end = min(end + 1 if by_number else table.changes_at(significant, end), stop)
                yield key, first, end
                first = end

    def _significant_attributes(self, cluster: ClusterRecord) -> _Significant:
        table, known = cluster.ads, self._significant.get(cluster.id)
        if not (known and known.table is table):
            ports = _ports_among(map(str.lower, (*table.common, *table.varying())))
            read = _names_read(table, {*ROOTS, "jobprio", *self.machines_read, *ports})
            significant = [name for name in table.varying() if "*" in read or name.lower() in read]
            by_number = not read.isdisjoint({"*", "procid", "globaljobid"})
            known = self._significant[cluster.id] = _Significant(table, significant, by_number)
        return known

    def _classify(self, cluster: ClusterRecord, job: JobRecord) -> tuple[JobClass, int]:
        avoided = self._avoided.get(job.id, frozenset())
        texts = {name.lower(): text for name, text in ads.job_ad(cluster, job).items()}
        ad = classad.parse_attributes(texts)
        ports = _ports_among(ad) if _SERVICES in ad else ()
        reads = classad.attributes_read({*ROOTS, *self.machines_read, *ports}, ad)
        significant = frozenset(item for item in texts.items() if "*" in reads or item[0] in reads)
        key = (cluster.owner, cluster.for_others, significant, avoided)
        if key not in self.classes:
            self.classes[key] = job_class = JobClass(cluster, job, ad, reads)
            job_class.avoided, job_class.texts = avoided, texts
            job_class.named_by_machines = self.named_by_machines
            reads_slot = not reads.isdisjoint(_SLOT_ATTRIBUTES)
            job_class.depends_on_slot = reads_slot or bool(job_class.pin_flags)
            if job_class.is_skipped or job_class.is_local:
                self.slotless.append(job_class)
            else:
                self.parking.add(job_class)
        return self.classes[key], cluster.number("JobPrio", job.proc) or 0


def _ports_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(_PORT_SUFFIX)]


def _new_job(cluster: ClusterRecord, proc: int) -> JobRecord:
    return JobRecord(ids.job_id(cluster.id, proc), cluster.submitted_ms)


def _by_priority(cluster: ClusterRecord, procs: ids.Ranges) -> ids.Ranges:
    """Orders the ranges by priority, so that the window cannot hide urgent jobs."""
    if "JobPrio" not in cluster.ads.varying():
        return procs
    groups: dict[int, ids.Ranges] = {}
    for first, stop in procs:
        while first < stop:
            end = min(cluster.ads.changes_at(["JobPrio"], first), stop)
            ids.append(groups.setdefault(-(cluster.number("JobPrio", first) or 0), []), first, end)
            first = end
    return [one for _, group in sorted(groups.items()) for one in group]


def _names_read(table: Table, roots: set[str]) -> set[str]:
    """The roots, and whatever they lead to in any job of the table."""
    read, unread = set(roots), {*table.common, *table.varying()}
    while reached := {name for name in unread if name.lower() in read}:
        unread -= reached
        texts = (text for _, text in table.samples(reached) if not classad.is_plain_string(text))
        distinct = classad.one_of_each_shape(texts)
        read.update(*(classad.names_in(classad.parse(text)) for text in distinct))
    return read
