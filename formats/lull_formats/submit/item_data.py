"""Items that a program passes as data: a value is never a macro, a separator or a quote.

While a command is expanded, such characters in a value are masked by lone surrogates, which no
valid text has. They come back once the command has been split into its words.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from lull_formats import words
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import values
from lull_formats.submit.commands import is_unicode, spellings
from lull_formats.submit.items import Queue

_SPECIAL = " \t\r\n'\";|$\u201c\u201e"
_MASKS = {ord(char): 0xD800 + index for index, char in enumerate(_SPECIAL)}
EMPTY = "\ud8ff"  # stands for an empty value, which is still a word
_UNMASKS = {mask: chr(code) for code, mask in _MASKS.items()} | {ord(EMPTY): ""}
_MATCH_TIME = "$$(".translate(_MASKS)
_STRING = re.compile(r'"(?:\\"|[^"])*"')
_REFERENCE = re.compile(r"\$\w*\(\s*(\w+)")
_JOB_NUMBERS = ("cluster", "clusterid", "process", "procid")
_COUNTERS = ("step", "row", "itemindex")
_FOLDERS = ("initialdir", "remote_initialdir")
_READ_AT_MATCH = frozenset(
    spelling
    for command in ("arguments", "environment", "shell", "input", "output", "error", *_FOLDERS)
    for spelling in spellings(command)
)


def queue_of(rows: Sequence[Mapping[str, object]], steps: int) -> Queue:
    variables = list(dict.fromkeys(name for row in rows for name in row))
    seen: dict[str, str] = {}
    for name in variables:
        if (other := seen.setdefault(name.lower(), name)) != name:
            cause = f"the items have both {excerpt(other)} and {excerpt(name)}"
            raise InputError(cause, "Rename one, since a macro's name has no case.")
    items = [(index, [row.get(name) for name in variables]) for index, row in enumerate(rows)]
    return Queue(steps, variables, items, is_data=True)


def refuse_hidden_numbers(columns: Iterable[str], texts: Iterable[str]) -> None:
    """Refuses a macro that could mean either a column or one of the job's own numbers."""
    used = {name for text in texts for name in _REFERENCE.findall(text)}
    if "jobid" in map(str.lower, used):
        used |= {"ClusterId", "ProcId"}
    for column in columns:
        key = column.lower()
        for name in sorted(name for name in used if name.lower() == key):
            if key in _JOB_NUMBERS or (key in _COUNTERS and name != column):
                cause = f"$({name}) could be the job's own number or the items' column {column!r}"
                raise InputError(cause, "Rename the column.")


def masked(value: object) -> str:
    """A value as a macro gives it. None and NaN, which mark a missing value, are empty."""
    text = "" if value is None or value != value else str(value)
    if "\0" in text or not is_unicode(text):
        raise InputError(f"the item's value {excerpt(text)} is not text in UTF-8", "Correct it.")
    return text.translate(_MASKS)


def unmasked(command: str, text: str) -> str:
    """A command's expanded text, with the items' values quoted as its syntax needs."""
    if is_unicode(text):
        return text
    if command in _READ_AT_MATCH or command in values.ENVIRONMENT_ATTRIBUTE:
        text = text.replace(_MATCH_TIME, "$$(DollarDollar)(")
    if command in spellings("arguments"):
        return _quoted(values.argument_list(text.strip()))
    if command in spellings("environment"):
        return _quoted([*map("=".join, values.environment(text.strip()).items())])
    if command in values.ENVIRONMENT_ATTRIBUTE:
        pairs = values.environment_attribute(text).items()
        joined = words.join_new("=".join(pair).translate(_UNMASKS) for pair in pairs)
        return '"' + joined.replace('"', '\\"') + '"'
    if _holds_an_expression(command):
        text = _STRING.sub(lambda string: string[0].replace(masked('"'), '\\"'), text)
    return text.translate(_UNMASKS)


def _holds_an_expression(command: str) -> bool:
    prefixes = ("+", "my.", "periodic", "on_exit", "onexit")
    return command.startswith(prefixes) or command in ("requirements", "rank", "retry_until")


def _quoted(masked_words: list[str]) -> str:
    joined = words.join_new(word.translate(_UNMASKS) for word in masked_words)
    return '"' + joined.replace('"', '""') + '"'
