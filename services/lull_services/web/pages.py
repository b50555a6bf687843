"""What all the pages share: the templates, the headers, and lists that come in pages."""

import math
import time
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from lull_formats import zones
from lull_services.web import controls, sign_in, wording
from lull_services.web.calls import Call, Site

NAVIGATION = {
    "/": "Overview",
    "/jobs": "Jobs",
    "/machines": "Machines",
    "/accounting": "Accounting",
    "/pinning": "Pinning",
}
STATIC = Path(__file__).with_name("static")
PER_PAGE = 50
_REFRESH_S, _LONGEST_REFRESH_S = 2, 30
_REFRESHING_SHARE = 0.05  # of this service's time, for one open page

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",  # the address may hold a token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_TEMPLATES = Environment(
    loader=PackageLoader("lull_services.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= wording.FILTERS
_TEMPLATES.globals |= {
    "navigation": NAVIGATION,
    "acting": controls,
    "labels": wording.LABELS,
    # It is in the static files' addresses, so no browser pairs an old file with a new page.
    "edition": zlib.crc32(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))),
}


def page(call: Call, template: str, **values: object) -> Response:
    values["has_scheduler"] = call.has_scheduler()
    return render(call.site, call.request, template, 200, **values)


def refresh_s(began_s: float) -> int:
    """How often to refresh a page that has taken since that monotonic time to look up."""
    fair_s = math.ceil((time.monotonic() - began_s) / _REFRESHING_SHARE)
    return min(max(fair_s, _REFRESH_S), _LONGEST_REFRESH_S)


def _parameters(request: Request, **changes: object) -> dict[str, object]:
    """The page's parameters, with changes. One that is empty is left out."""
    query = {**request.query_params, **changes}
    return {name: text for name, text in query.items() if text and name not in sign_in.IN_ADDRESS}


def render(site: Site, request: Request, template: str, status: int, **values: object) -> Response:
    def link(**changes: object) -> str:
        return f"?{urlencode(_parameters(request, **changes))}"

    zone_name = site.folder.settings().time_zone
    html = _TEMPLATES.get_template(template).render(
        pool=site.pool,
        caller=getattr(request.state, "caller", None),
        section="/" + request.url.path.split("/")[1],
        status=status,
        zone_name=zone_name,
        zone=zones.named(zone_name),
        link=link,
        **values,
    )
    return HTMLResponse(html.encode(errors="replace"), status, HEADERS)


def without_a_pool(template: str, name: str, **values: object) -> Response:
    """Renders a page outside a pool, with `name` where the pool's would be."""
    frame = {"pool": name, "caller": None, "zone_name": None, "has_scheduler": None}
    html = _TEMPLATES.get_template(template).render(frame | values)
    return HTMLResponse(html.encode(errors="replace"), 200, HEADERS)


class Paging(NamedTuple):
    number: int  # from 1
    total: int  # rows
    parameters: dict[str, object]  # that all its pages share

    @classmethod
    def of(cls, call: Call, total: int) -> "Paging":
        """The page to show. If the list has shrunk under its reader, that is the last one."""
        number = max(min(call.number("page") or 1, -(-total // PER_PAGE)), 1)
        return cls(number, total, _parameters(call.request, page=None))

    @property
    def last(self) -> int:
        return -(-self.total // PER_PAGE)

    @property
    def start(self) -> int:
        return (self.number - 1) * PER_PAGE

    @property
    def stop(self) -> int:
        return min(self.start + PER_PAGE, self.total)
