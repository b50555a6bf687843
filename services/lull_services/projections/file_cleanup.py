"""Deletes the stored files that no queued job needs any more."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lull_events.model import ids, keys
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_events.store import log, views
from lull_events.store.connection import Connection
from lull_formats import software
from lull_formats.transfer import plans
from lull_services.state.apply import Step
from lull_services.storage.file_store import checkpoint_name, output_name

STRAY_S = 6 * 3600  # the age at which a file that no job names is deleted


class _Queue(NamedTuple):
    clusters: dict[int, ClusterRecord]
    jobs: list[JobRecord]


class FileCleanup:
    name = "sweeper"
    gather_s = 0.5
    _progress = keys.FILE_CLEANUP_PROGRESS

    def __init__(self, folder: Path, checkpoints: Path) -> None:
        self._folder = folder
        self._checkpoints = checkpoints
        self._strays_at = 0.0
        # By user. Its software stays until it is a stray, since the next cluster often wants it.
        self._last_with_software: dict[str, ClusterRecord] = {}

    def stored_position(self, connection: Connection) -> int | None:
        return views.stored_progress(connection, self._progress)

    def clear(self, connection: Connection) -> None:
        """Skip to the log's end. The search for strays deletes the files of earlier jobs."""
        views.reset_progress(connection, self._progress, log.head(connection))

    def select(self, state: PoolState, steps: list[Step]) -> _Queue | None:
        """Copy the queue if a cluster with stored files has left it, or strays are due."""
        has_left = any(cluster.id not in state.clusters for _, cluster in _staged(steps))
        if has_left or time.monotonic() >= self._strays_at:
            return _Queue(state.clusters.copy(), list(state.jobs.values()))
        return None

    def write(
        self, connection: Connection, position: int, steps: list[Step], selected: _Queue | None
    ) -> None:
        for step, cluster in _staged(steps):
            for before, after in step.changes:
                for name in _outputs_of(before) - (set() if after.has_left else _outputs_of(after)):
                    (self._folder / cluster.owner / name).unlink(missing_ok=True)
        for step in steps:
            for before, after in step.changes:
                if before.checkpoints and step.cluster:
                    for name in _checkpoints_of(before) - _checkpoints_of(after):
                        (self._checkpoints / step.cluster.owner / name).unlink(missing_ok=True)
        if selected:
            self._delete_inputs(steps, selected)
            if time.monotonic() >= self._strays_at and position >= log.head(connection):
                self._strays_at = time.monotonic() + STRAY_S / 6
                self._delete_strays(selected)
        if position > (self.stored_position(connection) or 0):
            connection.call(*views.mark_progress(self._progress, position))

    def _delete_inputs(self, steps: list[Step], queue: _Queue) -> None:
        """Delete the inputs of the clusters that have left, unless a queued cluster shares them."""
        for cluster in {c.id: c for _, c in _staged(steps) if c.id not in queue.clusters}.values():
            needed = _needed_by(queue, cluster.owner) | _inputs_of([cluster], (software.DIGEST,))
            leaving = [cluster]
            if cluster.ads.has(software.DIGEST):
                leaving.append(self._last_with_software.get(cluster.owner, cluster))
                self._last_with_software[cluster.owner] = cluster
            for one in leaving:
                unused = (self._folder / one.owner / d for d in _inputs_of([one]) - needed)
                # Keep a file that was touched later: another submission is about to use it.
                self._delete(unused, one.submitted_ms / 1000)

    def _delete_strays(self, queue: _Queue) -> None:
        old_s = time.time() - STRAY_S
        for folder in self._folder.glob("*"):
            needed = _needed_by(queue, folder.name)
            self._delete((path for path in folder.iterdir() if path.name not in needed), old_s)
        kept = set[str]().union(*map(_checkpoints_of, queue.jobs))
        self._delete((p for p in self._checkpoints.glob("*/*") if p.name not in kept), old_s)

    def _delete(self, paths: Iterable[Path], unless_used_since_s: float) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                if path.stat().st_mtime <= unless_used_since_s + 0.001:
                    path.unlink()


def _has_files(cluster: ClusterRecord) -> bool:
    return cluster.ads.has(plans.STAGED) or cluster.ads.has(software.DIGEST)


def _staged(steps: list[Step]) -> list[tuple[Step, ClusterRecord]]:
    return [(s, s.cluster) for s in steps if s.cluster and _has_files(s.cluster)]


def _outputs_of(job: JobRecord) -> set[str]:
    return {output_name(job.id, one.attempt.number) for one in (job.undelivered, job.saved) if one}


def _checkpoints_of(job: JobRecord) -> set[str]:
    needed = () if job.is_over else job.checkpoints
    return {checkpoint_name(job.id, one.attempt, one.number) for one in needed}


def _inputs_of(
    clusters: Iterable[ClusterRecord], named_in: tuple[str, ...] = (plans.MANIFEST, software.DIGEST)
) -> set[str]:
    manifests = (text for cluster in clusters for _, text in cluster.ads.samples(named_in))
    return {digest for text in manifests for digest in plans.DIGEST.findall(text)}


def _needed_by(queue: _Queue, user: str) -> set[str]:
    clusters = {c.id: c for c in queue.clusters.values() if c.owner == user and _has_files(c)}
    jobs = (job for job in queue.jobs if ids.split_id(job.id)[0] in clusters)
    return _inputs_of(clusters.values()).union(*map(_outputs_of, jobs))
