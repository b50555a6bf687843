"""URLs in place of files: which are allowed, and which of their parts are secret.

Every member can read an ad, so an ad has a URL with `...` for its password and its query. The whole
URL travels with the job's environment, in a variable that the job itself does not get.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from lull_formats.errors import InputError, excerpt

SCHEMES = ("file", "http", "https", "s3")
SECRET = "_LULL_SECRET_"  # begins the name of each such variable
WHOLE_URLS = f"{SECRET}URLS"  # JSON, by roles such as `input NAME` and `destination`

_SCHEME = re.compile(r"([A-Za-z][\w+.-]{1,30})://")
_PARTS = re.compile(r"(?P<scheme>[^:]*://)(?P<login>[^/?#]*@)?(?P<place>[^?#]*)(?P<query>.*)", re.S)
_IN_TEXT = re.compile(r"""[A-Za-z][\w+.-]{1,30}://(?:[^\s,"]|,(?![A-Za-z][\w+.-]*://|\s))*""")
_HIDDEN = re.compile(r"://(?:\.\.\.@|[^\s?]*\?\.\.\.(?![\w.]))")
_AWS_BUCKET = re.compile(r"(.+)\.s3(?:[.-]([a-z0-9-]+))?\.amazonaws\.com")


class NotHonoured(InputError):
    """A value that HTCondor acts on, and Lull cannot."""


def scheme_of(text: str) -> str:
    """The URL's scheme in lower case. Empty for a path."""
    return found[1].lower() if "://" in text and (found := _SCHEME.match(text)) else ""


def _parts(url: str) -> tuple[str, str, str, str]:
    found = _PARTS.fullmatch(url)
    assert found, "it has a scheme"
    scheme, login, place, query = found.groups("")
    if scheme_of(url) in ("file", "s3"):  # whose names may have ? and #
        return scheme, login, place + query, ""
    return scheme, login, place, query


def shown(text: str) -> str:
    """A URL as others may see it. A path stays as it is."""
    if not scheme_of(text):
        return text
    scheme, login, place, query = _parts(text)
    return scheme + "...@" * bool(login) + place + "?..." * bool(query)


def without_secrets(text: str) -> str:
    """Any text, with each URL in it as others may see it."""
    return _IN_TEXT.sub(lambda found: shown(found[0]), text) if "://" in text else text


def has_hidden_parts(text: str) -> bool:
    return "://" in text and bool(_HIDDEN.search(text))


def name_of(url: str) -> str:
    """The name under which a download arrives. As in HTCondor, `%20` stays as it is."""
    return _parts(url)[2].partition("/")[2].rpartition("/")[2]


def path_of(url: str) -> str:
    """The path in a `file:` URL."""
    return unquote("/" + url.split("/", 3)[3], errors="surrogateescape")


def joined(url: str, name: str) -> str:
    """The URL of a file, whose name may have slashes, in the folder that `url` names."""
    scheme, login, place, query = _parts(url)
    name = name if scheme_of(url) == "s3" else quote(name, errors="surrogateescape")
    return f"{scheme}{login}{place.removesuffix('/')}/{name}{query}"


def check(url: str, names_a_file: bool) -> None:
    """Refuses a URL that no desktop could use."""
    scheme, (_, login, place, _) = scheme_of(url), _parts(url)
    host, _, path = place.partition("/")
    what = excerpt(shown(url), 200)
    if scheme not in SCHEMES:
        advice = f"It takes {', '.join(SCHEMES)}, and no plugins. Let the job do the transfer."
        raise NotHonoured(f"Lull cannot transfer the URL {what}", advice)
    if "$$(" in url:
        raise NotHonoured(f"Lull cannot expand $$() in the URL {what}", "Write the value out.")
    if scheme == "file" and (login or host not in ("", "localhost") or not path):
        raise InputError(f"{what} is not a path on the desktop", "Write file:///FOLDER/NAME.")
    if scheme != "file" and not (_is_host(host) and url.isprintable()):
        # It is not shown, since this may be a password that a / or a comma has cut in two.
        advice = "In a password, write / ? # and the comma as %2F %3F %23 %2C."
        raise InputError(f"a URL that begins with {scheme}:// names no valid host and port", advice)
    if scheme == "s3" and login:
        advice = "Use aws_access_key_id_file and aws_secret_access_key_file."
        raise InputError(f"{what} has keys in it", advice)
    is_a_bucket = scheme == "s3" and not S3Object.at(url).key
    if names_a_file and (is_a_bucket or name_of(url) in ("", ".", "..")):
        advice = "End it with the file's name. A folder cannot be fetched."
        if scheme == "s3":
            advice = "Write s3://BUCKET/KEY, or s3://HOST/BUCKET/KEY for a name with a dot."
        raise InputError(f"{what} names no file", advice)


def _is_host(text: str) -> bool:
    try:
        parts = urlsplit(f"//{text}")
        return bool(parts.hostname) and parts.port != 0 and " " not in text
    except ValueError:
        return False


class S3Object(NamedTuple):
    host: str  # empty for Amazon's
    region: str
    bucket: str
    key: str

    @classmethod
    def at(cls, url: str) -> "S3Object":
        """Reads the URL as HTCondor does: a first part with a dot or a port is a host."""
        first, _, rest = _parts(url)[2].partition("/")
        if found := _AWS_BUCKET.fullmatch(first):
            return cls("", found[2] or "", found[1], rest)
        if "." in first or ":" in first:
            bucket, _, key = rest.partition("/")
            return cls(first, "", bucket, key)
        return cls("", "", first, rest)
