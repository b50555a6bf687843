"""Turns what was typed into a search, and finds the queue's jobs that fit it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

from lull_events.model import ids, job_groups, job_status
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import FILE
from lull_formats.errors import InputError
from lull_services.projections import job_kinds
from lull_services.projections.history_search import Search, Word
from lull_services.web.pool_snapshot import PoolSnapshot

_MOST_WORDS = 10
_WORD = re.compile(r'"([^"]+)"|(\S+)')
_NUMBER = re.compile(r"[0-9]{1,12}")
_JOB = re.compile(r"[0-9]{1,12}\.[0-9]{1,12}")
_NO_CAUSES: Mapping[int, str] = {}
SLOT = re.compile(r"slot([0-9]{1,9})(?:_[0-9]+)?@(.*)")


def parse(
    typed: str,
    users: Collection[str],
    machines: Collection[str],
    is_cluster: Callable[[int], bool],
    causes: Mapping[int, str] = _NO_CAUSES,
) -> Search:
    """An id means that cluster or job, if the cluster exists. Quotes make one word, and no id."""
    if len(found := _WORD.findall(job_kinds.storable(typed).casefold())) > _MOST_WORDS:
        raise InputError(f"a search has at most {_MOST_WORDS} words", "Put a long name in quotes.")
    words, clusters, jobs = [], set(), set()
    for quoted, plain in found:
        text = quoted or plain
        if _NUMBER.fullmatch(plain) and is_cluster(int(plain)):
            clusters.add(int(plain))
        elif _JOB.fullmatch(plain) and is_cluster(ids.split_id(plain)[0]):
            jobs.add(ids.split_id(plain))
        elif slot := SLOT.fullmatch(text):
            words.append(Word(text, machines=_fitting(slot[2], machines), slot=int(slot[1])))
        else:
            word = Word(text, _fitting(text, users), _fitting(text, machines))
            # A reason names the user who held or removed the job, who need not be its own.
            if not any(text == user.casefold() for user in word.users):
                keys = (key for key, cause in causes.items() if text in cause.casefold())
                word = word._replace(causes=frozenset(keys))
            words.append(word)
    singly = tuple(ids.job_id(*job) for job in sorted(jobs) if job[0] not in clusters)
    return Search(tuple(words), frozenset(clusters) if clusters or jobs else None, jobs=singly)


def fits(search: Search, cluster: ClusterRecord, job: JobRecord) -> bool:
    """Whether a job that the search names by its id fits the rest of it."""
    ((name, _, _),) = job_kinds.names_of(cluster, job.proc, 1)
    return (
        search.user in ("", cluster.owner)
        and search.cause in (None, job_groups.cause_key(job))
        and all(
            cluster.owner in word.users or word.text in name or _fits_record(word, cluster, job)
            for word in search.words
        )
    )


def _fitting(text: str, names: Collection[str]) -> frozenset[str]:
    """A whole name means only itself, or nobody could find desk1 without desk10."""
    having = frozenset(name for name in names if text in name.casefold())
    return frozenset(name for name in having if text == name.casefold()) or having


class QueueSearch:
    """The queue's jobs that fit a search. Most clusters are counted without visiting a job."""

    def __init__(self, now: PoolSnapshot, search: Search, left: dict[int, ids.Ranges]) -> None:
        """`left` has the jobs that have gone to the history since the snapshot was taken."""
        self._now, self._search, self._left = now, search, left
        self._parts: dict[int, list[tuple[str, int, int]]] = {}  # a state, a first proc, a count
        self.tallies: dict[int, Counter[str]] = {}
        clusters = now.listed.clusters
        for number in sorted(clusters if search.clusters is None else search.clusters):
            if (cluster := clusters.get(number)) and search.user in ("", cluster.owner):
                self._look_at(cluster)

    def _look_at(self, cluster: ClusterRecord) -> None:
        words = [word for word in self._search.words if cluster.owner not in word.users]
        has_one_name = bool(words) and {*cluster.ads.varying()}.isdisjoint(
            job_kinds.named_by(cluster)
        )
        if has_one_name:
            ((name, _, _),) = job_kinds.names_of(cluster, 0, 1)
            words = [word for word in words if word.text not in name]
            if not all(word.machines or word.causes for word in words):
                return
        number, tally = cluster.id, self._now.tallies[cluster.id]
        if words or tally["completed"] or self._search.cause is not None or number in self._left:
            self._parts[number] = list(self._fitting_jobs(cluster, words, has_one_name))
            self.tallies[number] = Counter()
            for state, _, count in self._parts[number]:
                self.tallies[number][state] += count
        else:
            self.tallies[number] = Counter({**tally})

    def _fitting_jobs(
        self, cluster: ClusterRecord, words: list[Word], has_one_name: bool
    ) -> Iterator[tuple[str, int, int]]:
        listed, cause = self._now.listed, self._search.cause
        procs = ids.without(listed.procs[cluster.id], self._left.get(cluster.id, []))
        possible = set() if has_one_name else _maybe_in_names(cluster, words)
        for job, count in listed.groups_of(cluster.id, procs):
            if cause is not None and cause != job_groups.cause_key(job):
                continue
            state = job_status.state_of(cluster, job)
            if not (texts := [one.text for one in words if not _fits_record(one, cluster, job)]):
                yield state, job.proc, count
            elif possible.issuperset(texts):
                for name, first, named in job_kinds.names_of(cluster, job.proc, count):
                    if all(text in name for text in texts):
                        yield state, first, named

    def count(self, of_workflows: bool) -> Counter[str]:
        """The jobs in each state, or else the workflows, which `condor_q` does not count."""
        total, clusters = Counter[str](), self._now.listed.clusters
        for number, tally in self.tallies.items():
            if clusters[number].ads.has(FILE) == of_workflows:
                total.update(tally)
        return total

    def held_back(self) -> int:
        """The jobs that a throttle keeps out of the queue, in the clusters that were found."""
        return sum(jobs for n, jobs in self._now.held_back.items() if self.tallies.get(n))

    def jobs(self, states: Collection[str], skip: int) -> Iterator[tuple[ClusterRecord, JobRecord]]:
        """Yields the jobs in those states in the order of their ids, after skipping so many."""
        listed = self._now.listed
        for number, tally in self.tallies.items():
            if skip >= (size := sum(tally[state] for state in states)):
                skip -= size
                continue
            cluster = listed.clusters[number]
            for state, first, count in self._parts.get(number) or self._all_of(cluster):
                if state in states:
                    for proc in range(first + skip, first + count):
                        if job := listed.job(number, proc):
                            yield cluster, job
                    skip = max(skip - count, 0)

    def _all_of(self, cluster: ClusterRecord) -> Iterator[tuple[str, int, int]]:
        return self._fitting_jobs(cluster, [], has_one_name=True)


def _maybe_in_names(cluster: ClusterRecord, words: list[Word]) -> set[str]:
    """Rules words out without making each job's name. Samples lack only the jobs' numbers."""
    if not words:
        return set()
    samples = cluster.ads.samples((*job_kinds.named_by(cluster), "Arguments", "Args"))
    written = "\n".join(text for _, text in samples).casefold()
    return {
        word.text
        for word in words
        if "\\" in written
        or "''" in written
        or all(part in written for part in _NUMBER.split(word.text))
    }


def _fits_record(word: Word, cluster: ClusterRecord, job: JobRecord) -> bool:
    if word.causes and job_groups.cause_key(job) in word.causes:
        return job_status.state_of(cluster, job) != "completed"
    machine, slot = job_kinds.place_of(job)
    return machine in word.machines and word.slot in (None, slot)
