"""A cluster's page: how far it is, what went wrong, and what its jobs have needed."""

import re
import sqlite3
import time
from collections import Counter
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import ids, job_advice, job_status
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import FILE
from lull_services.projections import history, history_index, history_search, job_kinds
from lull_services.projections.history_search import Search
from lull_services.web import controls, pages, pool_snapshot, reruns
from lull_services.web.calls import Call
from lull_services.web.jobs import Listed, history_at

_NUMBER = re.compile(r"[0-9]{1,12}")
_STATES = ("completed", "failed", "removed", "running", "suspended", "held", "idle")
_TROUBLES = ("failed", "held", "removed")
_MOST_CAUSES = 20


class Cause(NamedTuple):
    """The jobs that have failed, are held or were removed for one cause."""

    key: int
    jobs: int
    example: Listed
    only_machine: str  # empty unless all were on one

    @property
    def advice(self) -> list[job_advice.Advice]:
        return job_advice.advice_for(*self.example)


def cluster_page(call: Call) -> Response:
    if not _NUMBER.fullmatch(call.request.path_params["id"]):
        raise HTTPException(404, "A cluster's number looks like 12.\n")
    began_s, number = time.monotonic(), int(call.request.path_params["id"])
    now = pool_snapshot.take(call)
    with history_at(call, now) as past:
        if not (cluster := now.state.clusters.get(number) or history.read_cluster(past, number)):
            raise HTTPException(404, f"There is no cluster {number}.\n")
        if cluster.ads.has(FILE):
            return RedirectResponse(f"/jobs/{number}.0", 303)
        left = history_search.left_after(past, now.state.position).get(number, [])
        procs = ids.without(now.listed.procs.get(number, []), left)
        queued = list(now.listed.groups_of(number, procs))
        tally = history_search.counts(past, Search(clusters=frozenset([number])))
        spreads = history_index.spreads_of(past, number)
        causes, more = _causes(past, cluster, queued)
        later = history.reruns_of(past, cluster)
    for job, count in queued:
        tally[job_status.state_of(cluster, job)] += count
        spreads.add(cluster, job)
    repeated = reruns.of_cluster(cluster, tally, later)
    return pages.page(
        call,
        "cluster.html",
        cluster=cluster,
        first=Listed(cluster, JobRecord(ids.job_id(number, 0), cluster.submitted_ms)),
        counts={state: tally[state] for state in _STATES},
        held_back=cluster.ads.count - tally.total(),
        causes=causes,
        more_causes=more,
        spreads=spreads,
        requested_mb=_requested_mb(cluster),
        reruns=repeated,
        actions=controls.of_cluster(
            call.given.principal,
            cluster,
            [job for job, _ in queued],
            [cause.example.record for cause in causes],
            repeated,
        ),
        refresh_s=pages.refresh_s(began_s),
    )


def _causes(
    past: sqlite3.Connection, cluster: ClusterRecord, queued: list[tuple[JobRecord, int]]
) -> tuple[list[Cause], int]:
    """The commonest causes, and how many others there are."""
    sizes = Counter[tuple[str, int]]()
    machines: dict[tuple[str, int], set[str]] = {}
    serials: dict[tuple[str, int], int] = {}
    records: dict[tuple[str, int], JobRecord] = {}
    for ended in history_search.causes(past, cluster.id):
        kind = ended.state, ended.key
        sizes[kind], machines[kind], serials[kind] = ended.jobs, {ended.only_machine}, ended.serial
    for job, count in queued:
        if (state := job_status.state_of(cluster, job)) in _TROUBLES:
            kind = state, job_kinds.cause_key(job)
            sizes[kind] += count
            machines.setdefault(kind, set()).add(job_kinds.place_of(job)[0])
            records.setdefault(kind, job)
    causes = []
    for kind in sorted(sizes, key=lambda k: (k[0] == "removed", -sizes[k], k))[:_MOST_CAUSES]:
        job = records.get(kind) or history.read_serial(past, serials[kind])
        machine, *others = machines[kind]
        causes.append(Cause(kind[1], sizes[kind], Listed(cluster, job), "" if others else machine))
    return causes, len(sizes) - len(causes)


def _requested_mb(cluster: ClusterRecord) -> int | None:
    """What every job requests, if that is one number."""
    is_same = cluster.ads.changes_at(["RequestMemory"], 0) == cluster.ads.count
    return cluster.number("RequestMemory", 0) if is_same else None


ROUTES = {"/clusters/{id}": cluster_page}
