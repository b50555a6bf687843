"""Names as users chose them, made harmless for a terminal and for a spreadsheet."""

import re

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NOT_TEXT = re.compile(
    rf"\s*(?:[-=+@'].*|[$(.]?\d[\d\s.,:/%)e+-]*(?:[ap]m)?|true|false"
    rf"|{_MONTH}[a-z]*[ ./-]?\d+|\d+[ ./-]?{_MONTH}.*)",
    re.IGNORECASE,
)


def legible(name: str) -> str:
    """Control characters and bytes that are not UTF-8 become escapes, so names stay distinct."""
    if name.isprintable():
        return name
    text = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def for_spreadsheet(name: str) -> str:
    """An apostrophe keeps =1+1 from being run, and 007 or mar1 from being converted."""
    text = legible(name)
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text
