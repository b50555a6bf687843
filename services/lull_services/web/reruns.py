"""What a page says before a rerun: how many jobs it takes, and which reruns there have been."""

from collections import Counter
from typing import NamedTuple

from lull_events.model import ids, job_status, keys
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.reruns import REPEATS
from lull_events.store import cluster_views, views
from lull_services.projections import history, history_search
from lull_services.storage.sqlite import reading
from lull_services.web.calls import Call

TAKEN = ("failed", "removed")


class Reruns(NamedTuple):
    failed: int = 0
    removed: int = 0
    repeats: int | None = None  # the cluster of which this one is a rerun
    later: tuple[int, ...] = ()  # the clusters that are reruns of this one


def of_cluster(cluster: ClusterRecord, tally: Counter[str], later: list[int]) -> Reruns:
    return Reruns(tally["failed"], tally["removed"], cluster.number(REPEATS, 0), (*later,))


def of_job(call: Call, cluster: ClusterRecord, job: JobRecord) -> Reruns:
    """Of its whole cluster. Nothing is read for a job that the caller could not rerun."""
    if job_status.state_of(cluster, job) not in TAKEN or not call.is_user(cluster.owner):
        return Reruns()
    number = cluster.id
    state = cluster_views.read(call.connection, [(number, None)])
    views.catch_up(call.connection, keys.HISTORY_VIEW)
    with reading(call.site.folder.history) as past:
        past.execute("BEGIN")
        tally = history_search.counts(past, history_search.Search(clusters=frozenset([number])))
        left = history_search.left_after(past, state.position).get(number, [])
        if queued := ids.without(state.procs.get(number, []), left):
            for one, count in state.groups_of(number, queued):
                tally[job_status.state_of(cluster, one)] += count
        return of_cluster(cluster, tally, history.reruns_of(past, cluster))
