"""Expands `$$(Name)`, `$$(Name:default)` and `$$([expression])` once the job has a machine."""

import re
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress

from lull_formats import classad
from lull_formats.classad import Ad
from lull_formats.errors import InputError, excerpt

_MARK = "$$("
_REFERENCE = re.compile(
    r"\$\$\((?:\[(?P<expr>.{0,2000}?)\]|(?P<name>\w+)(?::(?P<default>[^)]*))?)\)"
)
_MOST_REFERENCES = 100
_LAUNCH = ("cmd", "args", "arguments", "iwd", "remoteiwd", "in", "out", "err")


class Expansion:
    """Expands `$$()` for one job on one machine."""

    def __init__(self, job: Ad, machine: Ad, now_s: int) -> None:
        self._job = job
        self._machine = machine
        self._now_s = now_s
        self._left = _MOST_REFERENCES

    def of_ad(self) -> Ad:
        """Expands the attributes that say how the job is started."""
        expanded = {name: self._job[name] for name in _LAUNCH if name in self._job}
        for name, expr in list(expanded.items()):
            written = expr.tree
            if isinstance(text := getattr(written, "value", None), str) and _MARK in text:
                expanded[name] = classad.literal(self._of_text(text))
        return ChainMap(expanded, self._job)  # type: ignore[arg-type]  # nothing writes to it

    def of_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Expands the variables. A value that fails stays, since `getenv` may have copied it."""
        expanded = dict(environment)
        for name, text in environment.items():
            if _MARK in text:
                with suppress(InputError):
                    expanded[name] = self._of_text(text)
        return expanded

    def _of_text(self, text: str) -> str:
        return _REFERENCE.sub(self._value, text)

    def _value(self, found: re.Match[str]) -> str:
        self._left -= 1
        if self._left < 0:
            raise InputError(f"a job may use $$() at most {_MOST_REFERENCES} times", "Use fewer.")
        if found["name"] and found["name"].lower() == "dollardollar":
            return "$$"
        if found["name"]:
            value = classad.lookup(found["name"], self._machine, self._job, self._now_s)
        else:
            expr = classad.parse(found["expr"])
            value = classad.evaluate(expr, self._job, self._machine, self._now_s)
        if not isinstance(value, classad.Special):
            return value if isinstance(value, str) else classad.show_value(value)
        if found["default"] is None:
            cause = f"Cannot expand {excerpt(found[0])}, which is {value} on this machine"
            raise InputError(cause, "Give a default, as in $$(Name:default).")
        return found["default"]
