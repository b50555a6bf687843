"""The status page."""

from collections import Counter

from jinja2 import Environment, PackageLoader
from starlette.responses import HTMLResponse, Response

from lull_events import views
from lull_events.records import Status
from lull_formats import classad
from lull_services.web.calls import Call

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "Referrer-Policy": "no-referrer",  # the address holds the token
}
_TEMPLATES = Environment(loader=PackageLoader("lull_services.web"), autoescape=True)


def status(call: Call) -> Response:
    view = views.read_pool(call.connection)
    by_user: dict[str, Counter[Status]] = {}
    for cluster, tally in view.state.tallies().items():
        by_user.setdefault(view.state.clusters[cluster].owner, Counter()).update(tally)
    shown = ("Machine", "State", "Activity", "NumJobs", "Cpus", "FreeCpus", "Memory", "LoadAvg")
    parsed = map(classad.parse_attributes, view.machine_ads())
    machines = [{name: classad.lookup(name, ad) for name in shown} for ad in parsed]
    html = _TEMPLATES.get_template("status.html").render(
        pool=call.site.pool, machines=machines, users=sorted(by_user.items())
    )
    return HTMLResponse(html, headers=_HEADERS)


ROUTES = {"/": status}
