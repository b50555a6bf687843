"""One job's page: its state, the reason, what to do, and its timeline."""

import re
import time

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import job_advice, job_status, keys, node_status
from lull_events.model.answers import Explanation
from lull_events.model.records import Drain, JobRecord, MachineRecord
from lull_events.store import views
from lull_services.projections import timelines
from lull_services.storage.sqlite import reading
from lull_services.web import pages, reruns, targets, timeline, why, workflow
from lull_services.web.calls import Call
from lull_services.web.jobs import Listed

_ID = re.compile(r"([0-9]{1,12})(?:\.([0-9]{1,12}))?")
_MOST_ENTRIES = 300


def job_page(call: Call) -> Response:
    if not (named := _ID.fullmatch(call.request.path_params["id"])):
        raise HTTPException(404, "A job's number looks like 12.0.\n")
    if named[2] is None:
        return RedirectResponse(f"/clusters/{named[1]}", 303)
    cluster, proc = int(named[1]), int(named[2])
    job = Listed(*targets.find(call, cluster, proc))
    views.catch_up(call.connection, keys.ACTIVITY_VIEW)
    with reading(call.site.folder.activity) as database:
        logged = timelines.read(database, cluster, proc)
    in_full = job_status.sees_in_full(call.connection.token.principal, job.cluster)
    entries = list(timeline.entries(job.cluster, logged, in_full))
    now_ms = time.time_ns() // 10**6
    return pages.page(
        call,
        "job.html",
        job=job,
        entries=entries[-_MOST_ENTRIES:],
        earlier=len(entries[:-_MOST_ENTRIES]),
        in_full=in_full,
        why=_why(call, job, in_full),
        reruns=reruns.of_job(call, job.cluster, job.record),
        drain=_drain_under(call, job.record),
        now_ms=now_ms,
        run_time_ms=job_status.run_time_ms(job.cluster, job.record, now_ms),
        given_mb=job_advice.given_memory_mb(job.cluster, job.record),
        picture=workflow.picture_of(call, cluster) if job.record.nodes else None,
    )


def _why(call: Call, listed: Listed, in_full: bool) -> Explanation:
    """What `lull why` says. The scheduler is asked only where it knows more than the record."""
    cluster, job = listed.cluster, listed.record
    knows_more = job.status in ("idle", "suspended") or job.nodes or job.checkpoints
    is_asked = (knows_more or job.checkpoint_error) and not job.is_over and call.has_scheduler()
    if is_asked and (answer := why.ask(call, job, in_full)):
        return workflow.beyond_the_picture(answer) if job.nodes else answer
    summary = job_status.summary(cluster, node_status.in_brief(job), in_full)
    return Explanation(job.id, job.status, summary, advice=job_advice.advice_for(cluster, job))


def _drain_under(call: Call, job: JobRecord) -> Drain | None:
    stored = job.attempt and call.connection.call("HGET", keys.MACHINES, job.attempt.machine)
    return msgspec.json.decode(stored, type=MachineRecord).drain if stored else None


ROUTES = {"/jobs/{id}": job_page}
