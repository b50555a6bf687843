"""Energy in the accounts: its sources, how much it covers, and what evictions do to it."""

import sqlite3

import msgspec
import pytest

from lull.pbs import table
from lull_events.model import job_attributes, requests
from lull_events.model.measures import Energy, Usage
from lull_events.model.records import PoolState
from lull_formats.pbs import rows, usage
from lull_formats.pbs.usage import ENERGY_FIELDS, Query
from lull_services.projections import accounting
from lull_services.state.apply import apply
from lull_services.storage import base
from lull_services.storage.sqlite import fill_from
from tests.services.projections.test_accounting import EVICTED, accounting_database, as_read, runs

WH = 3_600_000
DONE = requests.Exited(0)


@pytest.fixture
def desk(pool):
    pool.join("desk")
    return pool


def used(seconds, covered_s=None, **watt_hours):
    parts = {f"{source}_mj": round(wh * WH) for source, wh in watt_hours.items()}
    energy = Energy(**parts, wall_ms=(covered_s or seconds) * 1000) if parts else None
    return Usage(seconds * 1000, energy=energy)


def run(pool, job, usage, outcome=DONE, saved=None):
    pool.report(job, requests.Started)
    if saved:
        pool.report(job, requests.Checkpointed, 1, "0" * 64, 1000, saved, "it was due", False)
    pool.clock_ms += usage.wall_ms
    pool.report(job, requests.Ended, outcome, usage)


def shown(row, prefix=""):
    return tuple(row[f"{prefix}energy_{key}"] for key in ("wh", "sources", "coverage"))


def total_row(database):
    return rows.of_total(accounting.totals(database, Query(), [])[()], None)


def test_a_sum_names_its_sources_and_says_how_much_it_covers(desk, capsys):
    desk.submit(3)
    for proc, one in enumerate([used(100, stated=2), used(200, 100, rapl=1, nvml=4), used(100)]):
        run(desk, f"1.{proc}", one)
    listed = list(rows.of_runs(runs(desk), None))
    assert list(map(shown, listed)) == [(2, "stated", 1), (5, "rapl+nvml", 0.5), (None,) * 3]
    database = accounting_database(desk)
    assert shown(total_row(database)) == (7, "stated+rapl+nvml", 0.5)
    filed = [as_read(*row[1:]) for row in accounting.attempts(database, Query(), 0, 3)]
    assert shown(rows.of_total(usage.total(filed), None)) == (7, "stated+rapl+nvml", 0.5)
    table.show(rows.run_keys(priced=False), listed)
    ends = ["ENERGY_WH ENERGY_FROM", "2.00 stated", "5.00 rapl+nvml, 50% of the time", "- -"]
    for line, end in zip(capsys.readouterr().out.splitlines(), ends, strict=True):
        assert " ".join(line.split()).endswith(end)


def test_jobs_of_milliseconds_add_up(desk):
    desk.submit(20)
    for proc in range(20):
        run(desk, f"1.{proc}", Usage(3, energy=Energy(stated_mj=18, wall_ms=3)))
    assert shown(total_row(accounting_database(desk))) == (0.0001, "stated", 1)


@pytest.mark.parametrize(
    ("saved", "billed_wh", "lost_wh"),
    [
        (None, 1, 10),
        (used(60, rapl=7), 8, 3),
        (used(60), 7, 4),  # before the desktop knew a price
        (used(100, rapl=9.9), 11, None),
        (used(99, rapl=10.1), 11, None),
    ],
)
def test_energy_is_billed_or_lost_with_its_time(desk, saved, billed_wh, lost_wh):
    desk.submit()
    run(desk, "1.0", used(100, rapl=10), EVICTED, saved)
    ad = job_attributes.current(desk.state.jobs["1.0"])
    assert (float(ad["EnergyWh"]), ad["EnergySources"], ad["EnergyCoverage"]) == (
        (10, '"rapl"', "1.0")
    )
    run(desk, "1.0", used(10, stated=1))
    row = total_row(accounting_database(desk))
    assert shown(row) == (billed_wh, "stated+rapl" if saved else "stated", 1)
    assert shown(row, "lost_") == ((lost_wh, "rapl", 1) if lost_wh else (None,) * 3)


def test_an_ad_has_no_energy_that_is_unknown(desk):
    desk.submit()
    run(desk, "1.0", used(100), EVICTED)
    assert not [name for name in job_attributes.current(desk.state.jobs["1.0"]) if "Energy" in name]


def test_the_largest_report_can_be_stored_and_added_up(desk):
    desk.submit(2)
    most = Usage(1000, energy=Energy(*[2**53 - 1] * 5))
    assert msgspec.json.decode(msgspec.json.encode(most + most), type=Usage).energy == most.energy
    for proc in range(2):
        run(desk, f"1.{proc}", most)
    assert shown(total_row(accounting_database(desk)))[1:] == ("stated+rapl+nvml", 1)


def test_a_base_from_before_energy_was_billed_counts_as_unknown(desk, tmp_path):
    desk.submit(2)
    run(desk, "1.0", used(300))
    old, position = accounting_database(desk, tmp_path / "old"), len(desk.log)
    [before] = runs(desk)
    for name in ("attempts", *accounting._SUMMARIES):
        old.executescript("".join(f"ALTER TABLE {name} DROP {one};" for one in ENERGY_FIELDS))
    old.close()
    base.write(tmp_path / base.NAME, PoolState(), {"accounting": tmp_path / "old"})
    run(desk, "1.1", used(100, stated=2))
    new, state = sqlite3.connect(":memory:"), PoolState()
    new.executescript(accounting.Accounting.schema)
    with base.Base.opened(tmp_path) as opened:
        fill_from(new, opened, "accounting", tmp_path)
    assert shown(total_row(new)) == (None,) * 3
    accounting.record(new, [apply(state, logged) for logged in desk.log][position:])
    assert shown(total_row(new)) == (2, "stated", 0.25)
    assert accounting.attempts(new, Query(), 0, 1)[0][2] == before
