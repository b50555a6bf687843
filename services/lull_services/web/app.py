"""All the routes together."""

from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from lull_formats.errors import LullError
from lull_services.web import (
    accounts,
    acting,
    api,
    arrival,
    cluster,
    files,
    job,
    jobs,
    machines,
    metrics,
    overview,
    pages,
    pinning,
    sign_in,
    workflow,
)
from lull_services.web.calls import Site, route

_AUTHENTICATED = (overview, jobs, job, cluster, workflow, machines, accounts, pinning, metrics, api)


def create_app(site: Site) -> Starlette:
    sign_in.key_of(site.disk)  # before two requests could each make one
    routes = [route(site, *entry) for module in _AUTHENTICATED for entry in module.ROUTES.items()]
    public_routes = [
        Route("/public", partial(overview.public, site)),
        Route("/sign-out", partial(_sign_out, site), methods=["POST"]),
        Mount("/static", StaticFiles(directory=pages.STATIC)),
    ]
    handlers = {HTTPException: partial(_refusal, site)}
    # An open overview fetches the map of all desktops again at each refresh.
    compression = [Middleware(GZipMiddleware, compresslevel=1)]
    return Starlette(
        routes=[*routes, *files.routes(site), *acting.routes(site), *public_routes],
        middleware=compression,
        exception_handlers=handlers,
    )


def _sign_out(site: Site, request: Request) -> Response:
    try:
        sign_in.sign_out(request, site.cookie, site.disk)
    except (OSError, LullError) as error:
        cause = f"You are still signed in, since the server cannot record it ({error})."
        raise HTTPException(507, f"{cause} Try again, or tell its administrator.\n") from None
    response = RedirectResponse("/", 303)
    if site.cookie in request.cookies:  # another site's form would remove it, and void nothing
        response.delete_cookie(site.cookie, httponly=True)
    return response


def _refusal(site: Site, request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if not arrival.is_browsing(request):
        return PlainTextResponse(error.detail, error.status_code, error.headers)
    status, is_public = error.status_code, site.folder.settings().public_utilisation
    response = pages.render(
        site, request, "error.html", status, message=error.detail, is_public=is_public
    )
    if status == 401:
        arrival.remember(response, request, site.cookie)
    return arrival.completed(response, request, site.cookie, bool(site.authority))
