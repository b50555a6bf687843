import random
import sqlite3
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from pbsparse import PbsRecord

from lull_events.model import requests
from lull_events.model.access import Principal
from lull_events.model.measures import Usage
from lull_events.model.records import PoolState
from lull_formats.pbs import files, records, writing
from lull_formats.pbs.usage import FileUsage, Query
from lull_services.projections import accounting
from lull_services.projections.pbs_files import PbsFiles
from lull_services.state.apply import apply
from lull_services.storage.epoch import Epoch
from lull_services.web.accounts import as_seen_by
from tests.services.in_memory_pool import EPOCH_MS

EVICTED = requests.Stopped("the owner stayed")
DAMAGED = requests.Unrestorable("it is damaged", is_lost=True)
DAY_MS = 86_400_000


def accounting_database(pool, path=":memory:", page=3):
    database, state = sqlite3.connect(path), PoolState()
    database.executescript(accounting.Accounting.schema)
    for start in range(0, len(pool.log), page):
        steps = [apply(state, logged) for logged in pool.log[start : start + page]]
        with database:
            accounting.record(database, steps)
    return database


def runs(pool, page=3):
    return [
        run
        for _, _, run in accounting.attempts(
            accounting_database(pool, page=page), Query(), 0, 10**6
        )
    ]


def run_for(pool, job, seconds, outcome, *checkpoints_s):
    pool.report(job, requests.Started)
    for held_s in checkpoints_s:
        pool.checkpoint(job, held_s, is_image=False)
    pool.clock_ms += seconds * 1000
    pool.report(job, requests.Ended, outcome, Usage(seconds * 1000, seconds * 400, 0, 2048))


def set_clock(pool, text):
    moment = datetime.fromisoformat(text).replace(tzinfo=UTC)
    pool.clock_ms = int(moment.timestamp() * 1000) - EPOCH_MS


@pytest.fixture
def billed_pool(pool):
    pool.unix_groups = {"ada": ("staff", "lab")}
    pool.join("desk", Cpus="4", GPUs="1", DetectedGPUs='"0"')
    return pool


def test_a_row_says_what_was_asked_for_and_used(billed_pool):
    billed_pool.submit(RequestCpus="4", RequestGPUs="1", RequestMemory="200", JobBatchName='"fit"')
    billed_pool.clock_ms += 7000
    billed_pool.report("1.0", requests.Started)
    billed_pool.report("1.0", requests.Paused, 1)
    billed_pool.clock_ms += 900_000
    billed_pool.report(
        "1.0", requests.Ended, requests.Exited(signal=11), Usage(60_400, 99_000, 1600, 5)
    )
    [run] = runs(billed_pool)
    assert (run.job, run.user, run.group, run.name, run.machine) == (
        ("1.0", "ada", "staff", "fit", "desk")
    )
    assert (run.cpus, run.gpus, run.requested_bytes, run.memory_bytes) == (4, 1, 200 * 2**20, 5120)
    assert (run.wall_s, run.cpu_s, run.wait_s, run.exit_status) == (60, 101, 7, 267)


def test_gpu_time_is_summed_and_the_highest_peak_is_kept(billed_pool):
    for number, (busy_ms, peak_mb) in enumerate([(30_000, 900), (10**9, 4000), (0, 100)], 1):
        billed_pool.submit(RequestGPUs="1")
        billed_pool.report(f"{number}.0", requests.Started)
        usage = Usage(60_000, gpu_busy_ms=busy_ms, peak_gpu_memory_mb=peak_mb)
        billed_pool.report(f"{number}.0", requests.Ended, requests.Exited(0), usage)
    for page in (1, 100):
        database = accounting_database(billed_pool, page=page)
        [total] = accounting.totals(database, Query(), ["user", "group"]).values()
        assert (total.wall_x_gpus_s, total.gpu_busy_s) == (180, 90)
        assert total.gpu_memory_bytes == 4000 * 2**20
    filed = [as_read(*row[1:]) for row in accounting.attempts(database, Query(), 0, 3)]
    figures = [(run.gpu_busy_s, run.gpu_memory_bytes >> 20) for run in filed]
    assert figures == [(30, 900), (60, 4000), (0, 100)]


