"""The list of machines, and each one's page."""

from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from lull_events.model import ids, job_status
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats.errors import did_you_mean, excerpt
from lull_services.projections import history_search
from lull_services.web import pages, pool_snapshot, search, why
from lull_services.web.calls import Call
from lull_services.web.jobs import Listed, history_at


def listing(call: Call) -> Response:
    state = call.choice("state", pool_snapshot.MACHINE_STATES)
    name = call.request.query_params.get("name", "").strip()
    desktops = pool_snapshot.take(call).desktops.values()
    named = [desktop for desktop in desktops if name.lower() in desktop.name.lower()]
    by_state = {"": named} | {
        one: [desktop for desktop in named if desktop.state == one]
        for one in pool_snapshot.MACHINE_STATES
    }
    paging = pages.Paging.of(call, len(by_state[state]))
    return pages.page(
        call,
        "machines.html",
        rows=by_state[state][paging.start : paging.stop],
        counts={one: len(found) for one, found in by_state.items()},
        paging=paging,
        state=state,
        name=name,
        is_shared=bool(call.site.authority),
    )


def machine_page(call: Call) -> Response:
    """Shows only the machine's present jobs, since past ones would reveal its owner's hours."""
    now, name = pool_snapshot.take(call), call.request.path_params["name"]
    if not (desktop := now.desktops.get(name)):
        return RedirectResponse(_address_for(call, now, name), 303)
    jobs = sorted(desktop.jobs, key=lambda job: ids.split_id(job.id))
    rows = [Listed(now.state.cluster_of(job), job) for job in jobs]
    giving_way = {
        job.id: _giving_way(call, cluster, job)
        for cluster, job in rows
        if job.attempt and (job.attempt.paused or job.attempt.stop_reason is not None)
    }
    return pages.page(call, "machine.html", desktop=desktop, rows=rows, giving_way=giving_way)


def _giving_way(call: Call, cluster: ClusterRecord, job: JobRecord) -> str:
    in_full = job_status.sees_in_full(call.connection.token.principal, cluster)
    is_asked = in_full and job.status == "suspended" and call.has_scheduler()
    answer = why.ask(call, job, in_full) if is_asked else None
    return answer.summary if answer else job_status.summary(cluster, job, in_full)


def _address_for(call: Call, now: pool_snapshot.PoolSnapshot, name: str) -> str:
    """A slot leads to its desktop, and a desktop that was forgotten to its jobs."""
    machine = slot[2] if (slot := search.SLOT.fullmatch(name.casefold())) else name.casefold()
    if known := next((one for one in now.desktops if one.casefold() == machine), None):
        return f"/machines/{quote(known, safe='')}"
    with history_at(call, now) as past:
        if machine in map(str.casefold, now.places | history_search.known(past, "machine")):
            return f"/jobs?{urlencode({'q': name})}"
    advice = did_you_mean(name, now.desktops, "")
    raise HTTPException(404, f"There is no machine {excerpt(name)}. {advice}\n")


ROUTES = {"/machines": listing, "/machines/{name}": machine_page}
