"""Using a Redis that the site already runs, in place of the pool's own."""

import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import unquote, urlsplit

from lull.local.plan import SiteRedis
from lull.local.redis_server import OLDEST
from lull_events.access import Principal, Token, enrolment
from lull_events.connection import Connection, RedisRefused, trusting
from lull_formats.errors import InputError, LullError

_FORM = "Write rediss://USER:PASSWORD@HOST:PORT, for a user with every right."
_SAFE = {
    "maxmemory-policy": ("noeviction", "Redis may throw the pool's log away when it is full"),
    "appendonly": ("yes", "a restart of Redis loses accepted jobs"),
    "appendfsync": ("always", "a power cut may lose accepted jobs"),
}


class _Login(NamedTuple):
    """Stands in for a Principal, since the site's user has no role in the pool."""

    name: str

    def __str__(self) -> str:
        return self.name


def parse(url: str, authority: Path | None) -> SiteRedis:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or 6379
    except ValueError:
        host = None
    # The address is not repeated, since it holds a password.
    if host and parts.scheme == "redis":
        raise InputError("tokens would reach that Redis unencrypted", f"Turn on its TLS. {_FORM}")
    if not (host and parts.scheme == "rediss" and parts.password):
        raise InputError("that is not the address of a Redis", _FORM)
    if authority is None:
        raise InputError("desktops must be able to check that Redis", "Give --redis-ca FILE.")
    try:
        trusting(certificate := authority.read_text("ascii"))
    except (ssl.SSLError, ValueError):
        raise InputError(f"{authority} is no certificate", "Give one in PEM.") from None
    user = unquote(parts.username or "default")
    return SiteRedis(host, port, user, unquote(parts.password), certificate)


def prepare(site: SiteRedis, server: Token) -> list[str]:
    """Lets the server in, and turns on the doorbell. Returns what is unsafe about that Redis."""
    login = cast(Principal, _Login(site.user))
    with Connection(
        Token(server.pool, site.host, site.port, login, site.password, site.authority)
    ) as redis:
        info = dict(line.partition(":")[::2] for line in redis.call("INFO").decode().splitlines())
        if tuple(map(int, info["redis_version"].split("."))) < OLDEST:
            raise LullError(
                f"that Redis is version {info['redis_version']}. Lull needs 7 or later."
            )
        redis.call(*enrolment(server))
        with suppress(RedisRefused):
            redis.call("ACL", "SAVE")
        events = _setting(redis, "notify-keyspace-events")
        if not ("K" in events and {"t", "A"} & set(events)):
            redis.call("CONFIG", "SET", "notify-keyspace-events", events + "Kt")
        return list(_unsafe(redis))


def _setting(redis: Connection, name: str) -> str:
    return str(redis.call("CONFIG", "GET", name)[-1].decode())


def _unsafe(redis: Connection) -> Iterator[str]:
    for name, (wanted, danger) in _SAFE.items():
        if (found := _setting(redis, name)) != wanted:
            yield f"Redis has '{name} {found}': {danger}. Set '{name} {wanted}'."
    flat = redis.call("ACL", "GETUSER", "default")
    default = dict(zip(flat[::2], flat[1::2], strict=True))
    if {b"on", b"nopass"} <= set(default[b"flags"]):
        yield "Redis lets anybody in without a password, who can then run jobs as any user."
    if not default[b"commands"].startswith(b"+@all"):
        yield (
            "Redis 7.0 replays its file as the user 'default', and drops what that user may not "
            "do. Give it every right, and turn it off: 'user default off +@all ~* &*'."
        )