def test_evicted_time_is_lost_and_all_else_is_billed(billed_pool):
    billed_pool.submit(AcctGroup='"Lab"', OnExitRemove="false")
    run_for(billed_pool, "1.0", 100, requests.Exited(1))
    billed_pool.send("user:ada", requests.Preempt(["1"]))
    run_for(billed_pool, "1.0", 1000, EVICTED)
    run_for(billed_pool, "1.0", 20, requests.OverMemory("too large"))
    assert runs(billed_pool) == []
    billed_pool.send("user:ada", requests.Release(["1"]))
    billed_pool.report("1.0", requests.Started)
    billed_pool.send("user:ada", requests.Remove(["1"]))
    run_for(billed_pool, "1.0", 3, EVICTED)
    assert [(run.wall_s, run.lost_s) for run in runs(billed_pool)] == [
        (100, 0),
        (0, 1000),
        (20, 0),
        (3, 0),
    ]
    [(names, total)] = accounting.totals(
        accounting_database(billed_pool), Query(), ["group"]
    ).items()
    assert (names, total.jobs, total.failed, total.wall_s, total.lost_s) == (
        ("lab",),
        1,
        1,
        123,
        1000,
    )


def evict(pool, seconds, *checkpoints_s):
    pool.report("1.0", requests.Started)
    pool.send("user:ada", requests.Preempt(["1"]))
    run_for(pool, "1.0", seconds, EVICTED, *checkpoints_s)


def times(pool):
    return [(run.wall_s, run.saved_s, run.lost_s) for run in runs(pool)]


def test_what_a_checkpoint_holds_is_billed_and_the_move_is_counted(billed_pool, tmp_path):
    billed_pool.submit()
    billed_pool.join("other")
    billed_pool.send("desktop:desk", requests.Leaving())
    run_for(billed_pool, "1.0", 100, EVICTED, 30, 70)
    run_for(billed_pool, "1.0", 50, requests.Exited(0))
    assert times(billed_pool) == [(70, 70, 0), (0, 0, 30), (50, 0, 0)]
    assert [(run.machine, run.moves) for run in runs(billed_pool)][1:] == [
        ("desk", 0),
        ("other", 1),
    ]
    [total] = accounting.totals(
        accounting_database(billed_pool, tmp_path / "accounts"), Query(), []
    ).values()
    assert (total.jobs, total.failed, total.moves, total.saved_s) == (1, 0, 1, 70)
    PbsFiles(tmp_path / "accounts", tmp_path / "pbs", "local").write_some()
    assert FileUsage(files.read([str(tmp_path / "pbs")], print), Query()).totals([]) == {(): total}
    assert as_seen_by(Principal("user", "bob"), runs(billed_pool)[0]).started is None


@pytest.mark.parametrize(
    ("second_attempt", "drops", "expected"),
    [
        ((10, 20), 1, [(100, 100, 0), (10, 10, 0), (0, 0, 15)]),
        ((20,), 1, [(100, 100, 0), (0, 0, 25)]),
        ((), 1, [(40, 40, 0), (0, 0, 60), (0, 0, 25)]),
        ((10, 20), 2, [(0, 0, 100), (0, 0, 25)]),
    ],
)
def test_work_in_a_dropped_checkpoint_is_lost(billed_pool, second_attempt, drops, expected):
    billed_pool.submit()
    evict(billed_pool, 100, 40, 100)
    evict(billed_pool, 25, *second_attempt)
    for _ in range(drops):
        billed_pool.report("1.0", requests.Ended, DAMAGED)
    run_for(billed_pool, "1.0", 7, requests.Exited(0))
    assert times(billed_pool) == [*expected, (7, 0, 0)]
    assert not any(run.moves for run in runs(billed_pool))


def test_a_dropped_checkpoint_takes_nothing_from_a_run_that_has_exited(billed_pool):
    billed_pool.submit(OnExitRemove="ExitCode =!= 1")
    evict(billed_pool, 100, 100)
    run_for(billed_pool, "1.0", 5, requests.Exited(1))
    evict(billed_pool, 20, 20)
    billed_pool.report("1.0", requests.Ended, DAMAGED)
    run_for(billed_pool, "1.0", 7, requests.Exited(0))
    assert times(billed_pool) == [(100, 100, 0), (5, 0, 0), (0, 0, 20), (7, 0, 0)]


