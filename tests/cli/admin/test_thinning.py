"""When timed backups are made, and which of them stay."""

from itertools import pairwise
from pathlib import Path

from lull.admin.pool import thinning
from lull.admin.pool.thinning import Backup
from lull_services.storage.backup_times import BackupTimes

HOUR, DAY = 3600, 86_400


def at(*days):
    return [Backup(day * DAY, 10, Path(str(day))) for day in days]


def test_a_year_of_hourly_backups_leaves_days_and_then_weeks():
    kept = []
    for hour in range(365 * 24):
        kept.append(Backup(now := hour * HOUR, 10, Path(str(hour))))
        gone = thinning.outdated(kept, now, 35)
        kept = [one for one in kept if one not in gone]
    ages = sorted((now - one.taken_s) / DAY for one in kept)
    assert len(kept) <= 15 and ages[:3] == [0, 1 / 24, 2 / 24] and 28 <= ages[-1] < 35
    assert {int(age) for age in ages} >= set(range(7))
    assert max(round(later - earlier) for earlier, later in pairwise(ages)) <= 7


def test_a_jump_of_the_clock_leaves_the_newest_and_stops_no_backup():
    assert thinning.outdated(at(1, 2, 3, 900), 900 * DAY, 35) == at(1)
    assert thinning.outdated(at(4, 900, 901, 902), 4 * DAY, 35) == at(900)
    assert BackupTimes(900 * DAY, 900 * DAY).is_due(DAY, 4 * DAY)


def test_a_failed_backup_is_tried_again_after_an_hour():
    failed = BackupTimes(tried_s=2 * DAY, made_s=DAY)
    assert not failed.is_due(DAY, 2 * DAY + HOUR - 1) and failed.is_due(DAY, 2 * DAY + HOUR)
    assert not BackupTimes(DAY, DAY).is_due(DAY, 2 * DAY - 1)


def test_backups_leave_room_on_the_disk_and_never_give_up_the_newest():
    assert thinning.budget(1000, 470, 30, is_pools_disk=True) == 200
    assert thinning.budget(1000, 470, 30, is_pools_disk=False) == 400
    assert thinning.budget(1000, 50, 30, is_pools_disk=False) == 0
    found = [thinning.in_the_way(at(3, 1, 2), 4 * DAY, 10, allowed) for allowed in (40, 20, 19)]
    assert found == [[], at(1, 2), None]
    assert thinning.in_the_way([], 0, 10, 9) is None
