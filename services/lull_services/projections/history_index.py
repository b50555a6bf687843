"""The history's tables for finding and counting jobs. All follow from the stored records.

`listing` has a narrow row for each row of `jobs`, or several if its jobs differ in name. `kinds`
counts them, under the same column names, so that one condition fits both.
"""

import sqlite3
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import msgspec

from lull_events.model import job_groups, job_status
from lull_events.model.records import ClusterRecord, JobRecord
from lull_services.projections import job_kinds
from lull_services.projections.spread import Spreads

SCHEMA = """
    CREATE TABLE listing (
        serial INTEGER PRIMARY KEY, proc,  -- of the last of its jobs
        jobs, position, cluster, state, cause, name, owner, machine, slot
    );
    CREATE TABLE kinds (
        cluster, state, cause, name, owner, jobs, first_serial, last_serial,
        only_machine,  -- empty unless all ended on one
        PRIMARY KEY (cluster, state, cause, name)
    ) WITHOUT ROWID;
    CREATE TABLE spreads (cluster INTEGER PRIMARY KEY, packed BLOB NOT NULL);
    CREATE TABLE known (kind, name, PRIMARY KEY (kind, name)) WITHOUT ROWID;
"""
_COUNT_KIND = """
    INSERT INTO kinds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (cluster, state, cause, name)
    DO UPDATE SET jobs = jobs + excluded.jobs, last_serial = excluded.last_serial,
        only_machine = CASE only_machine WHEN excluded.only_machine THEN only_machine ELSE '' END"""
_ROWS_AT_ONCE = 5000


class Left(NamedTuple):
    """Alike neighbours that have left the queue."""

    serial: int  # of the last
    position: int  # in the log
    cluster: ClusterRecord
    first: JobRecord
    jobs: int


class _Row(NamedTuple):
    serial: int
    proc: int
    jobs: int
    position: int
    cluster: int
    state: str
    cause: int
    name: str
    owner: str
    machine: str
    slot: int


def add(database: sqlite3.Connection, left: list[Left]) -> None:
    rows = (row for one in left for row in _rows(one))
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        database.executemany(f"INSERT INTO listing VALUES (?{', ?' * (len(some[0]) - 1)})", some)
        _count(database, some)
    spreads: dict[int, Spreads] = {}
    for one in left:
        if one.first.starts:
            if (number := one.cluster.id) not in spreads:
                spreads[number] = spreads_of(database, number)
            spreads[number].add(one.cluster, one.first)
    packed = [(number, msgspec.msgpack.encode(one)) for number, one in spreads.items()]
    database.executemany("REPLACE INTO spreads VALUES (?, ?)", packed)


def _rows(left: Left) -> Iterable[_Row]:
    cluster, job = left.cluster, left.first
    kind = cluster.id, job_status.state_of(cluster, job), job_groups.cause_key(job)
    place, stop = job_kinds.place_of(job), job.proc + left.jobs
    for name, proc, jobs in job_kinds.names_of(cluster, job.proc, left.jobs):
        serial, last = left.serial - (stop - proc - jobs), proc + jobs - 1
        yield _Row(serial, last, jobs, left.position, *kind, name, cluster.owner, *place)


def _count(database: sqlite3.Connection, rows: list[_Row]) -> None:
    kinds: dict[tuple[object, ...], list[_Row]] = {}
    for row in rows:
        kinds.setdefault((row.cluster, row.state, row.cause, row.name, row.owner), []).append(row)
    counted = []
    for kind, alike in kinds.items():
        machine, *others = {row.machine for row in alike}
        jobs, serials = sum(row.jobs for row in alike), (alike[0].serial, alike[-1].serial)
        counted.append((*kind, jobs, *serials, "" if others else machine))
    database.executemany(_COUNT_KIND, counted)
    known = {("user", row.owner) for row in rows}
    known |= {("machine", row.machine) for row in rows if row.machine}
    database.executemany("INSERT OR IGNORE INTO known VALUES (?, ?)", known)


def spreads_of(database: sqlite3.Connection, cluster: int) -> Spreads:
    row = database.execute("SELECT packed FROM spreads WHERE cluster = ?", (cluster,)).fetchone()
    return msgspec.msgpack.decode(row[0], type=Spreads) if row else Spreads()