def test_a_job_that_is_removed_with_a_checkpoint_has_not_succeeded(billed_pool):
    billed_pool.submit()
    billed_pool.send("desktop:desk", requests.Leaving())
    run_for(billed_pool, "1.0", 100, EVICTED, 70)
    billed_pool.send("user:ada", requests.Remove(["1"]))
    assert [(run.wall_s, run.exit_status) for run in runs(billed_pool)] == [(70, 271), (0, None)]


def test_a_job_that_never_ran_has_no_row(billed_pool):
    billed_pool.submit(2, RequestCpus="4")
    billed_pool.report("1.0", requests.Ended, requests.Unstartable("no such file", 6, 2))
    billed_pool.send("user:ada", requests.Remove(["1.0"]))
    assert runs(billed_pool) == []


def test_the_month_is_that_of_the_jobs_end_in_the_pools_zone(billed_pool):
    billed_pool.time_zone = "Asia/Tokyo"
    billed_pool.restart()
    set_clock(billed_pool, "2027-01-31 10:00")
    billed_pool.beat("desk")
    billed_pool.submit(2)
    run_for(billed_pool, "1.0", 3600, requests.Exited(0))
    billed_pool.send("user:ada", requests.Preempt(["1.1"]))
    run_for(billed_pool, "1.1", 3600, EVICTED)
    run_for(billed_pool, "1.1", 4 * 3600, requests.Exited(0))
    assert [run.day for run in runs(billed_pool)] == ["2027-01-31", "2027-02-01", "2027-02-01"]
    billed_pool.time_zone = "UTC"
    billed_pool.restart()
    assert [run.day for run in runs(billed_pool)] == ["2027-01-31", "2027-02-01", "2027-02-01"]


@pytest.mark.parametrize(
    ("clocks", "days"),
    [
        (["02-01 00:00", "01-31 23:50"], ["02-01", "02-01"]),
        (
            ["01-31 12:00", "02-02 12:00", "01-02 12:00", "02-03 12:00"],
            ["01-31", *["02-02"] * 2, "02-03"],
        ),
        (["01-20 12:00", "02-20 12:00", "01-20 13:00"], ["01-20", "02-20", "01-20"]),
    ],
)
def test_a_clock_that_jumps_changes_no_hours_and_reopens_no_month(billed_pool, clocks, days):
    billed_pool.submit(len(clocks))
    for proc, clock in enumerate(clocks):
        set_clock(billed_pool, f"2027-{clock}")
        billed_pool.report(f"1.{proc}", requests.Ended, requests.Exited(0), Usage(5000))
    assert [(run.day[5:], run.wall_s) for run in runs(billed_pool)] == [(day, 5) for day in days]


@pytest.mark.parametrize("billed_on_the_first", [True, False])
def test_a_zone_further_west_reopens_no_day(billed_pool, billed_on_the_first):
    billed_pool.time_zone = "Asia/Tokyo"
    billed_pool.restart()
    billed_pool.beat("desk")
    billed_pool.submit(4)

    def finish_at(clock, job):
        set_clock(billed_pool, f"2027-{clock}")
        billed_pool.finish(job)

    finish_at("01-31 10:00", "1.0")
    finish_at("01-31 16:00" if billed_on_the_first else "01-31 11:00", "1.1")
    set_clock(billed_pool, "2027-01-31 17:00")
    billed_pool.time_zone = "America/Los_Angeles"
    billed_pool.restart()
    finish_at("01-31 18:00", "1.2")
    finish_at("02-02 09:00", "1.3")
    assert [run.day for run in runs(billed_pool)[2:]] == ["2027-02-01", "2027-02-02"]


def filed(pool, folder):
    accounting_database(pool, folder / "accounts")
    PbsFiles(folder / "accounts", folder / "pbs", "local").write_some()
    return list(FileUsage(files.read([str(folder / "pbs")], pytest.fail), Query()).runs())


def test_the_pool_has_true_starts_and_its_files_none_in_the_future(billed_pool, tmp_path):
    billed_pool.submit(OnExitRemove="ExitCode =?= 0")
    now = EPOCH_MS // 1000
    for exit_code in (1, 1, 1, 0):
        billed_pool.report("1.0", requests.Started)
        billed_pool.finish("1.0", exit_code)
    assert [run.started for run in runs(billed_pool)] == [now] * 4
    assert [(run.created, run.started) for run in filed(billed_pool, tmp_path)] == [
        (now - 3, now - back) for back in (3, 2, 1, 0)
    ]


