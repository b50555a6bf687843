"""The routes that need a pass, and those through which the machines answer them."""

from starlette.routing import BaseRoute

from lull_services.web import actions, output
from lull_services.web.attempt_watch import AttemptWatches
from lull_services.web.calls import Site
from lull_services.web.homes import Homes
from lull_services.web.tunnels import Relay


def routes(site: Site) -> list[BaseRoute]:
    relay, homes = Relay(site), Homes(site)
    reading = output.route(site, homes, AttemptWatches(site, relay))
    return [*actions.routes(site, homes), reading, relay.route(), homes.route()]
