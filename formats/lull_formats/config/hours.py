"""ALLOWED_HOURS, such as `Mon-Fri 18:00-08:00, Sat-Sun`, as a condition on the machine's clock."""

import re

from lull_formats.errors import InputError, excerpt

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")  # as ClockDay counts them
_DAY = f"({'|'.join(_DAYS)})[a-z]*"
_TIME = r"([01]?\d|2[0-4])(?::([0-5]\d))?"
_SPAN = re.compile(rf"(?:{_DAY}(?:\s*-\s*{_DAY})?)?\s*(?:{_TIME}\s*-\s*{_TIME})?", re.ASCII)


def hours_as_condition(text: str) -> str:
    return " || ".join(
        _span(part.strip()) for part in text.lower().replace("\u2013", "-").split(",")
    )


def _span(text: str) -> str:
    found = _SPAN.fullmatch(text)
    if not (text and found):
        advice = "Write days, hours or both, such as Mon-Fri 18:00-08:00, Sat-Sun."
        raise InputError(f"{excerpt(text)} is not a span of time", advice)
    first_day, last_day, start_h, start_m, end_h, end_m = found.groups()
    clauses = []
    if first_day:
        first, last = _DAYS.index(first_day), _DAYS.index(last_day or first_day)
        clauses.append(_between("ClockDay", first, last + 1))
    if start_h:
        start, end = (int(h) * 60 + int(m or 0) for h, m in ((start_h, start_m), (end_h, end_m)))
        clauses.append(_between("ClockMin", start, end))
    return " && ".join(clauses)


def _between(name: str, start: int, stop: int) -> str:
    """A span that runs over midnight, or over the weekend, wraps around."""
    return f"({name} >= {start} {'&&' if start < stop else '||'} {name} < {stop})"
