"""/metrics. It answers when other parts are down too, since that is when it is needed."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from lull_events.model import keys, metrics, queue_counts
from lull_events.model.records import PoolState, Status
from lull_events.store import log, replication, views
from lull_events.store.connection import Connection
from lull_formats import classad
from lull_formats.errors import LullError
from lull_formats.pbs.usage import Names, Query, Total, billed_energy, lost_energy
from lull_formats.start_times import has_start_time
from lull_services.projections import accounting, pinning, statistics
from lull_services.storage.condition import Condition
from lull_services.storage.sqlite import is_complete, reading
from lull_services.web.calls import Call

_JOB_STATES: tuple[Status, ...] = ("idle", "running", "suspended", "held", "removed", "completed")
_MACHINE_STATES = ("owner", "unclaimed", "claimed", "preempting", "drained", "asleep", "offline")
_CATCH_UP_S = 1.0
_SILENT_FOR_MS = 86_400_000  # after that a desktop is taken to be retired
_USAGE = (
    (metrics.USAGE_JOBS, "jobs", "Jobs billed"),
    (metrics.USAGE_WALL, "wall_s", "Wall time billed, without pauses"),
    (metrics.USAGE_CORE, "wall_x_cpus_s", "Wall time billed, times CPUs"),
    (metrics.USAGE_CPU, "cpu_s", "CPU time billed"),
    (metrics.USAGE_GPU, "wall_x_gpus_s", "Wall time billed, times GPUs"),
    (metrics.USAGE_GPU_BUSY, "gpu_busy_s", "Billed time for which GPUs really worked"),
    (metrics.USAGE_LOST, "lost_s", "Wall time lost to eviction"),
    (metrics.USAGE_SAVED, "saved_s", "Wall time that checkpoints kept through evictions"),
    (metrics.USAGE_METERED, "metered_s", "Wall time billed whose energy is known"),
    (metrics.USAGE_LOST_METERED, "lost_metered_s", "Wall time lost whose energy is known"),
)


class _FixedCollector(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


def exposition(call: Call) -> Response:
    now_ms, folder = time.time_ns() // 10**6, call.site.folder
    head = log.head(call.connection)
    reached = _positions(call.connection, head)
    families = list(_health(call.connection, head, reached, now_ms))
    with suppress(OSError, LullError):
        families += _condition(call.site.disk.condition())
    if view := views.read_stored_pool(call.connection):
        families += (*_queue(view.state, now_ms), *_machines(view, now_ms))
    # A view that is being rebuilt is left out, or its counters would seem to have been reset.
    with suppress(sqlite3.DatabaseError), reading(folder.accounting) as database:
        if is_complete(database):
            families += _usage(database)
    with suppress(sqlite3.DatabaseError), reading(folder.statistics) as database:
        if is_complete(database):
            families += _counters(statistics.read_counters(database))
    with suppress(sqlite3.DatabaseError), reading(folder.pinning) as database:
        if is_complete(database):
            families += _pinning(pinning.read_counts(database), view.state.machines if view else ())
    return Response(generate_latest(_FixedCollector(families)), media_type=CONTENT_TYPE_LATEST)


def _positions(connection: Connection, head: int) -> dict[str, int]:
    deadline, reached = time.monotonic() + _CATCH_UP_S, {}
    for view in keys.REPLAYABLE_VIEWS:
        views.reaches(connection, keys.progress(view), head, max(deadline - time.monotonic(), 0))
        reached[view] = views.stored_progress(connection, keys.progress(view)) or 0
    return reached


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _health(
    connection: Connection, head: int, reached: dict[str, int], now_ms: int
) -> Iterator[Metric]:
    yield GaugeMetricFamily(metrics.LOG_POSITION, "Facts in the log", head)
    lags = {view: max(head - position, 0) for view, position in reached.items()}
    yield _gauge(
        metrics.PROJECTION_LAG, "Facts that a projection has yet to store", "projection", lags
    )
    is_up = connection.has_subscriber(keys.SCHEDULER_CHANNEL)
    yield GaugeMetricFamily(metrics.SCHEDULER_UP, "1 while a scheduler is connected", int(is_up))
    claims = connection.call("HGETALL", keys.CLAIMS)
    ahead = sum(now_ms - int(at_ms) < _SILENT_FOR_MS for at_ms in claims[1::2])
    meaning = "Desktops that named, in the last day, a job that the log has not reached"
    yield GaugeMetricFamily(metrics.AHEAD, meaning, ahead)
    status = replication.read_status(connection)
    meaning = "1 while the pool has a standby that cannot take over"
    yield GaugeMetricFamily(
        metrics.STANDBY_BEHIND, meaning, int(bool(status and not status.in_sync))
    )
    is_down = bool(status and not status.witness_answers)
    meaning = "1 while the active server cannot reach its witness"
    yield GaugeMetricFamily(metrics.WITNESS_DOWN, meaning, int(is_down))
    if stats := views.read_server_stats(connection):
        overdue_ms = now_ms - stats.at_ms - 2 * views.SERVER_STATS_MS
        lag_s = max(stats.lag_ms, overdue_ms) / 1000
        yield GaugeMetricFamily(
            metrics.SCHEDULER_LAG, "The longest recent wait for the scheduler", lag_s
        )
        yield GaugeMetricFamily(metrics.REDIS_MEMORY, "Memory that Redis uses", stats.redis_bytes)
        meaning = "Redis's maxmemory, or else its machine's memory"
        yield GaugeMetricFamily(metrics.REDIS_LIMIT, meaning, stats.redis_limit_bytes)


def _condition(server: Condition) -> Iterator[Metric]:
    for name, meaning, value in (
        (metrics.DISK_SIZE, "The size of the disk with the pool's folder", server.disk_size),
        (metrics.DISK_FREE, "The room that is left on that disk", server.disk_free),
        (metrics.BACKUP_TIME, "When the last sound timed backup was made, or 0", server.backup_s),
        (metrics.BACKUP_INTERVAL, "Between timed backups, or 0", server.backup_interval_s),
    ):
        yield GaugeMetricFamily(name, meaning, value)
    meaning = "When a certificate expires"
    yield _gauge(metrics.CERTIFICATE_END, meaning, "certificate", server.certificate_ends_s)


def _queue(state: PoolState, now_ms: int) -> Iterator[Metric]:
    by_user = queue_counts.by_user(state, with_workflows=True)
    overall = {str(s): sum(tally[s] for tally in by_user.values()) for s in _JOB_STATES}
    yield _gauge(metrics.JOBS, "Jobs in the queue", "state", overall)
    users = GaugeMetricFamily(
        metrics.USER_JOBS, "A user's jobs in the queue", labels=["user", "state"]
    )
    for user, tally in sorted(by_user.items()):
        for status in _JOB_STATES[:4]:
            users.add_metric([user, status], tally[status])
    yield users
    # A job that waits for its start time is no sign of trouble.
    timed = {number for number, cluster in state.clusters.items() if has_start_time(cluster.ads)}
    groups = (
        group for number in state.clusters.keys() - timed for group in state.groups_of(number)
    )
    since_ms = [job.changed_ms for job, _ in groups if job.status == "idle"]
    longest_s = max(now_ms - min(since_ms, default=now_ms), 0) / 1000
    yield GaugeMetricFamily(
        metrics.LONGEST_WAIT, "How long the oldest idle job has been idle", longest_s
    )


def _machines(view: views.PoolView, now_ms: int) -> Iterator[Metric]:
    states = dict.fromkeys(_MACHINE_STATES, 0)
    cpus = dict.fromkeys(("running", "frozen", "free", "unavailable"), 0)
    for ad in view.machine_ads():
        states[
            "asleep" if "HibernationState" in ad else classad.string_in(ad["State"]).lower()
        ] += 1
        is_open = ad["TakesJobs"] == "true"
        cpus["free" if is_open else "unavailable"] += int(ad["FreeCpus"])
    for job in view.state.jobs.values():
        if job.attempt:
            cpus["frozen" if job.attempt.paused else "running"] += job.attempt.cpus
    known = view.state.machines.values()
    states["offline"] = sum(not machine.is_in_pool for machine in known)
    yield _gauge(metrics.MACHINES, "Desktops of the pool", "state", states)
    yield _gauge(metrics.CPUS, "CPUs that the desktops offer", "state", cpus)
    silent = sum(m.silent and now_ms - m.changed_ms < _SILENT_FOR_MS for m in known)
    yield GaugeMetricFamily(metrics.SILENT, "Desktops that fell silent in the last day", silent)
    aside = sum(machine.online and machine.set_aside is not None for machine in known)
    yield GaugeMetricFamily(metrics.SET_ASIDE, "Desktops set aside for failing every job", aside)
    failed = sum(bool(machine.asleep and machine.asleep.trouble) for machine in known)
    yield GaugeMetricFamily(metrics.WAKE_FAILED, "Sleeping desktops that did not wake", failed)


def _usage(database: sqlite3.Connection) -> Iterator[Metric]:
    totals = accounting.totals(database, Query(), ["user", "group"])
    for name, field, meaning in _USAGE:
        family = CounterMetricFamily(name, meaning, labels=["user", "group"])
        for names, total in totals.items():
            family.add_metric(names, getattr(total, field))
        yield family
    meaning = "The most video memory that one billed job has held"
    peaks = GaugeMetricFamily(metrics.USAGE_GPU_MEMORY, meaning, labels=["user", "group"])
    for names, total in totals.items():
        peaks.add_metric(names, total.gpu_memory_bytes)
    yield peaks
    yield from _energy(totals)
    meaning = "When a user and group's counters were last at zero"
    since = GaugeMetricFamily(metrics.USAGE_SINCE, meaning, labels=["user", "group"])
    for user, group, at in accounting.first_billed(database):
        since.add_metric([user, group], at)
    yield since
    # Without labels these exist from the start, so that increase() sees the first job too.
    harvested_s = sum(total.wall_x_cpus_s for total in totals.values())
    yield CounterMetricFamily(metrics.HARVESTED, "Core time billed, for everybody", harvested_s)
    lost_s = sum(total.lost_s for total in totals.values())
    yield CounterMetricFamily(metrics.LOST, "Wall time lost to eviction, for everybody", lost_s)
    saved_s = sum(total.saved_s for total in totals.values())
    yield CounterMetricFamily(metrics.SAVED, "Wall time saved, for everybody", saved_s)


def _energy(totals: Mapping[Names, Total]) -> Iterator[Metric]:
    """A source that has said nothing has no series, since its energy is unknown and not 0."""
    for name, energy_in, meaning in (
        (metrics.USAGE_ENERGY, billed_energy, "Energy billed"),
        (metrics.USAGE_LOST_ENERGY, lost_energy, "Energy lost to eviction"),
    ):
        family = CounterMetricFamily(name, meaning, labels=["user", "group", "source"])
        for names, total in totals.items():
            for source, mj in energy_in(total).by_source.items():
                family.add_metric([*names, source], mj / 1000)
        yield family


def _counters(stored: dict[str, dict[str, float]]) -> Iterator[Metric]:
    for name, meaning, label, usual in (
        (metrics.SUBMITTED, "Jobs submitted", "", ("",)),
        (metrics.ENDED, "Jobs that have ended", "outcome", statistics.OUTCOMES),
        (metrics.HOLDS, "Jobs put on hold", "by", ("user", "pool")),
        (metrics.EVICTIONS, "Attempts that were evicted", "", ("",)),
        (metrics.CHECKPOINTS, "Checkpoints", "result", ("stored", "failed", "dropped")),
        (metrics.RESTORES, "Restores from a checkpoint", "result", ("succeeded", "failed")),
        (metrics.MOVES, "Restores of another machine's checkpoint", "", ("",)),
        (metrics.PAUSES, "Times that a job was frozen", "cause", statistics.PAUSE_CAUSES),
    ):
        family = CounterMetricFamily(name, meaning, labels=[label] * bool(label))
        for key, value in (dict.fromkeys(usual, 0.0) | stored.get(name, {})).items():
            family.add_metric([key], value)
        yield family
    for name, meaning in (
        (metrics.WAITS, "From a job's submission to its first start"),
        (metrics.YIELD, "From a sign of the owner to the job's freeze"),
    ):
        bounds, counts = statistics.BUCKETS[name], stored.get(name, {})
        below = accumulate(counts.get(str(index), 0) for index in range(len(bounds)))
        buckets = list(zip(map(floatToGoString, bounds), below, strict=True))
        yield HistogramMetricFamily(name, meaning, buckets, counts.get(statistics.SUM, 0))


def _pinning(counts: list[tuple[str, str, int]], desktops: Iterable[str]) -> Iterator[Metric]:
    """Labels only mismatches by machine, since a CPU limit would reveal that the owner was in."""
    verdicts, mismatches = dict.fromkeys(pinning.VERDICTS, 0), dict.fromkeys(desktops, 0)
    for machine, verdict, count in counts:
        verdicts[verdict] += count
        mismatches[machine] = mismatches.get(machine, 0) + count * (verdict == "different")
    yield _gauge(metrics.PINNING_REPORTS, "Pinning reports", "verdict", verdicts)
    meaning = "Pinning reports that differ from the simulation, and not by a capacity limit"
    family = CounterMetricFamily(metrics.PINNING_MISMATCHES, meaning, labels=["machine"])
    for machine, count in sorted(mismatches.items()):
        family.add_metric([machine], count)
    yield family


ROUTES = {"/metrics": exposition}
