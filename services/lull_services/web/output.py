"""The ends of a job's output and error, and its folder's files, for its own user alone.

A running job's come from its desktop, and any other's from its home. None of it is stored.
"""

from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lull_events.model import job_files, keys
from lull_events.model.home_calls import ReadFiles
from lull_events.model.job_files import FileEnd, Listing, Paths, Seen
from lull_events.model.records import ClusterRecord, JobRecord
from lull_events.store import views
from lull_formats import paths
from lull_services.projections import timelines
from lull_services.storage.sqlite import reading
from lull_services.web import file_text, pages, targets
from lull_services.web.attempt_watch import AttemptWatches
from lull_services.web.calls import Call, Site, with_pass
from lull_services.web.homes import Homes

_CLOCKS_DIFFER_MS = 5000


class _Stream(NamedTuple):
    title: str
    name: str
    end: FileEnd
    text: str | None
    is_newer: bool  # than the job's end, so that another job may have written it


def _own_job(call: Call) -> tuple[ClusterRecord, JobRecord, int]:
    """The job, and the last time at which it may have changed its files."""
    cluster, job = targets.job(call)
    if not call.is_user(cluster.owner):
        raise HTTPException(403, f"Only its user, {cluster.owner}, may see this job's files.\n")
    if not job.is_over:
        return cluster, job, job_files.LAST_MS
    views.catch_up(call.connection, keys.ACTIVITY_VIEW)
    with reading(call.site.folder.activity) as database:  # returned files may be written much later
        times = [logged.at_ms for logged in timelines.read(database, cluster.id, job.proc)]
    return cluster, job, max([job.changed_ms, *times]) + _CLOCKS_DIFFER_MS


def _why_no_output(job: JobRecord) -> str:
    """Why the files at the job's home are not its output. Empty if they are."""
    if job.undelivered:
        return f"The output is still on the server. 'lull fetch {job.id}' gets it."
    if not (job.starts or job.nodes):
        return "The job never started." if job.is_over else "The job has not started yet."
    return "The job worked by transfer, and its output has not returned." * job.output_is_away


def _streams(named: Paths, seen: Seen, ended_ms: int) -> list[_Stream]:
    both = "Output and error" if named.stdout == named.stderr else "Output"
    found = (("Error", named.stderr, seen.error), (both, named.stdout, seen.output))
    return [
        _Stream(title, paths.name_of(path), end, file_text.text_of(end), end.modified_ms > ended_ms)
        for title, path, end in found
        if end
    ]


async def _from_home(
    homes: Homes, request: Request, cluster: ClusterRecord, job: JobRecord, named: Paths
) -> Seen:
    if job.undelivered:  # most likely since the home is off, so it is not waited for
        return Seen(None, None, Listing(named.folder, trouble="the job's files have yet to arrive"))
    filesystem = cluster.string("FileSystemDomain", job.proc)
    reply = await homes.ask(request, cluster.owner, filesystem, ReadFiles(job.id, named))
    if not isinstance(reply, Seen):
        raise HTTPException(502, "The job's home has answered another question.\n")
    return reply


def route(site: Site, homes: Homes, watches: AttemptWatches) -> Route:
    async def endpoint(request: Request) -> Response:
        cluster, job, ended_ms = await run_in_threadpool(with_pass, site, request, _own_job)
        named, why_none = Paths.of(cluster.ads.row(job.proc)), ""
        if attempt := job.attempt if job.attempt and job.attempt.started else None:
            seen = await watches.look(request, job.id, attempt)
        else:
            why_none = _why_no_output(job)
            seen = await _from_home(homes, request, cluster, job, named)
        values = {
            "job": job,
            "machine": attempt and attempt.machine,
            "streams": [] if why_none else _streams(named, seen, ended_ms),
            "why_none": why_none,
            "listing": seen.listing,
            "most_scanned": job_files.MOST_SCANNED,
            "size": file_text.size,
            "plain": file_text.plain,
        }
        return await run_in_threadpool(
            lambda: pages.render(site, request, "output_seen.html", 200, **values)
        )

    return Route("/api/output/{target}", endpoint, methods=["POST"])
