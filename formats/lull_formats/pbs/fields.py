"""The key=value words of a record, and the values in them. An unreadable value is None."""

import re

# A quoted value runs to the next such quote that ends a word; nothing is ever escaped.
_WORD = re.compile(
    r"""([^ =]++)=["']?((?<==)(?!["'])[^ ]*+"""
    r"""|(?<=").*?(?="(?![^ ]))|(?<=').*?(?='(?![^ ]))|(?<==)[^ ]*+)[^ ]? ?|[^ ]++"""
)
_PLAIN_ACCOUNT = re.compile(r' account="[^ "]*" ')  # OpenPBS quotes it even without need
_DURATION = re.compile(r"[0-9]{1,30}+(?::[0-9]{1,30}+){0,3}")
_WITHIN_HOUR = {f":{s // 60:02}:{s % 60:02}": s for s in range(3600)}
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?)([kmgtp]?)([bw]?)")
_WORD_BYTES = 8
_SCALES = {prefix: 1024**power for power, prefix in enumerate(["", *"kmgtp"])}


def split(message: str) -> dict[str, str]:
    """Most messages have no quotes, bare words or repeated keys, and need no pattern."""
    plain = message.replace('"', "", 2) if _PLAIN_ACCOUNT.search(message) else message
    if '"' not in plain and "'" not in plain:
        words = plain.split(" ")
        fields = {}
        for word in words:
            key, equals, value = word.partition("=")
            if equals:
                fields[key] = value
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
    within, whole = _WITHIN_HOUR.get(text[-6:]), text[:-6]
    if within is not None and whole.isdigit() and whole.isascii() and len(whole) < 19:
        return int(whole) * 3600 + within  # the usual form, at a third of the cost
    if not _DURATION.fullmatch(text):
        return None
    days, hours, minutes, rest = ["0", "0", "0", *text.split(":")][-4:]
    return int(days) * 86400 + int(hours) * 3600 + int(minutes) * 60 + int(rest)


def size_bytes(text: str) -> int | None:
    if text[-2:] == "kb" and (kilobytes := integer(text[:-2])) and kilobytes > 0:
        return kilobytes * 1024  # the usual form
    if not (size := _SIZE.fullmatch(text.lower())):
        return None
    number, prefix, unit = size.groups()
    return int(float(number) * _SCALES[prefix] * (_WORD_BYTES if unit == "w" else 1))