def test_an_evicted_attempt_stays_unbilled_when_its_job_is_removed(billed_pool, tmp_path):
    billed_pool.submit(JobBatchName='"a b%41"')
    billed_pool.report("1.0", requests.Started)
    billed_pool.send("user:ada", requests.Preempt(["1"]))
    billed_pool.send("user:ada", requests.Edit(["1"], {"Requirements": "false"}))
    run_for(billed_pool, "1.0", 100, EVICTED)
    billed_pool.send("user:ada", requests.Remove(["1"]))
    [run] = runs(billed_pool)
    assert (run.billed, run.exit_status, run.wall_s, run.lost_s) == (False, None, 0, 100)
    assert filed(billed_pool, tmp_path) == [replace(run, job="1[0].local")]


def test_short_jobs_add_up_for_each_user_and_size(billed_pool):
    for _ in range(20):
        for user, cpus, wall_ms in (("ada", 1, 400), ("ada", 4, 600), ("bob", 1, 100)):
            [(job, _)] = billed_pool.submit(1, user, RequestCpus=str(cpus))
            billed_pool.report(
                job, requests.Ended, requests.Exited(0), Usage(wall_ms, wall_ms // 2)
            )
    totals = accounting.totals(accounting_database(billed_pool), Query(), ["user"]).values()
    assert [(t.wall_s, t.wall_x_cpus_s, t.cpu_s) for t in totals] == [(20, 56, 10), (2, 2, 1)]
    assert runs(billed_pool, page=1) == runs(billed_pool, page=1000)


def busy_days(pool, seed):
    rng = random.Random(seed)
    names = ['"a b;c=d\\n\\"é\\""', '"=1+1"', '"sim"']
    for user in ("ada", "bob", "ada"):
        pool.submit(8, user, JobBatchName=rng.choice(names), OnExitRemove="ExitCode =!= 1")
    while running := pool.running():
        job = rng.choice(running)
        outcome = rng.choice([requests.Exited(0), requests.Exited(1), requests.Exited(2), EVICTED])
        if outcome is EVICTED:
            pool.send("admin:root", rng.choice([requests.Preempt, requests.Hold])([job]))
        seconds = rng.choice([0, 0, 1, 500, 50_000])
        if pool.state.jobs[job].checkpoints and rng.random() < 0.3:
            pool.report(job, requests.Ended, DAMAGED)
        else:
            run_for(pool, job, seconds, outcome, *[seconds // 2] * rng.randrange(2))
        if job in pool.state.jobs and rng.random() < 0.3:
            pool.send("admin:root", requests.Remove([job]))
        pool.send("admin:root", requests.Release([job]))


@pytest.mark.parametrize("seed", range(5))
def test_the_pool_its_pbs_files_and_pbsparse_agree(billed_pool, tmp_path, seed):
    billed_pool.join("other")
    busy_days(billed_pool, seed)
    database = accounting_database(billed_pool, tmp_path / "accounts")
    assert runs(billed_pool, page=1) == runs(billed_pool, page=1000)
    PbsFiles(tmp_path / "accounts", tmp_path / "pbs", "local").write_some()
    warnings = []
    read = files.read([str(tmp_path / "pbs")], lambda *warning: warnings.append(warning))
    first, *_, last = sorted({run.day for run in read})
    for by in ([], ["user", "group"], ["month", "machine"], ["user", "machine"]):
        for query in (Query(), Query(last=first), Query(last, user=("ada",), machine=("desk",))):
            assert FileUsage(read, query).totals(by) == accounting.totals(database, query, by)
    assert len(read) == len(runs(billed_pool))
    assert warnings == []
    days = [path for path in (tmp_path / "pbs").iterdir() if path.name.isdigit()]
    parsed = [PbsRecord(line, process=True) for day in days for line in day.open()]
    ends = [record for record in parsed if record.type == "E"]
    core_s = sum(end.resources_used["walltime"] * end.Resource_List["ncpus"] for end in ends)
    assert len(days) > 1
    assert core_s == pytest.approx(accounting.totals(database, Query(), [])[()].wall_x_cpus_s)
    assert len({(end.id, end.end) for end in ends}) == len(ends)


def test_a_crash_or_a_rebuild_writes_no_record_twice(billed_pool, tmp_path, monkeypatch):
    busy_days(billed_pool, 0)
    accounting_database(billed_pool, tmp_path / "accounts")
    clean, crashed = (PbsFiles(tmp_path / "accounts", tmp_path / name, "local") for name in "ab")
    clean.write_some()
    save = crashed._save

    def save_only_intentions(mark):
        if not mark.file:
            raise OSError("the power is cut")
        save(mark)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(crashed, "_save", save_only_intentions)
        crashed.write_some()
    crashed.write_some()
    (tmp_path / "accounts").unlink()
    accounting_database(billed_pool, tmp_path / "accounts", page=50)
    crashed.write_some()
    written = [
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab"
    ]
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("caller", "is_told"),
    [("user:ada", True), ("admin:root", True), ("user:bob", False), ("viewer:ada", False)],
)
def test_who_learns_when_an_attempt_was_evicted(billed_pool, caller, is_told):
    billed_pool.submit()
    billed_pool.send("user:ada", requests.Preempt(["1"]))
    run_for(billed_pool, "1.0", 100, EVICTED)
    billed_pool.finish("1.0")
    lost, billed = (as_seen_by(Principal.parse(caller), run) for run in runs(billed_pool))
    assert (bool(lost.started), lost.lost_s, bool(billed.started)) == (is_told, 100, True)


def test_failures_are_counted_by_the_jobs_outcome_in_the_pool_and_in_its_files(billed_pool):
    billed_pool.submit(3, JobSuccessExitCode="3")
    for job, code in (("1.0", 3), ("1.1", 3), ("1.2", 0)):
        run_for(billed_pool, job, 5, requests.Exited(code))
    billed_pool.submit(OnExitHold="true")
    run_for(billed_pool, "2.0", 5, requests.Exited(0))
    billed_pool.send("user:ada", requests.Remove(["2.0"]))
    assert accounting.totals(accounting_database(billed_pool), Query(), ())[()].failed == 2
    for found in (runs(billed_pool), [as_read(*row[1:]) for row in attempts_of(billed_pool)]):
        result = [(run.exit_status, run.has_failed) for run in found]
        assert result == [(3, False), (3, False), (0, True), (0, True)]


def attempts_of(pool):
    return accounting.attempts(accounting_database(pool), Query(), 0, 10**6)


def as_read(filing, run):
    message = writing.record(run, filing, "server").split(";")[3]
    fields = dict(pair.split("=", 1) for pair in message.split())
    return records.to_run(run.job, run.day, fields, pytest.fail)


def test_a_file_of_the_first_release_is_not_misread_before_its_rebuild(billed_pool):
    billed_pool.submit()
    run_for(billed_pool, "1.0", 5, requests.Exited(0))
    (database := accounting_database(billed_pool)).execute(
        "ALTER TABLE attempts DROP COLUMN succeeded"
    )
    with pytest.raises(sqlite3.OperationalError):
        accounting.attempts(database, Query(), 0, 1)


@pytest.mark.parametrize("are_days_moved", [False, True])
def test_the_files_bill_no_job_twice_after_a_restore(billed_pool, tmp_path, are_days_moved):
    def write(name, epoch):
        with accounting_database(billed_pool, tmp_path / name) as database:
            database.execute("CREATE TABLE progress AS SELECT 0 AS position, 0 AS rebuilt_at")
        PbsFiles(tmp_path / name, tmp_path / "pbs", "local", epoch).write_some()

    billed_pool.submit()
    evict(billed_pool, 100, 40)  # which makes two rows of one attempt
    run_for(billed_pool, "1.0", 5, requests.Exited(0))
    backed_up = len(runs(billed_pool))
    billed_pool.submit()
    run_for(billed_pool, "2.0", 5, requests.Exited(0))
    write("before", Epoch())
    (tmp_path / "old").mkdir()
    for day in (tmp_path / "pbs").glob("2*") if are_days_moved else ():
        day.rename(tmp_path / "old" / day.name)
    billed_pool.submit()
    run_for(billed_pool, "3.0", 5, requests.Exited(0))
    write(
        "after", Epoch("new", {}, backed_up, {"": {"2.0": backed_up + 1}} if are_days_moved else {})
    )
    lines = [line for day in tmp_path.glob("*/2*") for line in day.read_text().splitlines()]
    assert sorted(line.split(";")[2][0] for line in lines) == ["1", "1", "1", "2", "3"]
