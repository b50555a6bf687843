"""A clock that is wrong for a while leaves the same bills as one that was always right."""

import pytest

from lull_events.model import requests
from lull_events.model.measures import Usage
from lull_formats.pbs.usage import Query
from lull_services.projections import accounting
from lull_services.projections.pbs_files import PbsFiles
from tests.services import in_memory_pool as pool_module
from tests.services.projections.test_accounting import DAY_MS, accounting_database, set_clock


def bills(pool, folder, monkeypatch, jumps, reboots=False):
    def jump(by_ms):
        monkeypatch.setattr(pool_module, "EPOCH_MS", pool_module.EPOCH_MS + by_ms)

    def finish(job):
        pool.report(job, requests.Started)
        pool.clock_ms += 3_600_000
        pool.report(job, requests.Ended, requests.Exited(0), Usage(3_600_000))
        (folder / "accounts").unlink(missing_ok=True)
        database = accounting_database(pool, folder / "accounts")
        PbsFiles(folder / "accounts", folder / "pbs", "local").write_some()
        return database

    folder.mkdir()
    set_clock(pool, "2027-01-31 21:30")
    pool.join("desk", Cpus="4")
    pool.submit(4)
    finish("1.0")
    for by_ms in jumps:
        jump(by_ms)
        note = pool.scheduler.machine_has_rebooted if reboots else pool.scheduler.clock_was_set
        note(by_ms, pool.now)
    finish("1.1"), finish("1.2")
    jump(-sum(jumps))
    pool.scheduler.clock_was_set(-sum(jumps), pool.now)
    database = finish("1.3")
    days = [Query(), *(Query(first=day, last=day) for day in ("2027-01-31", "2027-02-01"))]
    return (
        accounting.attempts(database, Query(), 0, 100),
        [
            accounting.totals(database, query, by)
            for query in days
            for by in (["month"], ["machine"])
        ],
        {file.name: file.read_text() for file in (folder / "pbs").glob("2*")},
    )


@pytest.mark.parametrize(
    ("days", "reboots"),
    [([2], False), ([-2], False), ([400], False), ([-400], False), ([9, 5], False), ([40], True)],
)
def test_bills_move_to_their_true_days(pool, tmp_path, monkeypatch, days, reboots):
    right = bills(type(pool)(), tmp_path / "right", monkeypatch, [])
    assert [run.day[5:] for _, _, run in right[0]] == ["01-31", "01-31", "02-01", "02-01"]
    jumps = [count * DAY_MS for count in days]
    assert bills(pool, tmp_path / "wrong", monkeypatch, jumps, reboots) == right
