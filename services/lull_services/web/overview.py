"""The first page, and the part of it that an administrator may open to anybody."""

import sqlite3
import time
from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from lull_formats import zones
from lull_services.projections import utilisation
from lull_services.storage.sqlite import reading
from lull_services.web import charts, pages, pool_snapshot
from lull_services.web.calls import Call, Site

_MOST_USERS = 12
_STALE_S = 10


def overview(call: Call) -> Response:
    now = pool_snapshot.take(call)
    users = sorted(
        now.by_user.items(), key=lambda row: (-row[1]["running"], -row[1].total(), row[0])
    )
    desktops = now.desktops.values()
    return pages.page(
        call,
        "overview.html",
        desktops=desktops,
        counts=now.machine_counts,
        jobs=sum(now.by_user.values(), Counter()),
        users=users[:_MOST_USERS],
        more_users=len(users[_MOST_USERS:]),
        busy_cpus=sum(utilisation.busy_cpus(job) for desktop in desktops for job in desktop.jobs),
        cpus=sum(desktop.amount("Cpus") for desktop in desktops),
        is_shared=bool(call.site.authority),
        charts=_utilisation(call.site)[1],
    )


def public(site: Site, request: Request) -> Response:
    """The public page. With no token it cannot read Redis, and shows only figures without names."""
    if not site.folder.settings().public_utilisation:
        advice = "Its administrator can set PUBLIC_UTILISATION = True."
        raise HTTPException(404, f"This pool has no public view. {advice}\n")
    if abs(time.time() - site.disk.activity_seen_s()) > _STALE_S:
        raise HTTPException(503, "The pool's figures are not being kept up to date.\n")
    level, drawn = _utilisation(site)
    return pages.render(site, request, "public.html", 200, level=level, charts=drawn)


def _utilisation(site: Site) -> tuple[utilisation.Level | None, list[charts.Chart]]:
    now_ms, zone = time.time_ns() // 10**6, zones.named(site.folder.settings().time_zone)
    try:
        with reading(site.folder.activity) as database:
            level, quarters = utilisation.read(database, now_ms - charts.WEEK.ms, now_ms)
    except sqlite3.DatabaseError:  # it is being rebuilt, which need not take the page away
        level, quarters = None, []
    return level, [charts.chart(span, quarters, now_ms, zone) for span in (charts.DAY, charts.WEEK)]


ROUTES = {"/": overview}
