"""Authenticates each request. The service has no credentials, and uses its caller's token."""

import sqlite3
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lull_events.model import keys, requests
from lull_events.model.access import Token
from lull_events.store import feed
from lull_events.store.connection import Connection, NotAllowed
from lull_formats.errors import InputError, LullError
from lull_services.storage.folder import ServerFolder
from lull_services.web import arrival, passes, sign_in
from lull_services.web.disk import Disk

_Result = TypeVar("_Result")
_STATUSES = {"invalid": 400, "forbidden": 403, "not_found": 404, "wrong_state": 409}


def no_such_choice(name: str, choices: Collection[str]) -> str:
    return f"In the address, '{name}' must be one of these: {', '.join(choices)}.\n"


class Site(NamedTuple):
    pool: str
    redis_host: str
    redis_port: int
    folder: ServerFolder  # for its settings, and to name the views
    disk: Disk
    authority: str = ""  # of its Redis, if the pool speaks TLS

    @property
    def cookie(self) -> str:
        """The cookie's name. It has the port in it, since a host's pools share their cookies."""
        return f"lull-{self.redis_port}"


class Call(NamedTuple):
    """An authenticated request."""

    site: Site
    request: Request
    connection: Connection  # as the caller
    given: sign_in.Credentials

    def number(self, name: str) -> int | None:
        text = self.request.query_params.get(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
            raise HTTPException(400, f"{name} must be a whole number.\n")
        return None if text is None else int(text)

    def choice(self, name: str, choices: Collection[str]) -> str:
        """The parameter's value, or empty if none is given."""
        text = self.request.query_params.get(name, "")
        if text and text not in choices:
            raise HTTPException(400, no_such_choice(name, choices))
        return text

    @property
    def is_refresh(self) -> bool:
        """Whether an open page is refreshing itself, and so may get slightly old data."""
        return "Lull-Refresh" in self.request.headers

    def has_scheduler(self) -> bool:
        return self.connection.has_subscriber(keys.SCHEDULER_CHANNEL)

    def is_user(self, name: str) -> bool:
        """Whether the caller is that user. No other administrator is."""
        return self.given.principal in (("user", name), ("admin", name))

    def is_home(self, filesystem: str) -> bool:
        """Whether the caller is a home of that file system. Only a home may read its stream."""
        try:
            self.connection.read_stream(keys.home(filesystem), "$", 1)
        except NotAllowed:
            return False
        return True

    def ask(self, request: requests.Request) -> feed.Answer:
        """Puts the request into the caller's inbox, and returns the answer."""
        return feed.ask(self.connection, request, lambda _: None)[0]

    def demand(self, request: requests.Request) -> feed.Answer:
        """Like `ask`, but raises for a refusal."""
        if not (answer := self.ask(request)).ok:
            raise HTTPException(_STATUSES[answer.problem or "invalid"], f"{answer.message}\n")
        return answer


def authenticated(
    site: Site, request: Request, respond: Callable[[Call], _Result], with_tickets: bool
) -> _Result:
    """Checks the caller's credentials, calls `respond`, and turns errors into HTTP statuses.

    Routes for jobs' files do not accept tickets, since a ticket may leak with a link.
    """
    given = sign_in.credentials(request, site.cookie, site.disk)
    if not (given and (with_tickets or sign_in.has_token(request))):
        raise HTTPException(401, "A token is needed. 'lull web' prints a link that signs in.\n")
    return _as_caller(site, request, given, respond)


def with_pass(site: Site, request: Request, respond: Callable[[Call], _Result]) -> _Result:
    """Like `authenticated`, for what acts or reads output. No ticket or cookie counts here."""
    return _as_caller(site, request, passes.check(request, site.disk)[0], respond)


def demand_with_pass(site: Site, request: Request, demanded: requests.Request) -> None:
    with_pass(site, request, lambda call: call.demand(demanded))


def _as_caller(
    site: Site, request: Request, given: sign_in.Credentials, respond: Callable[[Call], _Result]
) -> _Result:
    token = Token(site.pool, site.redis_host, site.redis_port, *given[:2], site.authority)
    try:
        with Connection(token) as connection:
            connection.call("PING")  # checks the token, whatever the route goes on to read
            request.state.caller = token.principal
            return respond(Call(site, request, connection, given))
    except NotAllowed:
        advice = "'lull web' prints a new link."
        raise HTTPException(401, f"This token is not valid. {advice}\n") from None
    except InputError as error:
        raise HTTPException(400, f"{error}\n") from None
    except (LullError, sqlite3.DatabaseError) as error:
        raise HTTPException(503, f"{error}\n") from None


def route(
    site: Site, path: str, respond: Callable[[Call], Response], with_tickets: bool = True
) -> Route:
    def signing_in(call: Call) -> Response:
        arrival.note(call.request, call.given, site.cookie, site.disk)
        return arrival.to_wanted_page(call.request, site.cookie) or respond(call)

    def endpoint(request: Request) -> Response:
        response = authenticated(site, request, signing_in, with_tickets)
        return arrival.completed(response, request, site.cookie, bool(site.authority))

    return Route(path, endpoint)


def as_json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
