"""Selects jobs by id, owner and constraint."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

from msgspec.structs import replace

from lull.client.constraints import named_by
from lull.client.expressions import condition
from lull.client.records import Job, parsed_ad
from lull_events.model import ids
from lull_events.model.records import ClusterRecord, PoolState
from lull_events.model.workflows import PARENT
from lull_formats.errors import InputError, excerpt

_TARGET = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})?")


def is_target(word: str) -> bool:
    return bool(_TARGET.fullmatch(word))


def checked_target(target: object) -> str:
    if isinstance(target, float) or not is_target(str(target)):  # 5.10 as a float is 5.1
        advice = 'Write a cluster such as "5", or a job such as "5.0".'
        raise InputError(f"{excerpt(str(target))} is not a job's id", advice)
    return str(target)


def with_frozen_as_running(state: PoolState) -> PoolState:
    """Shows frozen jobs as running, since HTCondor's tools take a suspension for a failure.

    LastSuspensionTime still shows when the pause began.
    """
    thawed = {
        job.id: replace(job, attempt=replace(job.attempt, paused=False))
        for job in state.jobs.values()
        if job.attempt and job.attempt.paused
    }
    return replace(state, jobs=state.jobs | thawed) if thawed else state


class Selection(NamedTuple):
    """The jobs that have any of the ids or owners (all, if none is given), and the constraint."""

    targets: frozenset[tuple[int, int | None]] = frozenset()
    owners: frozenset[str] = frozenset()
    constraint: str | None = None
    frozen_as_running: bool = False  # as the condor_* commands see the queue

    @classmethod
    def of(cls, words: Iterable[object], constraint: str | None = None) -> Self:
        """Parses a command line's words, each of which is a cluster, a job or a user."""
        texts = [str(word) for word in words]
        targets = frozenset(ids.split_target(text) for text in texts if is_target(text))
        return cls(targets, frozenset(text for text in texts if not is_target(text)), constraint)

    @classmethod
    def as_condor_sees(cls, words: Iterable[object], constraint: str | None = None) -> Self:
        return cls.of(words, constraint)._replace(frozen_as_running=True)

    def within(self) -> frozenset[tuple[int, int | None]] | None:
        """The clusters and jobs outside which nothing is selected. None if any job may be."""
        if self.targets and not self.owners:
            return self.targets
        if not (self.constraint and isinstance(self.constraint, str)):
            return None
        named = named_by(self.constraint).targets
        return None if named is None else frozenset((number, None) for number, _ in named)

    def with_nodes(self, state: PoolState) -> Self:
        """The selection with the jobs of the workflows that it names."""
        targets = set(self.targets)
        for number, cluster in sorted(state.clusters.items()) if targets else ():
            if (cluster.number(PARENT, 0), None) in targets:
                targets.add((number, None))
        return self._replace(targets=frozenset(targets))

    def whole_clusters(self, state: PoolState) -> set[int]:
        """The clusters that are selected in full. With a constraint, none is known to be."""
        clusters = () if self.constraint else state.clusters.values()
        return {cluster.id for cluster in clusters if self._names_whole(cluster)}

    def _names_whole(self, cluster: ClusterRecord) -> bool:
        named = cluster.owner in self.owners or (cluster.id, None) in self.targets
        return named or not (self.targets or self.owners)

    def filter(self) -> Callable[[ClusterRecord, Job], bool]:
        holds = condition(self.constraint) if self.constraint else None
        return lambda cluster, job: (
            (self._names_whole(cluster) or (job.cluster, job.proc) in self.targets)
            and (holds is None or holds(parsed_ad(job)))
        )

    def in_queue(self, state: PoolState, leave_out: Container[int] = ()) -> Iterator[Job]:
        wanted = self.filter()
        if self.frozen_as_running:
            state = with_frozen_as_running(state)
        for number, cluster in sorted(state.clusters.items()):
            if number in leave_out:
                continue
            procs = sorted(p for c, p in self.targets if c == number and p is not None)
            whole = self._names_whole(cluster)
            records = state.jobs_of(number) if whole else (state.job(number, p) for p in procs)
            jobs = (Job(cluster, record) for record in records if record)
            yield from filter(partial(wanted, cluster), jobs) if self.constraint else jobs
