"""The list of machines, and each one's page."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from lull_events.model import ids, job_status
from lull_formats.errors import did_you_mean, excerpt
from lull_services.web import pages, pool_snapshot
from lull_services.web.calls import Call
from lull_services.web.jobs import Listed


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
        advice = did_you_mean(name, now.desktops, "")
        raise HTTPException(404, f"There is no machine {excerpt(name)}. {advice}\n")
    jobs = sorted(desktop.jobs, key=lambda job: ids.split_id(job.id))
    rows = [Listed(now.state.cluster_of(job), job) for job in jobs]
    caller = call.connection.token.principal
    giving_way = {
        job.id: job_status.summary(cluster, job, job_status.sees_in_full(caller, cluster))
        for cluster, job in rows
        if job.attempt and (job.attempt.paused or job.attempt.stop_reason is not None)
    }
    return pages.page(call, "machine.html", desktop=desktop, rows=rows, giving_way=giving_way)


ROUTES = {"/machines": listing, "/machines/{name}": machine_page}
