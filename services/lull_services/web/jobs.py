"""The list of jobs: those in the queue, or those that have left it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import ids, job_status, keys
from lull_events.model.records import ClusterRecord, JobRecord, Status
from lull_events.store import views
from lull_formats import classad, paths
from lull_services.projections.history import read_history
from lull_services.web import pages, pool_snapshot
from lull_services.web.calls import Call

_STATES: tuple[Status, ...] = ("running", "suspended", "idle", "held")
_FINISHED = "finished"
_TARGET = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})?")


class Listed(NamedTuple):
    cluster: ClusterRecord
    record: JobRecord

    def cell(self, name: str) -> str | None:
        return self.cluster.ads.cell(name, self.record.proc)

    def text(self, name: str) -> str:
        return classad.string_in(self.cell(name))

    @property
    def name(self) -> str:
        return self.text("JobBatchName") or paths.name_of(self.text("Cmd"))

    @property
    def state(self) -> str:
        return job_status.state_of(self.cluster, self.record)

    @property
    def machine(self) -> str | None:
        job = self.record
        return job_status.machine_of(job) if job.attempt or job.is_over else None


def listing(call: Call) -> Response:
    state = call.choice("state", (*_STATES, _FINISHED))
    user, target = (call.request.query_params.get(name, "").strip() for name in ("user", "id"))
    if target and not _TARGET.fullmatch(target):
        raise HTTPException(400, "Give a cluster's number, such as 12, or a job's, such as 12.0.\n")
    cluster, proc = ids.split_target(target) if target else (None, None)
    if proc is not None:
        return RedirectResponse(f"/jobs/{cluster}.{proc}", 303)
    now = pool_snapshot.take(call)
    clusters = [
        number
        for number, record in sorted(now.state.clusters.items())
        if cluster in (None, number) and user in ("", record.owner)
    ]
    tally = sum((now.tallies[number] for number in clusters), Counter[Status]())
    counts = {"": tally.total()} | {name: tally[name] for name in _STATES}
    paging = older = None
    if state == _FINISHED:
        views.catch_up(call.connection, keys.HISTORY_VIEW)
        before = call.number("before")
        past = read_history(call.site.folder.history, cluster, user or None, before, pages.PER_PAGE)
        rows = [Listed(past.clusters[ids.split_id(job.id)[0]], job) for job in past.jobs]
        older = past.before
    else:
        paging = pages.Paging.of(call, counts[state])
        rows = list(islice(_queued(now, clusters, state, paging.start), pages.PER_PAGE))
    return pages.page(
        call,
        "jobs.html",
        rows=rows,
        counts=counts,
        paging=paging,
        older=older,
        state=state,
        user=user,
        target=target,
        users=sorted(now.by_user),
    )


def _queued(
    now: pool_snapshot.PoolSnapshot, clusters: list[int], state: str, skip: int
) -> Iterator[Listed]:
    """A page of the queue. Whole clusters are skipped by their counts, and get no records."""
    for cluster in clusters:
        size = sum(count for name, count in now.tallies[cluster].items() if state in ("", name))
        if skip < size:
            for proc in islice(_procs(now, cluster, state), skip, None):
                if job := now.state.job(cluster, proc):
                    yield Listed(now.state.clusters[cluster], job)
        skip = max(skip - size, 0)


def _procs(now: pool_snapshot.PoolSnapshot, cluster: int, state: str) -> Iterable[int]:
    return ids.members(now.state.procs_where(cluster, lambda job: state in ("", job.status)))


ROUTES = {"/jobs": listing}
