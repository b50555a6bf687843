"""Using a Redis that the site already runs, in place of the pool's own."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from lull.admin.pool.layout import SERVER, PoolLayout, SiteRedis
from lull.admin.pool.redis_server import OLDEST
from lull_events.model import keys
from lull_events.model.access import Principal, Token, enrol_command
from lull_events.model.members import digest_of
from lull_events.store.connection import Connection, RedisRefused, tls_context
from lull_formats.errors import InputError, LullError

_FORM = "Write rediss://USER:PASSWORD@HOST:PORT, for a user with every right."
_NEEDS_ITS_OWN = "Nothing was written to it. Give this pool an empty Redis of its own."
_ANOTHER_POOLS = f"that Redis belongs to another pool, or to a restored copy. {_NEEDS_ITS_OWN}"
_OPEN = (
    "It lets anybody in without a password, who can then run jobs as any user. "
    "Give its 'default' user a password, or turn that user off."
)
_SAFE = {
    "maxmemory-policy": ("noeviction", "Redis may throw the pool's log away when it is full"),
    "appendonly": ("yes", "a restart of Redis loses accepted jobs"),
    "appendfsync": ("always", "a power cut may lose accepted jobs"),
    "no-appendfsync-on-rewrite": ("no", "a power cut during a rewrite may lose accepted jobs"),
}

logger = logging.getLogger(__name__)


class _Login(NamedTuple):
    """Stands in for a Principal, since the site's user is no member of the pool."""

    name: str
    role: str = "server"  # so that the connection looks for no standby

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
        raise InputError("--redis is not the address of a Redis", _FORM)
    if authority is None:
        raise InputError("desktops must be able to check that Redis", "Give --redis-ca FILE.")
    try:
        tls_context(certificate := authority.read_text("ascii"))
    except (ssl.SSLError, ValueError):
        raise InputError(f"{authority} is not a certificate", "Give one in PEM format.") from None
    user = unquote(parts.username or "default")
    return SiteRedis(host, port, user, unquote(parts.password), certificate)


def _as_site(layout: PoolLayout) -> Connection:
    assert layout.sharing and layout.sharing.site_redis
    site = layout.sharing.site_redis
    login = cast(Principal, _Login(site.user))
    return Connection(
        Token(layout.name, site.host, site.port, login, site.password, site.authority)
    )


def _owner_of(layout: PoolLayout) -> bytes:
    """The value that marks a Redis as this pool's. It changes with a restore."""
    return digest_of(layout.token(SERVER).secret).encode()


def prepare(layout: PoolLayout, is_new: bool = False) -> None:
    """Claims the site's Redis for this pool. It must be safe, and either empty or this pool's."""
    with _as_site(layout) as redis:
        _check_ours(redis, layout, is_new)
        _check_safe(redis)
        _claim(redis, layout)


def maintain(layout: PoolLayout) -> None:
    """Restores a running pool's user and settings, in case Redis was restarted or changed."""
    with _as_site(layout) as redis:
        _check_ours(redis, layout, is_new=False)
        _claim(redis, layout)
        for name, (wanted, _) in _SAFE.items():
            if (found := _setting(redis, name)) != wanted:
                redis.call("CONFIG", "SET", name, wanted)
                logger.warning("Redis had '%s %s', which is set back to '%s'", name, found, wanted)
        _check_safe(redis)


def _check_ours(redis: Connection, layout: PoolLayout, is_new: bool) -> None:
    _check_version(redis)
    if redis.call("GET", keys.OWNER) != _owner_of(layout):
        _check_unclaimed(redis, layout, is_new)


def _claim(redis: Connection, layout: PoolLayout) -> None:
    if redis.call("SET", keys.OWNER, _owner_of(layout), "NX", "GET") not in (
        None,
        _owner_of(layout),
    ):
        raise LullError(_ANOTHER_POOLS)
    _admit_server(redis, layout)


