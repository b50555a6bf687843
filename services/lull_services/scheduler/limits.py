"""Concurrency limits: how much of each named thing, such as a licence, the pool's jobs hold."""

from collections import Counter
from functools import lru_cache

from lull_events import ids
from lull_events.records import ClusterRecord, JobRecord
from lull_formats import classad
from lull_formats.config import PoolSettings
from lull_formats.submit.values import LIMIT

ATTRIBUTE = "ConcurrencyLimits"
_PARTS = 10**6  # amounts are counted in whole millionths, so that sums do not drift

Needs = tuple[tuple[str, int], ...]


def needs_of(cluster: ClusterRecord, job: JobRecord) -> Needs:
    if not cluster.ads.has(ATTRIBUTE):
        return ()
    return _parsed(cluster.ads.cell(ATTRIBUTE, ids.split_id(job.id)[1]))


@lru_cache(maxsize=256)
def _parsed(text: str | None) -> Needs:
    needs: Counter[str] = Counter()
    for name, amount in LIMIT.findall(classad.string_in(text).lower()):
        needs[name] += round(float(amount or 1) * _PARTS)
    return tuple(needs.items())


class Limits:
    def __init__(self, settings: PoolSettings) -> None:
        self._settings = settings
        self._in_use: dict[str, int] = {}

    def count(self, needs: Needs, taking: bool) -> None:
        for name, amount in needs:
            if in_use := self._in_use.pop(name, 0) + (amount if taking else -amount):
                self._in_use[name] = in_use

    def allow(self, needs: Needs) -> bool:
        return all(
            (limit := self._settings.limit_of(name)) is None
            or self._in_use.get(name, 0) + amount <= round(limit * _PARTS)
            for name, amount in needs
        )
