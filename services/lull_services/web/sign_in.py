"""Who is calling: a token, or a ticket that stands for one in a link or a cookie.

A browser sends a host's cookies to every port of it, and keeps links in its history. So neither
holds the token, with which jobs could be run. A ticket is the token's secret masked with a key
that only this service reads. It grants nothing by itself: Redis checks what comes out of it.

The cookie lists the tickets that its browser has signed in with, the latest first. Signing out
voids them all, and with them the links in that browser's history.
"""

import hashlib
import hmac
import re
import secrets
from functools import cache
from typing import NamedTuple

from starlette.requests import Request

from lull_events.model.access import Principal
from lull_services.web.disk import Disk

COOKIE_S = 30 * 86_400
IN_ADDRESS = ("token", "ticket")
_HALF_BYTES = 8  # a nonce is random in its first half, and signs that in its second
_NONCE_BYTES = 2 * _HALF_BYTES
_SEPARATOR = "|"
_MOST_IN_A_COOKIE = 15  # a browser keeps 4,096 bytes
_SECRET = re.compile(r"[0-9a-f]{16,}")


class Credentials(NamedTuple):
    principal: Principal
    secret: str
    ticket: str = ""  # set if the caller gave a ticket and no token
    ticket_id: str = ""


def credentials(request: Request, cookie: str, disk: Disk) -> Credentials | None:
    if token := _bearer(request) or request.query_params.get("token"):
        name, _, secret = token.rpartition(":")
        return Credentials(principal, secret) if (principal := Principal.parse(name)) else None
    ticket = request.query_params.get("ticket") or _listed(request, cookie)[0]
    return of_ticket(ticket, disk)


def has_token(request: Request) -> bool:
    return bool(_bearer(request))


def _bearer(request: Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def ticket_for(given: Credentials, disk: Disk) -> str:
    """Makes a ticket for a token. A ticket cannot get another, which would outlast it."""
    if given.ticket:
        return given.ticket
    nonce = _signed(secrets.token_bytes(_HALF_BYTES), disk)
    return f"{given.principal}:{(nonce + _mask(given.secret.encode(), nonce, disk)).hex()}"


def cookie_for(given: Credentials, request: Request, cookie: str, disk: Disk) -> str:
    """The cookie's new value. Tickets that no longer fit are voided, as sign-out cannot."""
    earlier = _all_valid(request, cookie, disk)
    if not given.ticket:  # a wall display opens the same address again and again
        given = next((one for one in earlier if one[:2] == given[:2]), given)
    others = [one for one in earlier if one.ticket != given.ticket]
    for one in others[_MOST_IN_A_COOKIE - 1 :]:
        disk.void(one.ticket_id)
    kept = [one.ticket for one in others[: _MOST_IN_A_COOKIE - 1]]
    return _SEPARATOR.join([ticket_for(given, disk), *kept])


def sign_out(request: Request, cookie: str, disk: Disk) -> None:
    for one in _all_valid(request, cookie, disk):
        disk.void(one.ticket_id)


def _listed(request: Request, cookie: str) -> list[str]:
    return request.cookies.get(cookie, "").split(_SEPARATOR)[:_MOST_IN_A_COOKIE]


def _all_valid(request: Request, cookie: str, disk: Disk) -> list[Credentials]:
    return [found for ticket in _listed(request, cookie) if (found := of_ticket(ticket, disk))]


def of_ticket(ticket: str, disk: Disk) -> Credentials | None:
    name, _, text = ticket.rpartition(":")
    try:
        sealed = bytes.fromhex(text)
    except ValueError:
        return None
    if not (principal := Principal.parse(name)):
        return None
    nonce, masked = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
    secret = _mask(masked, nonce, disk).decode("latin-1")
    if hmac.compare_digest(nonce, _signed(nonce[:_HALF_BYTES], disk)):
        ticket_id = nonce.hex()
    elif _SECRET.fullmatch(secret):
        # Lull 0.1 gave a link and its cookie different nonces, unsigned. A user's go together.
        ticket_id = hashlib.sha256(str(principal).encode()).hexdigest()
    else:
        return None
    if disk.is_void(ticket_id):
        return None
    return Credentials(principal, secret, f"{principal}:{sealed.hex()}", ticket_id)


def _signed(start: bytes, disk: Disk) -> bytes:
    return start + hmac.digest(key_of(disk), start, "sha256")[:_HALF_BYTES]


def _mask(text: bytes, nonce: bytes, disk: Disk) -> bytes:
    """Masks or unmasks a secret."""
    pad = hashlib.shake_256(key_of(disk) + nonce).digest(len(text))
    return bytes(a ^ b for a, b in zip(text, pad, strict=True))


@cache
def key_of(disk: Disk) -> bytes:
    return disk.ticket_key()
