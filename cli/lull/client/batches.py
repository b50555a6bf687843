"""Summarises the queue, with one entry for each cluster or named batch."""

from collections import Counter

from msgspec import Struct

from lull.client.selection import Selection
from lull_events.model import ids
from lull_events.model.queue_counts import materialized
from lull_events.model.records import PoolState
from lull_events.model.workflows import PARENT


class Batch(Struct):
    owner: str
    name: str
    submitted_at: float
    first: tuple[int, int]
    last: tuple[int, int]
    tally: Counter[str]
    total: int = 0
    done: int = 0

    @property
    def ids(self) -> str:
        if self.first[0] != self.last[0]:
            return f"{ids.job_id(*self.first)} ... {ids.job_id(*self.last)}"
        return ids.job_id(*self.first) + f"-{self.last[1]}" * (self.first != self.last)


def in_queue(queue: PoolState, selection: Selection) -> list[Batch]:
    """The queue's batches. Whole clusters are counted without visiting their jobs."""
    state = materialized(queue)
    whole = selection.whole_clusters(state)
    tallies = state.tallies()
    found: dict[int, tuple[Counter[str], int, int]] = {
        number: (
            Counter(tallies[number]),
            state.procs[number][0][0],
            state.procs[number][-1][1] - 1,
        )
        for number in whole
    }
    for job in selection.in_queue(state, leave_out=whole):
        tally, first, _ = found.get(job.cluster) or (Counter(), job.proc, job.proc)
        tally[job.status] += 1
        found[job.cluster] = (tally, first, job.proc)

    batches: dict[tuple[str, str], Batch] = {}
    for number, (tally, first, last) in sorted(found.items()):
        cluster = state.clusters[number]
        name = cluster.string("JobBatchName", first) or f"ID: {number}"
        start = (number, first)
        new = Batch(cluster.owner, name, cluster.submitted_ms / 1000, start, start, Counter())
        batch = batches.setdefault((cluster.owner, name), new)
        lead = state.jobs.get(ids.job_id(number, 0))
        if lead and lead.nodes:  # a workflow counts its nodes, and shows the ids of their jobs
            batch.total += lead.nodes.total - cluster.ads.has(PARENT)
            batch.done += lead.nodes.done
            continue
        is_node = cluster.ads.has(PARENT) and cluster.number(PARENT, 0) in found
        if is_node and not batch.tally:
            batch.first = start
        batch.last = (number, last)
        batch.tally += tally
        if is_node:
            continue
        batch.total += cluster.ads.count
        batch.done += cluster.ads.count - ids.size(queue.procs[number]) + tally["completed"]
    return list(batches.values())
