"""`Collector`: the ads of a pool's machines, its queue and its users."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from .classad import ClassAd, as_written, quote
from .enums import AdType, DaemonType
from .library import text
from .link import call
from .unsupported import method, refuse

_LOCATION = ["MyAddress", "CondorVersion", "CondorPlatform", "Name", "Machine"]
_MY_TYPES = {
    AdType.Any: ["Machine", "Scheduler", "Submitter", "Collector"],
    **{kind: ["Machine"] for kind in (AdType.Startd, AdType.Slot, AdType.StartDaemon)},
    AdType.Schedd: ["Scheduler"],
    AdType.Submitter: ["Submitter"],
    AdType.Collector: ["Collector"],
}


class Collector:
    _ad: ClassVar[type[ClassAd]] = ClassAd
    _call: Any = staticmethod(call)

    def __init__(
        self, pool: str | ClassAd | Sequence[str] | None = None, security: object = None
    ) -> None:
        """`pool` is a name that `lull pools` lists, or the host of such a pool's server."""
        if isinstance(pool, ClassAd):
            if "MyAddress" not in pool:
                raise ValueError("if ClassAd, pool must have MyAddress attribute")
            pool = pool["MyAddress"]
        elif isinstance(pool, (list, tuple)):
            pool = ",".join(pool)
        self._pool = None if pool is None else text(pool, "pool")

    def query(
        self,
        ad_type: AdType = AdType.Any,
        constraint: object = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]:
        if not isinstance(ad_type, AdType):
            raise TypeError("ad_type must be an AdType")
        if ad_type not in _MY_TYPES:
            refuse(f"{ad_type.name} ads", "It has Startd, Schedd, Submitter and Collector ads.")
        which = (_MY_TYPES[ad_type], constraint_text(constraint), names_of(projection))
        return list(map(self._ad.from_texts, self._call("pool.ads", self._pool, *which)))

    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd | None:
        return self.directQuery(daemon_type, name, _LOCATION)

    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]:
        return self.query(_ad_type(daemon_type), None, _LOCATION)

    def directQuery(
        self,
        daemon_type: DaemonType,
        name: str | None = None,
        projection: Iterable[str] | None = None,
        statistics: str | None = None,
    ) -> ClassAd | None:
        called = name and f"Name == {quote(name)} || Machine == {quote(name)}"
        return next(iter(self.query(_ad_type(daemon_type), called, projection)), None)

    advertise = method("advertising ads", "A desktop's attributes come from its STARTD_ATTRS.")


def _ad_type(daemon_type: DaemonType) -> AdType:
    return AdType.__members__.get(DaemonType(daemon_type).name, AdType.Generic)


def constraint_text(constraint: object) -> str:
    return ("" if constraint is None else as_written(constraint).strip()) or "true"


def names_of(projection: Iterable[str] | None) -> list[str]:
    if isinstance(projection, str):
        raise TypeError("projection must be a list of strings")
    return [text(name, "each name of the projection") for name in projection or ()]
