"""All the routes together."""

from starlette.applications import Starlette

from lull_services.web import api, metrics, pages
from lull_services.web.calls import Site, route


def create_app(site: Site) -> Starlette:
    routes = pages.ROUTES | metrics.ROUTES | api.ROUTES
    return Starlette(routes=[route(site, path, respond) for path, respond in routes.items()])
