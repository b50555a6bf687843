"""A cluster's page: how far it is, what went wrong, and what its jobs have needed."""

import re
import sqlite3
import time
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import ids, job_advice, job_groups, job_status, keys
from lull_events.model.answers import Explanation
from lull_events.model.job_targets import Jobs
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.model.workflows import FILE
from lull_events.store import views
from lull_services.projections import history, history_index, history_search, job_kinds
from lull_services.projections.history_search import Search
from lull_services.storage.sqlite import reading
from lull_services.web import controls, pages, pool_snapshot, reruns, why
from lull_services.web.calls import Call, as_json
from lull_services.web.jobs import Listed, history_at

_ID = re.compile(r"([0-9]{1,12})(\.[0-9]{1,12})?")
_STATES = ("completed", "failed", "removed", "running", "suspended", "held", "idle")
_TROUBLES = ("failed", "held", "removed")
_MOST_ASKED = 4  # kinds of waiting jobs


class Cause(NamedTuple):
    """The jobs that have failed, are held or were removed for one cause."""

    key: int
    jobs: int
    example: Listed
    only_machine: str  # empty unless all were on one
    advice: list[job_advice.Advice]


def cluster_page(call: Call) -> Response:
    if not (named := _ID.fullmatch(call.request.path_params["id"])):
        raise HTTPException(404, "A cluster's number looks like 12.\n")
    if named[2]:
        return RedirectResponse(f"/jobs/{named[0]}", 303)
    began_s, number = time.monotonic(), int(named[1])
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
        later = history.reruns_of(past, cluster)
        # A command also reaches the jobs that a throttle keeps from being listed.
        held = [one for one in now.state.groups_of(number) if one[0].fate == "held"]
        causes, more = _causes(past, cluster, queued, held)
    in_full = job_status.sees_in_full(call.connection.token.principal, cluster)

    def ask(proc: int) -> Explanation | None:
        job = now.state.job(number, proc)
        return why.ask(call, job, in_full) if job and call.has_scheduler() else None

    idle = [one for one in queued if one[0].status == "idle"]
    waits = job_groups.why_they_wait(cluster, idle, ask, _MOST_ASKED)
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
        in_full=in_full,
        waits=waits,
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


def ended(call: Call) -> Response:
    """For `lull why`: the page's causes among the jobs that have left, and then those that
    succeeded. Empty if nothing went wrong, or if the cluster is a single job.
    """
    number = call.number("cluster") or 0
    views.catch_up(call.connection, keys.HISTORY_VIEW)
    with reading(call.site.folder.history) as past:
        past.execute("BEGIN")
        cluster, its_jobs = history.read_cluster(past, number), Search(clusters=frozenset([number]))
        if not (
            cluster and cluster.ads.count > 1 and (causes := _causes(past, cluster, [], [])[0])
        ):
            return as_json([])
        tally, found = history_search.counts(past, its_jobs), list(map(_explained, causes))
        rarer = tally["failed"] + tally["removed"] - sum(cause.jobs for cause in causes)
        found[-1] = replace(found[-1], not_shown=rarer)
        if serial := next(history_search.latest_first(past, its_jobs, ("completed",), 0, 1), None):
            job, count = history.read_serial(past, serial).id, tally["completed"]
            found.append(Explanation(job, "completed", "has completed.", stands_for=count))
    return as_json(found)


def _explained(cause: Cause) -> Explanation:
    cluster, job = cause.example
    summary = job_status.summary(cluster, job)
    if cause.example.state == "failed" and job.last_place and not cause.only_machine:
        summary = f"has failed with {job_status.cause_of(job)}."
    return Explanation(job.id, job.status, summary, stands_for=cause.jobs, advice=cause.advice)


def _causes(
    past: sqlite3.Connection, cluster: ClusterRecord, queued: Jobs, held: Jobs
) -> tuple[list[Cause], int]:
    """The commonest causes, and how many others there are."""
    sizes = Counter[tuple[str, int]]()
    machines: dict[tuple[str, int], set[str]] = {}
    serials: dict[tuple[str, int], int] = {}
    groups: dict[tuple[str, int], Jobs] = {}
    for past_jobs in history_search.causes(past, cluster.id):
        kind = past_jobs.state, past_jobs.key
        sizes[kind], serials[kind] = past_jobs.jobs, past_jobs.serial
        machines[kind] = {past_jobs.only_machine}
    for job, count in queued:
        if (state := job_status.state_of(cluster, job)) in _TROUBLES:
            kind = state, job_groups.cause_key(job)
            sizes[kind] += count
            machines.setdefault(kind, set()).add(job_kinds.place_of(job)[0])
            groups.setdefault(kind, []).append((job, count))
    causes = []
    in_order = sorted(sizes, key=lambda kind: (kind[0] == "removed", -sizes[kind], kind))
    for kind in in_order[: job_groups.MOST_CAUSES]:
        job = groups[kind][0][0] if kind in groups else history.read_serial(past, serials[kind])
        if kind[0] == "held":
            advice = job_advice.for_held(cluster, groups[kind], held)
        else:
            advice = job_advice.advice_for(cluster, job)
        machine, *others = machines[kind]
        only_machine = "" if others else machine
        causes.append(Cause(kind[1], sizes[kind], Listed(cluster, job), only_machine, advice))
    return causes, len(sizes) - len(causes)


def _requested_mb(cluster: ClusterRecord) -> int | None:
    """What every job requests, if that is one number."""
    is_same = cluster.ads.changes_at(["RequestMemory"], 0) == cluster.ads.count
    return cluster.number("RequestMemory", 0) if is_same else None


ROUTES = {"/clusters/{id}": cluster_page, "/api/ended": ended}
