"""The routes. The service has no credentials of its own: it reads with its caller's token."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from lull_events import keys, views
from lull_events.access import Principal, Token
from lull_events.connection import Connection, NotAllowed
from lull_events.records import Status
from lull_formats import classad
from lull_formats.errors import LullError
from lull_services.projections.history import read_history
from lull_services.web.metrics import exposition

MAX_HISTORY_PAGE = 10_000
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "Referrer-Policy": "no-referrer",  # the address holds the token
}


def create_app(pool: str, host: str, port: int, history_file: Path) -> Starlette:
    """`host` and `port` are those of the pool's Redis."""
    templates = Environment(loader=PackageLoader("lull_services.web"), autoescape=True)

    def route(path: str, respond: Callable[[Request, Connection], Response]) -> Route:
        def endpoint(request: Request) -> Response:
            try:
                with Connection(Token(pool, host, port, *_credentials(request))) as connection:
                    return respond(request, connection)
            except NotAllowed:
                return PlainTextResponse("This token is not valid.\n", 401)
            except (LullError, sqlite3.OperationalError) as error:
                return PlainTextResponse(f"{error}\n", 503)

        return Route(path, endpoint)

    def page(request: Request, connection: Connection) -> Response:
        view = views.read_pool(connection)
        by_user: dict[str, Counter[Status]] = {}
        for cluster, tally in view.state.tallies().items():
            by_user.setdefault(view.state.clusters[cluster].owner, Counter()).update(tally)
        html = templates.get_template("status.html").render(
            pool=pool, machines=_machines(view), users=sorted(by_user.items())
        )
        return HTMLResponse(html, headers=_PAGE_HEADERS)

    def metrics(request: Request, connection: Connection) -> Response:
        view = views.read_pool(connection)
        states = [str(machine["State"]) for machine in _machines(view)]
        return Response(exposition(view.state, states), media_type=CONTENT_TYPE_LATEST)

    def history(request: Request, connection: Connection) -> Response:
        cluster, before, limit = (_number(request, n) for n in ("cluster", "before", "limit"))
        views.catch_up(connection, keys.HISTORY_VIEW)
        size = min(limit or MAX_HISTORY_PAGE, MAX_HISTORY_PAGE)
        found = read_history(history_file, cluster, request.query_params.get("owner"), before, size)
        return Response(msgspec.json.encode(found), media_type="application/json")

    return Starlette(
        routes=[route("/", page), route("/metrics", metrics), route("/api/history", history)]
    )


def _credentials(request: Request) -> tuple[Principal, str]:
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    name, _, secret = (bearer or request.query_params.get("token", "")).rpartition(":")
    if not (principal := Principal.parse(name)):
        raise HTTPException(401, "A token is needed. 'lull info' prints an address that has one.\n")
    return principal, secret


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
        raise HTTPException(400, f"{name} must be a whole number.\n")
    return None if text is None else int(text)


def _machines(view: views.PoolView) -> list[dict[str, classad.Value]]:
    shown = ("Machine", "State", "Activity", "NumJobs", "Cpus", "FreeCpus", "Memory", "LoadAvg")
    parsed = map(classad.parse_attributes, view.machine_ads())
    return [{name: classad.lookup(name, ad) for name in shown} for ad in parsed]
