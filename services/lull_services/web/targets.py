"""Finds the job or the cluster that an action names, as it is now, without reading the queue."""

import re

from starlette.exceptions import HTTPException

from lull_events.model import ids, keys
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.store import cluster_views, views
from lull_services.projections.history import read_job
from lull_services.web.calls import Call

_TARGET = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})?")


def named(call: Call) -> tuple[int, int | None]:
    if not _TARGET.fullmatch(target := call.request.path_params["target"]):
        raise HTTPException(404, "Name a cluster, such as 12, or a job, such as 12.0.\n")
    return ids.split_target(target)


def job(call: Call) -> tuple[ClusterRecord, JobRecord]:
    """A cluster stands for its first job."""
    cluster, proc = named(call)
    return find(call, cluster, proc or 0)


def find(call: Call, cluster: int, proc: int) -> tuple[ClusterRecord, JobRecord]:
    """From the queue or the history."""
    state = cluster_views.read(call.connection, [(cluster, proc)])
    if record := state.job(cluster, proc):
        return state.clusters[cluster], record
    views.catch_up(call.connection, keys.HISTORY_VIEW)
    if past := read_job(call.site.folder.history, cluster, proc):
        return past
    raise HTTPException(404, f"There is no job {cluster}.{proc}, in the queue or the history.\n")
