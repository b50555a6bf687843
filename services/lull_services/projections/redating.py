"""Moves the bills that were dated by a wrong clock, once that clock is corrected.

Nobody can tell a wrong jump from a right one when it happens. So after a jump or a reboot, the
log's time is kept with each bill for a week. A later jump that undoes it says when they were due.
"""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lull_events.model import facts
from lull_formats.pbs.usage import Run
from lull_formats.pbs.writing import Filing, filings
from lull_services.projections.billing_day import Calendar
from lull_services.state.clock_shift import CORRECTED_WITHIN_MS, LEAST_ERROR_MS, corrects_boot

SCHEMA = """
    CREATE TABLE jumps (at_ms INTEGER, jump BLOB);
    CREATE TABLE doubted (serial INTEGER PRIMARY KEY, at_ms, moved_ms, counts);
    CREATE TABLE misdated (position INTEGER, serial INTEGER, filed BLOB);
    CREATE INDEX misdated_by_position ON misdated (position);
"""
ClockFact = facts.ClockSet | facts.ServerRebooted
Billed = tuple[Filing, Run, bool]  # true for the attempt that counts as the job


class Jump(Struct, frozen=True):
    """A jump or a reboot that may yet be corrected."""

    fact: facts.ClockSet | facts.ServerRebooted
    at_ms: int
    serial: int  # of the last bill before it
    calendar: Calendar  # as it was then


class Doubted(NamedTuple):
    at_ms: int  # by the clock as it is now
    moved_ms: int  # by the jumps since then
    counts: bool


def doubts(database: sqlite3.Connection, now_ms: int) -> bool:
    """Whether a recent jump may yet be corrected. Older ones are forgotten."""
    if not database.execute("SELECT 1 FROM jumps").fetchone():
        return False
    database.execute("DELETE FROM jumps WHERE at_ms < ?", (now_ms - CORRECTED_WITHIN_MS,))
    jumps = _jumps(database)
    database.execute(
        "DELETE FROM doubted WHERE serial <= ?", (jumps[0].serial if jumps else 2**62,)
    )
    return bool(jumps)


def _jumps(database: sqlite3.Connection) -> list[Jump]:
    rows = database.execute("SELECT jump FROM jumps ORDER BY rowid")
    return [msgspec.json.decode(row[0], type=Jump) for row in rows]


def doubtful_ms(database: sqlite3.Connection) -> int:
    """How far ahead the clock may be, after the jumps that may yet be corrected."""
    sizes = (msgspec.structs.astuple(jump.fact)[0] for jump in _jumps(database))
    return sum(max(size_ms, 0) for size_ms in sizes)


def last_serial(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(serial), 0) FROM attempts").fetchone()[0])


def note_bills(database: sqlite3.Connection, billed: list[Billed], times_ms: list[int]) -> None:
    """Keeps the log's time of the bills that have just been stored."""
    rows = enumerate(zip(times_ms, billed, strict=True), last_serial(database) - len(billed) + 1)
    database.executemany(
        "INSERT INTO doubted VALUES (?, ?, 0, ?)",
        [(serial, at_ms, counts) for serial, (at_ms, (_, _, counts)) in rows],
    )


def note_jump(
    database: sqlite3.Connection, fact: ClockFact, at_ms: int, calendar: Calendar
) -> Jump | None:
    """Returns the earliest jump that this one corrects, if any."""
    by_ms = fact.by_ms if isinstance(fact, facts.ClockSet) else 0
    doubts(database, at_ms - by_ms)
    database.execute("UPDATE jumps SET at_ms = at_ms + ?", (by_ms,))
    database.execute("UPDATE doubted SET at_ms = at_ms + ?1, moved_ms = moved_ms + ?1", (by_ms,))
    if isinstance(fact, facts.ClockSet) and abs(by_ms) < LEAST_ERROR_MS:
        return None
    if by_ms and (undone := _undone(_jumps(database), by_ms)):
        latest = "SELECT rowid FROM jumps ORDER BY rowid DESC LIMIT ?"
        database.execute(f"DELETE FROM jumps WHERE rowid IN ({latest})", (len(undone),))
        return undone[0]
    jump = Jump(fact, at_ms, last_serial(database), calendar)
    database.execute("INSERT INTO jumps VALUES (?, ?)", (at_ms, msgspec.json.encode(jump)))
    return None


def _undone(jumps: list[Jump], by_ms: int) -> list[Jump]:
    """The latest jumps, as far as this one takes them back."""
    left_ms = by_ms
    for index, jump in reversed(list(enumerate(jumps))):
        if isinstance(jump.fact, facts.ServerRebooted):
            is_undone = corrects_boot(left_ms, jump.fact.gap_ms, 0)
        else:
            is_undone = abs(left_ms := left_ms + jump.fact.by_ms) <= abs(by_ms) // 4
        if is_undone:
            return jumps[index:]
    return []


def doubted_since(database: sqlite3.Connection, jump: Jump) -> list[Doubted]:
    sql = "SELECT at_ms, moved_ms, counts FROM doubted WHERE serial > ? ORDER BY serial"
    rows = database.execute(sql, (jump.serial,)).fetchall()
    database.execute("UPDATE doubted SET moved_ms = 0 WHERE serial > ?", (jump.serial,))
    return [Doubted(at_ms, moved_ms, bool(counts)) for at_ms, moved_ms, counts in rows]


def dated_anew(
    runs: list[Run], doubted: list[Doubted], jump: Jump, calendar: Calendar
) -> Iterator[Billed]:
    """Dates the attempts since the jump by the corrected clock, and advances the calendar."""
    pairs = zip(runs, doubted, strict=True)
    for (_, at_ms), of_job in groupby(pairs, lambda pair: (pair[0].job, pair[1].at_ms)):
        calendar.advance(at_ms)
        stamp, rows = calendar.stamp(), list(of_job)
        moved = [replace(_moved(run, one, jump), day=calendar.day) for run, one in rows]
        filed = filings(moved, stamp, calendar.latest_ms // 1000)
        yield from zip(filed, moved, (one.counts for _, one in rows), strict=True)


def _moved(run: Run, doubted: Doubted, jump: Jump) -> Run:
    """Times from before a reboot were right, so a wait across it was too long."""
    since = jump.at_ms // 1000 if isinstance(jump.fact, facts.ServerRebooted) else 0
    by_s = round(doubted.moved_ms / 1000)
    created_by, started_by = (by_s * ((at or 0) >= since) for at in (run.created, run.started))
    return replace(
        run,
        created=run.created and run.created + created_by,
        started=run.started and run.started + started_by,
        wait_s=run.wait_s and max(run.wait_s + started_by - created_by, 0),
    )


def note_misdated(
    database: sqlite3.Connection, position: int, rows: list[tuple[int, Filing, Run]]
) -> None:
    """Keeps the records as they were, for the writer of the PBS files to take them out."""
    database.executemany(
        "INSERT INTO misdated VALUES (?, ?, ?)",
        [(position, serial, msgspec.json.encode(filed)) for serial, *filed in rows],
    )


def last_correction(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(position), 0) FROM misdated").fetchone()[0])


def misdated_after(database: sqlite3.Connection, position: int) -> list[tuple[int, Filing, Run]]:
    rows = database.execute("SELECT serial, filed FROM misdated WHERE position > ?", (position,))
    return [
        (serial, *msgspec.json.decode(filed, type=tuple[Filing, Run])) for serial, filed in rows
    ]