def _check_version(redis: Connection) -> None:
    version = redis.info("server")["redis_version"]
    if tuple(map(int, version.split("."))) < OLDEST:
        raise LullError(f"that Redis is version {version}. Lull needs 7 or later.")


def _check_unclaimed(redis: Connection, layout: PoolLayout, is_new: bool) -> None:
    if redis.call("EXISTS", keys.OWNER):
        raise LullError(_ANOTHER_POOLS)
    if _knows_server(redis, layout):
        return
    if redis.call("EXISTS", keys.LOG, keys.HEAD):
        # Without an ACL file Redis forgets its users, and a log may be older than the owner's key.
        if is_new or redis.call("GET", keys.WEB_URL) != layout.web_url.encode():
            raise LullError(_ANOTHER_POOLS)
    elif is_new and redis.call("DBSIZE"):
        raise LullError(f"that Redis holds other data. {_NEEDS_ITS_OWN}")


def _knows_server(redis: Connection, layout: PoolLayout) -> bool:
    return _owner_of(layout) in _user(redis, str(SERVER)).get(b"passwords", ())


def _user(redis: Connection, name: str) -> dict[bytes, Any]:
    flat = redis.call("ACL", "GETUSER", name) or []
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _is_open(redis: Connection) -> bool:
    return {b"on", b"nopass"} <= set(_user(redis, "default")[b"flags"])


def _admit_server(redis: Connection, layout: PoolLayout) -> None:
    """Shuts out any earlier server, and turns on notifications for streams."""
    had = _user(redis, str(SERVER)).get(b"passwords", [])
    acl, setuser, name, *rules = enrol_command(layout.token(SERVER))
    redis.call(acl, setuser, name, "resetpass", *rules)
    if set(had) - {_owner_of(layout)}:
        redis.call("CLIENT", "KILL", "USER", str(SERVER))
    with suppress(RedisRefused):
        redis.call("ACL", "SAVE")
    events = _setting(redis, "notify-keyspace-events")
    if not ("K" in events and {"t", "A"} & set(events)):
        redis.call("CONFIG", "SET", "notify-keyspace-events", events + "Kt")


def refuse_second_server(layout: PoolLayout) -> None:
    with _as_site(layout) as redis:
        if redis.call("PUBSUB", "NUMSUB", keys.SCHEDULER_CHANNEL)[1]:
            raise LullError("a server from another folder is using that Redis. Stop it first.")


def check_free_for_restore(layout: PoolLayout) -> None:
    with _as_site(layout) as redis:
        _check_version(redis)
        if redis.call("EXISTS", keys.LOG, keys.HEAD, keys.OWNER):
            advice = (
                "Stop that pool, save what you need, and delete the keys that begin with 'lull:'."
            )
            raise LullError(f"the site's Redis still holds a pool. {advice} Nothing was changed.")
        _check_safe(redis)


def _setting(redis: Connection, name: str) -> str:
    return str(redis.call("CONFIG", "GET", name)[-1].decode())


def _check_safe(redis: Connection) -> None:
    """Raises for unsafe settings. It does not change them, since a restart would undo that."""
    if faults := list(_unsafe(redis)):
        advice = "Fix that in Redis's config file too, so that it survives a restart."
        raise LullError("\n".join(["the site's Redis is not safe for a pool.", *faults, advice]))


def _unsafe(redis: Connection) -> Iterator[str]:
    for name, (wanted, danger) in _SAFE.items():
        if (found := _setting(redis, name)) != wanted:
            yield f"It has '{name} {found}': {danger}. Set '{name} {wanted}'."
    if _is_open(redis):
        yield _OPEN
    if not _user(redis, "default")[b"commands"].startswith(b"+@all"):
        yield (
            "Redis 7.0 replays its file as the user 'default', and drops what that user may not "
            "do. Give it every right, and turn it off: 'user default off +@all ~* &*'."
        )
