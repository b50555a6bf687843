"""One job's page: its state, the reason, what to do, and its timeline."""

import re
import time

from starlette.exceptions import HTTPException
from starlette.responses import Response

from lull_events.model import job_advice, job_status, keys, node_status, requests
from lull_events.model.answers import Explanation
from lull_events.model.records import JobRecord
from lull_events.store import views
from lull_services.projections import timelines
from lull_services.storage.sqlite import reading
from lull_services.web import pages, reruns, targets, timeline, workflow
from lull_services.web.calls import Call, Site
from lull_services.web.jobs import Listed

_ID = re.compile(r"([0-9]{1,12})\.([0-9]{1,12})")
_MOST_ENTRIES = 300
# A question costs the scheduler time, so open pages share an answer, and keep a slow one longer.
_KEPT_S, _LONGEST_KEPT_S = 10.0, 60.0
_ASKING_SHARE = 0.01

_answers: dict[tuple[Site, str, object], tuple[float, Explanation | None]] = {}


def job_page(call: Call) -> Response:
    if not (named := _ID.fullmatch(call.request.path_params["id"])):
        raise HTTPException(404, "A job's number looks like 12.0.\n")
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
    if is_asked and (answer := _ask_why(call, job, in_full)):
        return workflow.beyond_the_picture(answer) if job.nodes else answer
    summary = job_status.summary(cluster, node_status.in_brief(job), in_full)
    return Explanation(job.id, job.status, summary, advice=job_advice.advice_for(cluster, job))


def _ask_why(call: Call, job: JobRecord, in_full: bool) -> Explanation | None:
    now, question = time.monotonic(), (call.site, job.id, (job.position, job.nodes, in_full))
    for known, (kept_until, _) in _answers.copy().items():
        if kept_until < now:
            _answers.pop(known, None)
    if call.is_refresh and (answered := _answers.get(question)):
        return answered[1]
    report = call.ask(requests.Why(job.id)).report
    why = report if isinstance(report, Explanation) and report.status == job.status else None
    kept_s = min(max((time.monotonic() - now) / _ASKING_SHARE, _KEPT_S), _LONGEST_KEPT_S)
    _answers[question] = now + kept_s, why
    return why


ROUTES = {"/jobs/{id}": job_page}
