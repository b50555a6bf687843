"""One row for each attempt that ran, and sums of them by day and by month.

An attempt waits in `unbilled` until its job has ended. Then all the job's attempts are billed on
that day, so the rows of a day that is over never change, unless the clock was wrong.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import astuple, replace

from lull_events.model import facts, ids, keys
from lull_formats.pbs.periods import is_last_of_month
from lull_formats.pbs.usage import (
    DIMENSIONS,
    ENERGY_FIELDS,
    Names,
    Query,
    Run,
    Total,
    energy_fields,
)
from lull_formats.pbs.writing import Filing, filings
from lull_services.projections import redating, unbilled
from lull_services.projections.billing_day import Calendar
from lull_services.projections.redating import Billed
from lull_services.projections.unbilled import LONGEST_MS, Measured, whole_seconds
from lull_services.state.apply import Step
from lull_services.storage.sqlite import SqliteProjection

_SUMS = (*Total.__struct_fields__[:-1], "wait_s")
_PEAK = "gpu_memory_bytes"  # the one figure of which the highest is kept, and not the sum
_MOST_GPU_MEMORY_MB = 2**30  # whatever a desktop reports must fit SQLite's integers
_MONTH, _DAY = len("YYYY-MM"), len("YYYY-MM-DD")
# Sums made in advance, by these names and periods. A report uses the first that fits its query.
# If every user's jobs run on every machine, `daily` has nearly as many rows as `attempts`.
_SUMMARIES = {
    "monthly_by_user": (("user", "group"), _MONTH),
    "monthly_by_machine": (("machine",), _MONTH),
    "daily_by_user": (("user", "group"), _DAY),
    "daily_by_machine": (("machine",), _DAY),
    "daily": (("user", "group", "machine"), _DAY),
}

# Named, so that a file with an older schema is not misread before its rebuild.
_OF_A_RUN = ", ".join(f'attempts."{name}"' for name in Run.__struct_fields__)

_Remainders = dict[tuple[str, str, int], tuple[int, ...]]  # the rows that a write changes


def _columns(names: Sequence[str]) -> str:
    """The default is for the rows of a base that was made before energy was billed."""
    return ", ".join(f'"{name}"{" DEFAULT 0" * (name in ENERGY_FIELDS)}' for name in names)


def _summary_table(table: str, names: Names) -> str:
    key = ", ".join(f'"{name}"' for name in ("day", *names))
    return f"CREATE TABLE {table} ({key}, {_columns(_SUMS)}, PRIMARY KEY ({key})) WITHOUT ROWID;"


class Accounting(SqliteProjection):
    name = keys.ACCOUNTING_VIEW
    schema = f"""
        CREATE TABLE calendar (zone TEXT, latest_ms INTEGER, before_leap_ms INTEGER, day TEXT);
        INSERT INTO calendar VALUES {astuple(Calendar())};
        {unbilled.SCHEMA}
        {redating.SCHEMA}
        CREATE TABLE remainders (
            user, "group", cpus, wall_ms, cpu_ms, lost_ms, since, PRIMARY KEY (user, "group", cpus)
        ) WITHOUT ROWID;
        CREATE TABLE attempts (
            serial INTEGER PRIMARY KEY, stamp, ctime, start, {_columns(Run.__struct_fields__)}
        );
        CREATE INDEX attempts_by_day ON attempts (day);
        CREATE TABLE nodes (cluster INTEGER PRIMARY KEY, place TEXT);
        {"".join(_summary_table(table, names) for table, (names, _) in _SUMMARIES.items())}
    """

    def record(self, database: sqlite3.Connection, steps: list[Step]) -> None:
        record(database, steps)


def record(database: sqlite3.Connection, steps: list[Step]) -> None:
    """Bill the jobs that these steps end."""
    calendar = Calendar(*database.execute("SELECT * FROM calendar").fetchone())
    for is_jump, alike in groupby(steps, lambda s: isinstance(s.logged.fact, redating.ClockFact)):
        if is_jump:
            for step in alike:
                calendar = _follow_jump(database, step.logged, calendar)
        else:
            _bill_steps(database, list(alike), calendar)
    database.execute(
        "UPDATE calendar SET (zone, latest_ms, before_leap_ms, day) = (?, ?, ?, ?)",
        astuple(calendar),
    )


def _follow_jump(
    database: sqlite3.Connection, logged: facts.Logged, calendar: Calendar
) -> Calendar:
    """If the jump corrects an earlier one, the bills since then move, and keep their serials."""
    assert isinstance(logged.fact, redating.ClockFact)
    if jump := redating.note_jump(database, logged.fact, logged.at_ms, calendar):
        calendar = replace(jump.calendar, zone=calendar.zone)
        rows = attempts(database, Query(), jump.serial, limit=-1)
        doubted = redating.doubted_since(database, jump)
        redating.note_misdated(database, logged.position, rows)
        database.execute("DELETE FROM attempts WHERE serial > ?", (jump.serial,))
        old = [(*row[1:], one.counts) for row, one in zip(rows, doubted, strict=True)]
        _take_out_of_sums(database, old)
        store(
            database, list(redating.dated_anew([row[2] for row in rows], doubted, jump, calendar))
        )
    calendar.advance(logged.at_ms)
    return calendar


def _bill_steps(database: sqlite3.Connection, steps: list[Step], calendar: Calendar) -> None:
    billed: list[Billed] = []
    times_ms: list[int] = []
    remainders: _Remainders = {}
    for step in steps:
        calendar.advance(step.logged.at_ms)
        if isinstance(step.logged.fact, facts.TimeZoneSet):
            calendar.move_to(step.logged.fact.zone)
        elif isinstance(step.logged.fact, facts.ChoresBilled):
            billed += _bill(database, [unbilled.of_chores(step.logged.fact)], calendar, remainders)
        elif isinstance(step.logged.fact, facts.NodeAdvanced):
            _note_node(database, step.logged.fact)
        for before, after in step.changes:
            if step.cluster and after.starts and not before.is_over:
                due = unbilled.follow(database, step.logged.fact, step.cluster, before, after)
                billed += _bill(database, due, calendar, remainders) if due else ()
        times_ms += [step.logged.at_ms] * (len(billed) - len(times_ms))
    database.executemany(
        "REPLACE INTO remainders VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(*key, *row) for key, row in remainders.items()],
    )
    store(database, billed)
    if redating.doubts(database, steps[-1].logged.at_ms):
        redating.note_bills(database, billed, times_ms)


def _note_node(database: sqlite3.Connection, fact: facts.NodeAdvanced) -> None:
    if fact.now.phase == "queued":
        workflow = _place_of_cluster(database, fact.cluster) or fact.cluster
        place = f"{workflow}/{fact.node}#{fact.now.retry}"
        database.execute("REPLACE INTO nodes VALUES (?, ?)", (fact.now.cluster, place))


def _place_of_cluster(database: sqlite3.Connection, cluster: int) -> str | None:
    row = database.execute("SELECT place FROM nodes WHERE cluster = ?", (cluster,)).fetchone()
    return row[0] if row else None


def places_of(database: sqlite3.Connection, jobs: list[str]) -> dict[str, str | None]:
    """Identifies jobs by workflow, node and retry. Unlike their ids, this survives a restore."""
    split = {job: ids.split_id(job) for job in jobs}
    places = {n: _place_of_cluster(database, n) for n in {n for n, _ in split.values()}}
    return {job: places[n] and f"{places[n]}.{proc}" for job, (n, proc) in split.items()}


def _bill(
    database: sqlite3.Connection,
    measured: list[Measured],
    calendar: Calendar,
    remainders: _Remainders,
) -> Iterator[Billed]:
    """Date and round the attempts of a job that has ended."""
    stamp, now = calendar.stamp(), calendar.latest_ms // 1000
    runs = [replace(_rounded(database, remainders, one, now), day=calendar.day) for one in measured]
    counts = next((run for run in reversed(runs) if run.billed), None)
    for filing, run in zip(filings(runs, stamp, now), runs, strict=True):
        yield filing, run, run is counts


def _rounded(
    database: sqlite3.Connection, remainders: _Remainders, measured: Measured, now: int
) -> Run:
    """Round to whole seconds, as in PBS's files, and carry the remainder to the next attempt.

    Remainders are kept by user, group and number of CPUs. Otherwise half a second of a small job
    could be billed with a large job's CPUs.
    """
    run, usage = measured.run, measured.usage
    key = (run.user, run.group, run.cpus)
    if key not in remainders:
        sql = 'SELECT * FROM remainders WHERE user = ? AND "group" = ? AND cpus = ?'
        stored = database.execute(sql, key).fetchone()
        remainders[key] = stored[len(key) :] if stored else (0, 0, 0, now)
    *carried, since = remainders[key]
    cpu_ms = usage.user_cpu_ms + usage.system_cpu_ms
    used = (usage.wall_ms, cpu_ms, 0) if run.billed else (0, 0, usage.wall_ms)
    due = [min(ms, LONGEST_MS) + more for ms, more in zip(used, carried, strict=True)]
    left = [ms - 1000 * whole_seconds(ms) for ms in due]
    remainders[key] = (*left, since)
    wall_s, cpu_s, lost_s = map(whole_seconds, due)
    saved_s = wall_s if measured.saved else 0
    if run.billed and run.gpus:
        run = replace(
            run,
            gpu_busy_s=min(whole_seconds(usage.gpu_busy_ms), wall_s * run.gpus),
            gpu_memory_bytes=min(usage.peak_gpu_memory_mb, _MOST_GPU_MEMORY_MB) * 2**20,
        )
    run = replace(run, wall_s=wall_s, cpu_s=cpu_s, lost_s=lost_s, saved_s=saved_s)
    return unbilled.with_energy(run, usage)


def store(database: sqlite3.Connection, billed: Sequence[Billed]) -> None:
    marks = ", ".join("?" * (len(Filing._fields) + len(Run.__struct_fields__)))
    database.executemany(
        f"INSERT INTO attempts VALUES (NULL, {marks})",
        [(*filing, *astuple(run)) for filing, run, _ in billed],
    )
    _add_to_sums(database, billed, 1)


def _take_out_of_sums(database: sqlite3.Connection, billed: Sequence[Billed]) -> None:
    """Call it once the attempts are deleted, since a peak is found again from those that stay."""
    _add_to_sums(database, billed, -1)
    for table, (names, period) in _SUMMARIES.items():
        days = {(run.day[:period],) for _, run, _ in billed}
        same = " AND ".join(f'"{name}" = {table}."{name}"' for name in names)
        rest = f"FROM attempts WHERE day BETWEEN ?1 AND ?1 || '-31' AND {same}"
        peak = f"(SELECT coalesce(max({_PEAK}), 0) {rest})"
        database.executemany(
            f"UPDATE {table} SET {_PEAK} = {peak} WHERE day = ?1 AND {_PEAK}", days
        )
        empty = f"NOT ({' OR '.join(_SUMS)})"
        database.executemany(f"DELETE FROM {table} WHERE day = ? AND {empty}", days)


def _add_to_sums(database: sqlite3.Connection, billed: Sequence[Billed], sign: int) -> None:
    added = ", ".join(
        f"{n} = max({n}, excluded.{n})" if n == _PEAK else f"{n} = {n} + {sign} * excluded.{n}"
        for n in _SUMS
    )
    alike: dict[tuple[str, ...], tuple[Run, list[tuple[int, ...]]]] = {}
    for _, run, counts in billed:
        key = (run.day, run.user, run.group, run.machine)
        alike.setdefault(key, (run, []))[1].append(_sums(run, counts))
    figures = [(run, _combined(rows)) for run, rows in alike.values()]
    for table, (names, period) in _SUMMARIES.items():
        marks = ", ".join("?" * (1 + len(names) + len(_SUMS)))
        database.executemany(
            f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO UPDATE SET {added}",
            [(r.day[:period], *[getattr(r, name) for name in names], *sums) for r, sums in figures],
        )


def _combined(rows: list[tuple[int, ...]]) -> list[int]:
    columns = zip(_SUMS, zip(*rows, strict=True), strict=True)
    return [max(values) if name == _PEAK else sum(values) for name, values in columns]


def _sums(run: Run, is_last: bool) -> tuple[int, ...]:
    return (
        *(int(is_last), int(is_last and run.has_failed), is_last * run.cpus),
        *(run.wall_s, run.cpu_s, run.wall_s * run.cpus, run.cpu_s * run.cpus),
        *(run.wall_s * run.gpus, run.lost_s, run.moves, run.saved_s),
        *(run.gpu_busy_s, run.gpu_memory_bytes, *energy_fields(run), is_last * (run.wait_s or 0)),
    )


def _where(query: Query, period: int = _DAY) -> tuple[str, list[str]]:
    tests, values = ["day BETWEEN ? AND ?"], [query.first[:period], query.last[:period]]
    for column in ("user", "group", "machine"):
        if names := getattr(query, column):
            tests.append(f'"{column}" IN ({", ".join("?" * len(names))})')
            values += names
    return " AND ".join(tests), values


def _summary_for(query: Query, by: Sequence[str]) -> tuple[str, int]:
    needed = {n for n in ("user", "group", "machine") if n in by or getattr(query, n)}
    whole_months = query.first[8:] <= "01" and is_last_of_month(query.last)
    return next(
        (table, period)
        for table, (names, period) in _SUMMARIES.items()
        if needed.issubset(names) and (whole_months or period == _DAY)
    )


def totals(database: sqlite3.Connection, query: Query, by: Sequence[str]) -> dict[Names, Total]:
    columns = {name: f'"{name}"' for name in DIMENSIONS} | {"month": "substr(day, 1, 7)"}
    table, period = _summary_for(query, by)
    grouped, (where, values) = [columns[name] for name in by], _where(query, period)
    figures = (f"max({name})" if name == _PEAK else f"sum({name})" for name in _SUMS)
    selected = ", ".join([*grouped, *figures])
    order = ", ".join(grouped) or "''"
    found = {}
    sql = f"SELECT {selected} FROM {table} WHERE {where} GROUP BY {order} ORDER BY {order}"
    for row in database.execute(sql, values):
        *sums, wait_s = row[len(by) :]
        found[row[: len(by)]] = Total(*sums, mean_wait_s=wait_s / sums[0] if sums[0] else None)  # type: ignore[misc]
    return found


def first_billed(database: sqlite3.Connection) -> list[tuple[str, str, int]]:
    """Each user and group, with the epoch second at which their totals began."""
    sql = 'SELECT user, "group", min(since) FROM remainders GROUP BY user, "group"'
    return database.execute(sql).fetchall()


def attempts(
    database: sqlite3.Connection, query: Query, after: int, limit: int
) -> list[tuple[int, Filing, Run]]:
    """Read a page of billed attempts, in the order of their serial numbers."""
    where, values = _where(query)
    columns = f"serial, stamp, ctime, start, {_OF_A_RUN}"
    sql = f"SELECT {columns} FROM attempts WHERE serial > ? AND {where} ORDER BY serial LIMIT ?"
    return [
        (serial, Filing(stamp, ctime, start), _run_of(*run))
        for serial, stamp, ctime, start, *run in database.execute(sql, (after, *values, limit))
    ]


def latest_attempts(database: sqlite3.Connection, query: Query, skip: int, limit: int) -> list[Run]:
    where, values = _where(query)
    order = "ORDER BY day DESC, serial DESC LIMIT ? OFFSET ?"
    sql = f"SELECT {_OF_A_RUN} FROM attempts WHERE {where} {order}"
    return [_run_of(*run) for run in database.execute(sql, (*values, limit, skip))]


def count_attempts(database: sqlite3.Connection, query: Query) -> tuple[int, int]:
    """How many there are, and the seconds of the shortest that took any."""
    where, values = _where(query)
    shortest = "min(coalesce(nullif(wall_s, 0), nullif(lost_s, 0)))"
    sql = f"SELECT count(*), {shortest} FROM attempts WHERE {where}"
    count, shortest_s = database.execute(sql, values).fetchone()
    return count, shortest_s or 0


def days(database: sqlite3.Connection, query: Query) -> list[str]:
    """The query's days on which anybody was billed."""
    sql = "SELECT DISTINCT day FROM attempts WHERE day BETWEEN ? AND ? ORDER BY day"
    return [day for (day,) in database.execute(sql, (query.first, query.last))]


def _run_of(*columns: Any) -> Run:
    """Build a Run from a row, in which SQLite has turned booleans into numbers."""
    run = Run(*columns)
    succeeded = None if run.succeeded is None else bool(run.succeeded)
    return replace(run, succeeded=succeeded, billed=bool(run.billed))
