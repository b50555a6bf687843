"""What a job's ad says about the software that it brings: a container image, or an environment."""

import re
from typing import Literal, NamedTuple

from lull_formats import classad, paths
from lull_formats.classad import Ad, lookup_string
from lull_formats.errors import InputError, excerpt
from lull_formats.transfer import plans

ENVIRONMENT = "SoftwareEnvironment"
# Set at submission, once the image or the packed environment is on the server.
DIGEST, SIZE, FORMAT = "SoftwareDigest", "SoftwareSize", "SoftwareFormat"
LIBC = "SoftwareLibcVersion"  # the least LibcVersion of a machine that can run the environment
FIXED_ATTRIBUTES = (
    *("WantContainer", "WantDocker", "ContainerImage", "DockerImage", "TransferContainer"),
    *(ENVIRONMENT, DIGEST, SIZE, FORMAT, LIBC),
)
MARKS = ("WantContainer", "WantDocker", ENVIRONMENT)  # a job with software has one of these
# In a packed environment: the path that it was made for, and libraries that a desktop may lack.
ORIGIN_FILE, FALLBACK_LIBRARIES = ".origin", ".libraries"
PULLED = ("docker://", "oras://", "library://", "http://", "https://")
ARCHIVES = ("oci-archive:", "docker-archive:")
_LOCAL = re.compile(rf"(?:{'|'.join(ARCHIVES)}|file://)?(.*)", re.DOTALL)

Format = Literal["sif", "tar"]


class Stored(NamedTuple):
    """An image or a packed environment, as a file on the server."""

    digest: str
    size: int
    format: Format


class Software(NamedTuple):
    is_image: bool
    source: str  # a URL, or a whole path that may begin with one of ARCHIVES
    is_sent: bool  # or else every desktop has it at that path
    stored: Stored | None

    @property
    def path(self) -> str:
        """Empty for a URL."""
        return "" if self.source.startswith(PULLED) else path_in(self.source)


def path_in(source: str) -> str:
    found = _LOCAL.fullmatch(source)
    assert found
    return found[1]


def is_in_container(job: Ad) -> bool:
    return any(classad.lookup(name, job) is True for name in ("wantcontainer", "wantdocker"))


def software_of(job: Ad) -> Software | None:
    """Raises InputError for attributes that no submission would have set."""
    if is_image := is_in_container(job):
        docker = lookup_string("dockerimage", job).removeprefix("docker://")
        source = f"docker://{docker}" if docker else lookup_string("containerimage", job)
    elif not (source := lookup_string(ENVIRONMENT.lower(), job)):
        return None
    if not source.startswith(PULLED):
        archive = next((one for one in ARCHIVES if source.startswith(one)), "")
        source = archive + paths.resolved(lookup_string("iwd", job), path_in(source))
    is_sent = source.startswith(PULLED) or classad.lookup("transfercontainer", job) is not False
    return Software(is_image, source, is_sent, _stored(job))


def _stored(job: Ad) -> Stored | None:
    if not (digest := lookup_string(DIGEST.lower(), job)):
        return None
    size = classad.lookup(SIZE.lower(), job)
    if not (plans.DIGEST.fullmatch(digest) and isinstance(size, int)):
        raise InputError(f"{excerpt(digest)} is not a stored file", "Submit the job again.")
    return Stored(digest, size, "sif" if lookup_string(FORMAT.lower(), job) == "sif" else "tar")


def libc_version(text: str) -> int:
    """glibc's version as a number that requirements can compare: 236 for 2.36. 0 if unknown."""
    found = re.search(r"(\d+)\.(\d+)", text)
    return int(found[1]) * 100 + int(found[2]) if found else 0
