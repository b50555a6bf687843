"""Who is calling: a token, or a ticket that stands for one in a link or a cookie.

A browser sends a host's cookies to every port of it, and keeps links in its history. So neither
holds the token, with which jobs could be run. A ticket is the token's secret masked with a key
that only this service reads. It grants nothing by itself: Redis checks what comes out of it.
"""

import hashlib
import os
import secrets
from functools import cache
from pathlib import Path

from starlette.requests import Request

from lull_events.access import Principal

COOKIE_S = 30 * 86_400
IN_ADDRESS = ("token", "ticket")
_NONCE_BYTES = 16

Credentials = tuple[Principal, str]


def credentials(request: Request, cookie: str, key_file: Path) -> Credentials | None:
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    token = bearer or request.query_params.get("token")
    ticket = request.query_params.get("ticket") or request.cookies.get(cookie, "")
    name, _, secret = (token or ticket).rpartition(":")
    if not (principal := Principal.parse(name)):
        return None
    if token:
        return principal, secret
    try:
        sealed = bytes.fromhex(secret)
    except ValueError:
        return None
    nonce, masked = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
    return principal, _mask(masked, nonce, key_file).decode("latin-1")


def has_token(request: Request) -> bool:
    return bool(request.headers.get("Authorization", "").removeprefix("Bearer "))


def ticket_for(principal: Principal, secret: str, key_file: Path) -> str:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return f"{principal}:{(nonce + _mask(secret.encode(), nonce, key_file)).hex()}"


def _mask(text: bytes, nonce: bytes, key_file: Path) -> bytes:
    """Its own inverse."""
    pad = hashlib.shake_256(key_in(key_file) + nonce).digest(len(text))
    return bytes(a ^ b for a, b in zip(text, pad, strict=True))


@cache
def key_in(file: Path) -> bytes:
    """Made on first use. A new one signs everybody out."""
    with open(os.open(file, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as stored:
        if len(key := stored.read()) < 32:
            stored.seek(0)
            stored.write(key := secrets.token_bytes(32))
    return key
