"""Which jobs a desktop stops for its disk, and what it then reports."""

import os

import pytest

from lull_events.model import orders
from lull_events.model.measures import Sample, Usage
from lull_events.model.requests import DiskFull, Ended, Exited, OverDisk, Stopped
from lull_formats.config import DesktopSettings, desktop_config
from lull_workers.base import disk_limit
from lull_workers.base.disk_limit import reserve_kb
from lull_workers.base.protocol import Stop
from lull_workers.core.disk_guard import Disk
from lull_workers.core.worker_state import Instruct, WorkerState
from lull_workers.daemon.cleanup import sandbox_name
from lull_workers.daemon.disk_watch import DiskWatch
from lull_workers.system import disk
from tests.workers.core.test_worker_state import JOB, LEASE, at

A, B = ("1.0", 1), ("2.0", 1)
MB = 1024


@pytest.fixture
def state():
    """Job A has stated 100 MB, and job B nothing."""
    ad = {"Cpus": "2", "Memory": "100", "Requirements": "true"}
    state = WorkerState("desk1", ad, "boot", Sample(), last_input_ms=0)
    state.handle_order(orders.StartJob(*A, 1, 1, 10, JOB, {}, LEASE, disk_kb=100 * MB), at(0))
    state.handle_order(orders.StartJob(*B, 2, 1, 10, JOB, {}, LEASE), at(0))
    return state


def stopped(actions):
    return [a.key for a in actions if isinstance(a, Instruct) and isinstance(a.instruction, Stop)]


def test_only_a_stated_request_is_a_limit(state):
    roomy = Disk(free_kb=9000 * MB, reserve_kb=1000 * MB)
    assert stopped(state.disk_measured({A: 100 * MB, B: 5000 * MB}, roomy)) == []
    assert stopped(state.disk_measured({A: 101 * MB, B: 0}, roomy)) == [A]
    [report] = state.handle_update(Ended(*A, Stopped("told to")), at(1))
    assert (type(report.outcome), report.usage) == (OverDisk, Usage(peak_disk_kb=101 * MB))


def test_no_more_jobs_are_stopped_than_the_reserve_needs(state):
    used = {A: 90 * MB, B: 500 * MB}
    assert stopped(state.disk_measured(used, Disk(900 * MB, 1000 * MB))) == [B]
    assert stopped(state.disk_measured(used, Disk(900 * MB, 1000 * MB))) == []
    assert stopped(state.disk_measured(used, Disk(400 * MB, 1000 * MB))) == [A]


def test_small_jobs_are_not_blamed_for_the_owners_own_files(state):
    assert stopped(state.disk_measured({A: MB, B: MB}, Disk(500 * MB, 1000 * MB))) == []


def test_a_job_beside_one_that_filled_the_disk_has_not_succeeded_either(state):
    assert stopped(state.handle_update(Ended(*B, disk_limit.WAS_FULL), at(1))) == [A]
    [report] = state.handle_update(Ended(*A, Exited(0)), at(1))
    assert isinstance(report.outcome, DiskFull)


def test_a_file_counts_once_and_by_its_blocks_and_no_link_is_followed(tmp_path):
    (job := tmp_path / "job").mkdir()
    (tmp_path / "outside").write_bytes(os.urandom(4 * 2**20))
    (job / "link").symlink_to(tmp_path)
    (job / "data").write_bytes(os.urandom(2**20))
    (job / "again").hardlink_to(job / "data")
    with (job / "sparse").open("wb") as file:
        file.truncate(2**30)
    assert MB <= disk.used_kb([str(job), str(tmp_path / "missing")]) < MB + 64


@pytest.mark.parametrize(
    ("line", "reserve_mb"),
    [("", 1000), ("RESERVED_DISK = 0", 0), ("RESERVED_DISK = 7 * 1000", 7000)],
)
def test_reserved_disk_replaces_the_usual_reserve(tmp_path, line, reserve_mb):
    (tmp_path / "state.conf").write_text(line)
    detected = {"DETECTED_CPUS": "1", "DETECTED_MEMORY": "1000"}
    config = desktop_config("Personal", [tmp_path / "state.conf"], {}, detected)
    assert (
        reserve_kb(10_000 * 1024, DesktopSettings.of(config).reserved_disk_mb) == reserve_mb * 1024
    )


def test_no_job_is_stopped_for_the_space_of_one_whose_folder_is_being_deleted(state):
    short = Disk(900 * MB, 1000 * MB)
    assert stopped(state.disk_measured({A: 90 * MB, B: 500 * MB}, short)) == [B]
    assert stopped(state.disk_measured({A: 90 * MB, B: 0}, short)) == []


def test_every_folder_is_measured_and_space_that_went_meanwhile_is_nobodys(tmp_path):
    (folder := tmp_path / sandbox_name("7.0", 2)).mkdir()
    (folder / "data").write_bytes(os.urandom(2**20))
    readings = iter([Disk(900, 100), Disk(5, 100)])
    used_kb, disk = DiskWatch(tmp_path, tmp_path, readings.__next__, None).measure()
    assert list(used_kb) == [("7.0", 2)] and used_kb["7.0", 2] >= 1024
    assert disk == Disk(900, 100)
