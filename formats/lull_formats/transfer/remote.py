"""What a desktop fetches from URLs for a job, and sends to them."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from lull_formats import classad, paths
from lull_formats.classad import Ad, lookup_string
from lull_formats.errors import InputError, excerpt
from lull_formats.transfer import urls

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# The job's variables that count for its URLs, as they would for a tool that the job ran.
_VARIABLES = (
    *(*_KEYS, *PROXIES, "SSL_CERT_FILE", "AWS_CA_BUNDLE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
)


class Download(NamedTuple):
    name: str  # in the job's folder
    url: str
    executable: bool


class Remote(Struct, frozen=True):
    """It holds the job's secrets, so only its desktop has one."""

    downloads: list[Download]
    remaps: dict[str, str]  # to paths as well, since those decide a name at the destination
    destination: str
    variables: dict[str, str]
    checkpoints: str = ""  # the job's checkpoint_destination
    checkpoint_folder: str = ""  # the job's own there, as HTCondor names it

    @classmethod
    def of(
        cls, job: Ad, inputs: list[str], remaps: dict[str, str], environment: Mapping[str, str]
    ) -> Self:
        """`inputs` are URLs. Raises InputError if a secret is missing."""
        try:
            secrets = msgspec.json.decode(
                environment.get(urls.WHOLE_URLS, "{}"), type=dict[str, str]
            )
        except msgspec.MsgspecError:
            secrets = {}

        def whole(role: str, shown: str) -> str:
            if not urls.has_hidden_parts(shown):
                return shown
            if urls.shown(secrets.get(role, "")) != shown:
                cause = f"the password or query of {excerpt(shown, 200)} is gone"
                raise InputError(cause, "Submit the job again.")
            return secrets[role]

        program, by_name = lookup_string("cmd", job), {urls.name_of(url): url for url in inputs}
        runs = classad.lookup("transferexecutable", job) is False and posixpath.normpath(program)
        return cls(
            [Download(n, whole(f"input {n}", url), n == runs) for n, url in by_name.items()],
            {name: whole(f"output {name}", place) for name, place in remaps.items()},
            whole("destination", lookup_string("outputdestination", job)),
            _variables(job, environment),
            whole("checkpoints", lookup_string("checkpointdestination", job)),
            lookup_string("globaljobid", job).replace("#", "_"),
        )

    def url_for(self, name: str) -> str | None:
        """Where an output goes, or None if it goes to the job's own user."""
        top, slash, rest = name.partition("/")
        if name in self.remaps:
            place = self.remaps[name]
            is_a_folder = urls.scheme_of(place) and not urls.name_of(place)
            rest = posixpath.basename(name) if is_a_folder else ""
        elif slash and top in self.remaps:
            place = self.remaps[top]
        else:
            place, rest = name, ""
        if urls.scheme_of(place):
            return urls.joined(place, rest) if rest else place
        if not self.destination or posixpath.isabs(place) or paths.is_on_windows(place):
            return None
        return urls.joined(self.destination, posixpath.normpath(posixpath.join(place, rest)))

    def upload_schemes(self) -> set[str]:
        return {*map(urls.scheme_of, (*self.remaps.values(), self.destination))} - {""}


def _variables(job: Ad, environment: Mapping[str, str]) -> dict[str, str]:
    """The submit commands win over the environment."""
    found = {name: environment[name] for name in _VARIABLES if environment.get(name)}
    if urls.SECRET + _KEYS[0] in environment:
        found |= {name: environment.get(urls.SECRET + name, "") for name in _KEYS}
    region = lookup_string("awsregion", job)
    return found | {"AWS_REGION": region} if region else found
