"""Finds the parts of URLs that may grant access: passwords, tokens and queries."""

import re

_PASSWORD = re.compile(r"://[^/:]*+:([^/]+)@(?!sha256:)")  # an image's digest is not a host
_TOKEN = re.compile(r"https?://([^/:@]++):?@", re.IGNORECASE)
_QUERY = re.compile(r"""\?([^,;"']+)""")


def credentials_in(text: str) -> set[str]:
    found: set[str] = set()
    for word in (word for word in text.split() if "://" in word) if "://" in text else ():
        found.update(_PASSWORD.findall(word), _TOKEN.findall(word))
        found.update(_QUERY.findall(word.partition("://")[2]))
    return found
