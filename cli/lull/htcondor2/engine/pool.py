"""Finding a pool, and its settings and ads."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from lull.client.expressions import condition
from lull.client.session import Session
from lull.client.user_folder import NoPool, UserFolder
from lull.condor import config_val, flags, status
from lull_events.host import this_machine
from lull_events.model.access import Token
from lull_formats import classad
from lull_formats.errors import LullError, excerpt

_OWN_ADDRESS = re.compile(r"<0\.0\.0\.0:0\?alias=(.+)>")


def session_of(pool: str | None) -> Session:
    return _session(UserFolder.default().token(pool))


@lru_cache(maxsize=8)
def _session(token: Token) -> Session:
    return Session(token)


def reached(address: str | None) -> str:
    """The name of the pool at that address, once it has answered."""
    session = session_of(_pool_at(address))
    session.ping()
    return session.token.pool


def _pool_at(address: str | None) -> str | None:
    """Finds a pool that the user has a token for. None is the default one."""
    if not address:
        return None
    home = UserFolder.default()
    for one in re.split(r"[\s,]+", address):
        own = _OWN_ADDRESS.fullmatch(one)
        host = own[1] if own else one.partition(":")[0]
        if host in home.known():
            return host
        if flags.is_this_host(host):
            return None
        for pool in home.known():
            with suppress(LullError):
                if home.token(pool).host.lower() == host.lower():
                    return pool
    raise NoPool(f"no pool is known at {excerpt(address)}. Name one that 'lull pools' lists.")


@cache
def version() -> list[str]:
    return flags.version().splitlines()


def settings() -> dict[str, str]:
    config, here = config_val.settings_here(None), this_machine.name()
    found = {"SCHEDD_NAME": here}
    with suppress(LullError):  # if there is no pool
        found["COLLECTOR_HOST"] = found["CONDOR_HOST"] = UserFolder.default().choose()
    own = {name.upper(): config.value(name) for name in list(config.macros.definitions)}
    return own | found


def ads(
    address: str | None, kinds: Sequence[str], constraint: str, projection: Sequence[str]
) -> list[dict[str, str]]:
    holds, session = condition(constraint), session_of(_pool_at(address))
    pool, view = session.token.pool, session.view()
    found = view.machine_ads() if "Machine" in kinds else []
    found += [status.schedd_ad(view.state)] if "Scheduler" in kinds else []
    found += status.submitter_ads(view.state) if "Submitter" in kinds else []
    if "Collector" in kinds:
        found.append(_quoted(MyType="Collector", Name=pool, Machine=session.token.host))
    whole_version, platform = version()
    location = _quoted(
        MyAddress=f"<0.0.0.0:0?alias={pool}>", CondorVersion=whole_version, CondorPlatform=platform
    )
    whole = (location | ad for ad in found)
    return [projected(ad, projection) for ad in whole if holds(classad.LazyAd(ad))]


def _quoted(**values: str) -> dict[str, str]:
    return {name: classad.quote(value) for name, value in values.items()}


def projected(
    ad: Mapping[str, str], projection: Sequence[str], always: Sequence[str] = ()
) -> dict[str, str]:
    """The attributes named, in that spelling, with those that their expressions read."""
    if not projection:
        return dict(ad)
    wanted = classad.attributes_read(map(str.lower, (*projection, *always)), classad.LazyAd(ad))
    spelt = {name.lower(): name for name in projection}
    return {spelt.get(n.lower(), n): text for n, text in ad.items() if n.lower() in wanted}
