"""Decides which timed backups to delete, for their age or to make room."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lull_formats.config.upkeep import DAY_S

_WEEK_S = 7 * DAY_S
_NEWEST_KEPT = 3


class Backup(NamedTuple):
    taken_s: float
    size: int
    path: Path


def oldest_first(backups: Sequence[Backup], now_s: float) -> list[Backup]:
    """One from the future counts as the oldest, since it was made before the clock was set back."""
    return sorted(backups, key=lambda one: (one.taken_s <= now_s, one.taken_s))


def outdated(backups: Sequence[Backup], now_s: float, keep_days: float) -> list[Backup]:
    """All but the newest three, the first of each day for a week, and the first of each week."""
    ordered, firsts = oldest_first(backups, now_s), dict[tuple[int, float], Backup]()
    for one in ordered:
        if (age_s := abs(now_s - one.taken_s)) < keep_days * DAY_S:
            for period_s in (DAY_S, _WEEK_S) if age_s < _WEEK_S else (_WEEK_S,):
                firsts.setdefault((period_s, one.taken_s // period_s), one)
    return [one for one in ordered[:-_NEWEST_KEPT] if one not in firsts.values()]


def budget(total: int, free: int, held: int, is_pools_disk: bool) -> int:
    """The bytes that backups may take. They leave a tenth of the disk, and share with the pool."""
    room = max(free + held - total // 10, 0)
    return room // 2 if is_pools_disk else room


def in_the_way(
    backups: Sequence[Backup], now_s: float, needed: int, allowed: int
) -> list[Backup] | None:
    """The oldest, if a new one needs their room. None if even the newest would have to go."""
    ordered = oldest_first(backups, now_s)
    for count in range(max(len(ordered), 1)):
        if needed + sum(one.size for one in ordered[count:]) <= allowed:
            return ordered[:count]
    return None
