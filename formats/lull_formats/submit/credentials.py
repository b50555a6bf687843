"""Finds the parts of URLs that may grant access: passwords, tokens and queries."""

import re

_PARTS = (
    re.compile(r"://[^/\s:]*+:([^/\s]+)@(?!sha256:)"),  # an image's digest is not a host
    re.compile(r"(?i)https?://([^/\s:@]++)@"),
    re.compile(r"""://[^\s?]*+\?([^\s,;"']+)"""),
)


def credentials_in(text: str) -> set[str]:
    return {found for part in _PARTS for found in part.findall(text)} if "://" in text else set()
