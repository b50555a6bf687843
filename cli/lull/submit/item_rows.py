"""Turns a program's items, which are dicts or a DataFrame, into rows of plain values."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from lull_formats.errors import InputError, excerpt
from lull_formats.submit.commands import is_unicode
from lull_formats.table import MAX_JOBS_PER_SUBMIT

_ADVICE = 'Pass a list of dicts, such as [{"city": "Oslo"}], or a DataFrame.'


def rows_of(items: Any) -> list[dict[str, object]]:
    if hasattr(items, "iter_rows"):  # of Polars
        items = items.iter_rows(named=True)
    elif hasattr(items, "columns") and hasattr(items, "to_dict"):  # of pandas
        if len(set(items.columns)) < len(items.columns):
            raise InputError("two columns of the items have the same name", "Rename one.")
        items = items.astype(object).where(items.notna(), None).to_dict("records")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"the items are a {type(items).__name__}", _ADVICE)
    rows = list(map(_row, islice(items, MAX_JOBS_PER_SUBMIT + 1)))
    if not rows:
        raise InputError("there are no items, and so no jobs", _ADVICE)
    return rows


def _row(item: object) -> dict[str, object]:
    if not isinstance(item, Mapping):
        raise InputError(f"the item {excerpt(repr(item))} is not a dict", _ADVICE)
    return {_text(name): _plain(value) for name, value in item.items()}


def _plain(value: Any) -> object:
    """Numbers, booleans, None, lists and dicts stay what they are. All else becomes its text."""
    if type(value).__module__ == "numpy" and value.dtype.kind in "biufU":
        value = value.tolist()
    if value is None or type(value) in (bool, float):
        return value
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return _row(value) if isinstance(value, Mapping) else _text(value)


def _text(value: object) -> str:
    if not is_unicode(text := str(value)):
        raise InputError(f"{excerpt(text)} among the items is not text in UTF-8", "Correct it.")
    return text
