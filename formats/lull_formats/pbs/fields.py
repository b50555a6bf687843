"""The key=value words of a record, and the values in them. An unreadable value is None."""

import re
from itertools import repeat

# A quoted value runs to the next such quote that ends a word; nothing is ever escaped.
_WORD = re.compile(
    r"""([^ =]++)=["']?((?<==)(?!["'])[^ ]*+"""
    r"""|(?<=").*?(?="(?![^ ]))|(?<=').*?(?='(?![^ ]))|(?<==)[^ ]*+)[^ ]? ?|[^ ]++"""
)
_PLAIN_ACCOUNT = re.compile(r' account="[^ "]*" ')  # OpenPBS quotes it even without need
_DURATION = re.compile(r"[0-9]{1,30}+(?::[0-9]{1,30}+){0,3}")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?)([kmgtp]?)([bw]?)")
_WORD_BYTES = 8
_SCALES = {prefix: 1024**power for power, prefix in enumerate(["", *"kmgtp"])}


def split(message: str) -> dict[str, str]:
    """Most messages have no quotes, bare words or repeated keys, and need no pattern."""
    plain = message.replace('"', "", 2) if _PLAIN_ACCOUNT.search(message) else message
    if '"' not in plain and "'" not in plain:
        words = plain.rstrip(" ").split(" ")
        try:
            fields = dict(map(str.split, words, repeat("="), repeat(1)))
        except ValueError:  # a bare word
            return _split_any(message)
        if len(fields) == len(words):
            return fields
    return _split_any(message)


def _split_any(message: str) -> dict[str, str]:
    pairs = _WORD.findall(message)
    fields = dict(pairs)
    if len(fields) < len(pairs):
        # The server writes these two first. Later ones come from a name that a user chose.
        fields.update(pair for pair in reversed(pairs) if pair[0] in ("user", "group"))
    return fields


def integer(text: str | None) -> int | None:
    if text and len(text) < 19 and text.isascii() and text.removeprefix("-").isdigit():
        return int(text)
    return None


def seconds(text: str) -> int | None:
    """S, M:S, H:M:S or D:H:M:S."""
    if not _DURATION.fullmatch(text):
        return None
    days, hours, minutes, rest = ["0", "0", "0", *text.split(":")][-4:]
    return int(days) * 86400 + int(hours) * 3600 + int(minutes) * 60 + int(rest)


def size_bytes(text: str) -> int | None:
    if not (size := _SIZE.fullmatch(text.lower())):
        return None
    number, prefix, unit = size.groups()
    return int(float(number) * _SCALES[prefix] * (_WORD_BYTES if unit == "w" else 1))
