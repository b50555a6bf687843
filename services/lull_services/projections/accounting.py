"""One row for each attempt that ran, and daily sums of them.

An attempt waits in `unbilled` until its job has ended. Then all the job's attempts are billed on
that day, so the rows of a day that is over never change.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import astuple, replace

from lull_events import facts, ids, keys
from lull_events.records import ClusterRecord, JobRecord, PoolState
from lull_formats import classad, zones
from lull_formats.pbs.usage import DIMENSIONS, UNKNOWN, Names, Query, Run, Total
from lull_services.projections.sqlite import SqliteProjection
from lull_services.state import Step

# PBS's exit statuses
_BY_SIGNAL = 256
_DELETED = _BY_SIGNAL + 15
_LEAP_MS = 7 * 86_400_000

_RUN_COLUMNS = ", ".join(f'"{name}"' for name in Run.__struct_fields__)
_SUMS = (*Total.__struct_fields__[:-1], "wait_s")
_KEY = 'day, user, "group", machine'


class Accounting(SqliteProjection):
    name = keys.ACCOUNTING_VIEW
    gather_s = 0.1
    schema = f"""
        CREATE TABLE calendar (zone TEXT, latest_ms INTEGER, before_leap_ms INTEGER);
        INSERT INTO calendar VALUES ('UTC', 0, 0);
        CREATE TABLE unbilled (job TEXT, run BLOB);
        CREATE INDEX unbilled_by_job ON unbilled (job);
        CREATE TABLE attempts (serial INTEGER PRIMARY KEY, stamp TEXT, {_RUN_COLUMNS});
        CREATE INDEX attempts_by_day ON attempts (day);
        CREATE TABLE daily ({_KEY}, {", ".join(_SUMS)}, PRIMARY KEY ({_KEY})) WITHOUT ROWID;
    """

    def record(self, database: sqlite3.Connection, state: PoolState, steps: list[Step]) -> None:
        calendar = Calendar(*database.execute("SELECT * FROM calendar").fetchone())
        billed: list[tuple[str, Run, bool]] = []
        for step in steps:
            if isinstance(step.logged.fact, facts.TimeZoneSet):
                calendar.zone = step.logged.fact.zone
            calendar.advance(step.logged.at_ms)
            for before, after in step.changes:
                if step.cluster and after.starts and not before.is_over:
                    run = _ended_attempt(step.logged.fact, step.cluster, before)
                    if after.is_over:
                        billed += _bill(database, after, run, calendar.now())
                    elif run:
                        row = (after.id, msgspec.json.encode(run))
                        database.execute("INSERT INTO unbilled VALUES (?, ?)", row)
        store(database, billed)
        database.execute(
            "UPDATE calendar SET zone = ?, latest_ms = ?, before_leap_ms = ?", astuple(calendar)
        )


class Calendar(msgspec.Struct):
    """The log's time, kept from running back into a month that is closed."""

    zone: str
    latest_ms: int
    before_leap_ms: int

    def advance(self, at_ms: int) -> None:
        if at_ms > self.latest_ms + _LEAP_MS:
            self.before_leap_ms = self.latest_ms or at_ms
        # Only a clock that was set far ahead by mistake may come back, to where it had been.
        comes_back = (
            self.before_leap_ms
            <= at_ms
            < min(self.before_leap_ms + _LEAP_MS, self.latest_ms - _LEAP_MS)
        )
        self.latest_ms = at_ms if comes_back else max(self.latest_ms, at_ms)

    def now(self) -> str:
        moment = datetime.fromtimestamp(self.latest_ms // 1000, zones.named(self.zone))
        return f"{moment:%Y-%m-%d %H:%M:%S}"


def _ended_attempt(fact: facts.Fact, cluster: ClusterRecord, job: JobRecord) -> Run | None:
    """`job` is as before the fact. The day is left open."""
    if not (
        job.attempt and isinstance(fact, facts.JobPreempted | facts.JobExited | facts.JobCompleted)
    ):
        return None
    attempt, usage, proc = job.attempt, fact.usage, ids.split_id(job.id)[1]
    started_ms = attempt.started_ms or attempt.matched_ms
    wall_s, cpu_s = map(_whole_seconds, (usage.wall_ms, usage.user_cpu_ms + usage.system_cpu_ms))
    name, program = (classad.string_in(cluster.ads.cell(n, proc)) for n in ("JobBatchName", "Cmd"))
    run = Run(
        job=job.id,
        created=cluster.submitted_ms // 1000,
        user=cluster.owner,
        group=cluster.accounting_group(proc) or cluster.group or UNKNOWN,
        name=(name or os.path.basename(program))[:200].encode(errors="replace").decode(),
        machine=attempt.machine,
        day="",
        started=max(started_ms, cluster.submitted_ms) // 1000,
        cpus=attempt.cpus,
        gpus=len(attempt.gpus),
        wait_s=_whole_seconds(max(started_ms - cluster.submitted_ms - job.occupied_ms, 0)),
        memory_bytes=usage.peak_memory_kb * 1024 or None,
        requested_bytes=attempt.memory_mb * 2**20,
    )
    if not isinstance(fact, facts.JobPreempted):
        status = _BY_SIGNAL + fact.signal if fact.signal else fact.exit_code or 0
        return replace(run, wall_s=wall_s, cpu_s=cpu_s, exit_status=status)
    if fact.billed:
        return replace(run, wall_s=wall_s, cpu_s=cpu_s, exit_status=_DELETED)
    return replace(run, lost_s=wall_s, billed=False)


def _whole_seconds(ms: int) -> int:
    """As PBS's files have them, and no more than their readers believe."""
    return min((ms + 500) // 1000, 10 * 365 * 86_400)


def _bill(
    database: sqlite3.Connection, job: JobRecord, last: Run | None, stamp: str
) -> Iterator[tuple[str, Run, bool]]:
    """Each attempt of a job that has ended, and whether it is the one that counts as the job."""
    runs = [last] if last else []
    if job.starts > len(runs):
        earlier = database.execute(
            "SELECT run FROM unbilled WHERE job = ? ORDER BY rowid", (job.id,)
        )
        runs[:0] = [msgspec.json.decode(row[0], type=Run) for row in earlier]
        database.execute("DELETE FROM unbilled WHERE job = ?", (job.id,))
    if not runs[-1].billed:  # removed while it waited to run again
        runs[-1] = replace(runs[-1], billed=True, exit_status=_DELETED)
    free_from = 0
    for run in runs:
        # PBS's readers tell a job's runs apart by their start and their end, in seconds.
        started = max(run.started or 0, free_from)
        free_from = started + run.wall_s + run.lost_s + 2 * bool(run.lost_s) + 1
        yield stamp, replace(run, day=stamp[:10], started=started), run is runs[-1]


def store(database: sqlite3.Connection, billed: Sequence[tuple[str, Run, bool]]) -> None:
    marks = ", ".join("?" * len(Run.__struct_fields__))
    database.executemany(
        f"INSERT INTO attempts VALUES (NULL, ?, {marks})",
        [(stamp, *astuple(run)) for stamp, run, _ in billed],
    )
    sums = ", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS)
    marks = ", ".join("?" * (4 + len(_SUMS)))
    database.executemany(
        f"INSERT INTO daily VALUES ({marks}) ON CONFLICT DO UPDATE SET {sums}",
        [(r.day, r.user, r.group, r.machine, *_sums(r, is_last)) for _, r, is_last in billed],
    )


def _sums(run: Run, is_last: bool) -> tuple[int, ...]:
    return (
        *(int(is_last), int(is_last and bool(run.exit_status)), is_last * run.cpus),
        *(run.wall_s, run.cpu_s, run.wall_s * run.cpus, run.cpu_s * run.cpus),
        *(run.wall_s * run.gpus, run.lost_s, is_last * (run.wait_s or 0)),
    )


def _where(query: Query) -> tuple[str, list[str]]:
    tests, values = ["day BETWEEN ? AND ?"], [query.first, query.last]
    for column, names in (
        ("user", query.user),
        ('"group"', query.group),
        ("machine", query.machine),
    ):
        if names:
            tests.append(f"{column} IN ({', '.join('?' * len(names))})")
            values += names
    return " AND ".join(tests), values


def totals(database: sqlite3.Connection, query: Query, by: Sequence[str]) -> dict[Names, Total]:
    columns = {name: f'"{name}"' for name in DIMENSIONS} | {"month": "substr(day, 1, 7)"}
    grouped, (where, values) = [columns[name] for name in by], _where(query)
    selected = ", ".join([*grouped, *(f"sum({name})" for name in _SUMS)])
    order = ", ".join(grouped) or "''"
    found = {}
    sql = f"SELECT {selected} FROM daily WHERE {where} GROUP BY {order} ORDER BY {order}"
    for row in database.execute(sql, values):
        *sums, wait_s = row[len(by) :]
        found[row[: len(by)]] = Total(*sums, mean_wait_s=wait_s / sums[0] if sums[0] else None)  # type: ignore[misc]
    return found


def attempts(
    database: sqlite3.Connection, query: Query, after: int, limit: int
) -> list[tuple[int, str, Run]]:
    """Each with its serial number and the local time of its billing, in that order."""
    where, values = _where(query)
    sql = f"SELECT * FROM attempts WHERE serial > ? AND {where} ORDER BY serial LIMIT ?"
    rows = database.execute(sql, (after, *values, limit))
    return [(serial, stamp, Run(*run[:-1], billed=bool(run[-1]))) for serial, stamp, *run in rows]  # type: ignore[misc]
