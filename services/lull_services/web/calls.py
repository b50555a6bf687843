"""What every route does alike. The service has no credentials: it reads with its caller's token."""

import sqlite3
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from lull_events.access import Principal, Token
from lull_events.connection import Connection, NotAllowed
from lull_formats.errors import InputError, LullError
from lull_services.folder import ServerFolder


class Site(NamedTuple):
    pool: str
    redis_host: str
    redis_port: int
    folder: ServerFolder


class Call(NamedTuple):
    site: Site
    request: Request
    connection: Connection  # as the caller

    def number(self, name: str) -> int | None:
        text = self.request.query_params.get(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
            raise HTTPException(400, f"{name} must be a whole number.\n")
        return None if text is None else int(text)


def route(site: Site, path: str, respond: Callable[[Call], Response]) -> Route:
    def endpoint(request: Request) -> Response:
        token = Token(site.pool, site.redis_host, site.redis_port, *_credentials(request))
        try:
            with Connection(token) as connection:
                return respond(Call(site, request, connection))
        except NotAllowed:
            return PlainTextResponse("This token is not valid.\n", 401)
        except InputError as error:
            return PlainTextResponse(f"{error}\n", 400)
        except (LullError, sqlite3.OperationalError) as error:
            return PlainTextResponse(f"{error}\n", 503)

    return Route(path, endpoint)


def as_json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _credentials(request: Request) -> tuple[Principal, str]:
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    name, _, secret = (bearer or request.query_params.get("token", "")).rpartition(":")
    if not (principal := Principal.parse(name)):
        raise HTTPException(401, "A token is needed. 'lull info' prints an address that has one.\n")
    return principal, secret
