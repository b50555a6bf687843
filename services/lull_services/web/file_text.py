"""The end of a job's output as text for a page, much as a terminal would have left it."""

import re

from lull_events.model.job_files import FileEnd

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)
# Control characters, and those that would turn the following text around.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_MOST_UNKNOWN = 0.3  # a share of the characters


def text_of(end: FileEnd) -> str | None:
    """None if the file is not text."""
    text = end.data.decode(errors="replace")
    if end.size > len(end.data):  # so the first line may be a part
        text = text.partition("\n")[2] or text.lstrip(_UNKNOWN)
    # A progress bar goes back to the line's start, and only its last state stays.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _ESCAPE.sub("", text).split("\n"))
    text = plain("\n".join(lines))
    return None if text.count(_UNKNOWN) > _MOST_UNKNOWN * len(text) else text


def plain(text: str) -> str:
    return _UNPRINTABLE.sub(_UNKNOWN, text)


def size(count: int) -> str:
    for unit, power in (("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10)):
        if count >= 2**power:
            return f"{count / 2**power:,.1f} {unit}".replace(".0 ", " ")
    return f"{count} byte{'s' * (count != 1)}"
