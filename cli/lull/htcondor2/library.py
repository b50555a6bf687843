"""The bindings' settings, version and debugging switches."""

from __future__ import annotations

import logging
from collections.abc import Iterator, MutableMapping

from .link import call


class _Param(MutableMapping[str, str]):
    """What condor_config_val shows. A change lasts for this process, and reaches no pool."""

    def __init__(self) -> None:
        self.loaded: dict[str, str] | None = None

    def _settings(self) -> dict[str, str]:
        if self.loaded is None:
            self.loaded = call("pool.settings")
        return self.loaded

    def __getitem__(self, name: str) -> str:
        if value := self._settings().get(text(name, "key").upper()):
            return value
        raise KeyError(name)

    def __setitem__(self, name: str, value: str) -> None:
        self._settings()[text(name, "key").upper()] = text(value, "value")

    def __delitem__(self, name: str) -> None:
        self[name] = ""

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, value in self._settings().items() if value])

    def __len__(self) -> int:
        return sum(1 for _ in self)


param = _Param()


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string")
    return value if type(value) is str else "".join(value)  # the helper knows no subclass


def reload_config() -> None:
    param.loaded = None


def version() -> str:
    return str(call("pool.version")[0])


def platform() -> str:
    return str(call("pool.version")[1])


def log(level: int, message: str) -> None:
    logging.getLogger("htcondor2").debug("%s", message)


def enable_debug() -> None:
    """Does nothing: an exception already holds all that is known of its cause."""


disable_debug = enable_log = enable_debug


def set_subsystem(subsystem: str, subsystem_type: object = None) -> None:
    """Does nothing: Lull's settings do not differ by subsystem."""
