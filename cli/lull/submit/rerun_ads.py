"""What a rerun's jobs get beyond their description: the cluster they repeat, and more memory."""

from collections.abc import Collection
from typing import NamedTuple

from lull.client.records import Job
from lull_events.model import job_advice, more_memory
from lull_events.model.more_memory import REQUEST
from lull_events.model.reruns import LEAST_MEMORY, REPEATS
from lull_formats.table import Table, TableBuilder

_SETTING_MEMORY = {"request_memory", "requestmemory", "+requestmemory", "my.requestmemory"}


class Additions(NamedTuple):
    repeats: int
    least_mb: list[int]  # for each job, or empty

    def added_to(self, ads: Table) -> Table:
        ads = ads.respelt([REQUEST, LEAST_MEMORY, REPEATS])
        rows = (
            {
                REQUEST: more_memory.at_least(ads.cell(REQUEST, proc) or "0", least_mb),
                LEAST_MEMORY: str(least_mb),
            }
            for proc, least_mb in enumerate(self.least_mb)
        )
        builder = TableBuilder()
        builder.add(ads.count, {REPEATS: str(self.repeats)}, rows)
        new = builder.build()
        names = {*new.common, *new.varying()}
        return Table(
            ads.count,
            {name: one for name, one in ads.common.items() if name not in names} | new.common,
            {name: one for name, one in ads.columns.items() if name not in names} | new.columns,
            {name: one for name, one in ads.patterns.items() if name not in names} | new.patterns,
        )


def additions(jobs: list[Job], changed: Collection[str], memory_mb: int | None) -> Additions:
    """For repeating these jobs of one cluster, with changes to the commands of those names."""
    cluster = jobs[0]._cluster
    if memory_mb:
        had_mb = [_had_mb(job) for job in jobs]
        if memory_mb <= min(had_mb):
            raise more_memory.raises_none(memory_mb)
        return Additions(cluster.id, [max(memory_mb, one) for one in had_mb])
    if cluster.ads.has(LEAST_MEMORY) and _SETTING_MEMORY.isdisjoint(map(str.lower, changed)):
        return Additions(cluster.id, [cluster.number(LEAST_MEMORY, job.proc) or 0 for job in jobs])
    return Additions(cluster.id, [])


def _had_mb(job: Job) -> int:
    given_mb = job_advice.given_memory_mb(job._cluster, job._record)
    return max(given_mb or 0, job._cluster.number(REQUEST, job.proc) or 0)
