"""The submit commands that change a job's surroundings on its desktop."""

import posixpath
import re

from msgspec import Struct

from lull_formats import classad
from lull_formats.classad import Ad, lookup_string
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import software, values
from lull_formats.submit.commands import Commands, Rule, plain

_NETWORK, _MOUNTS = "wantjobnetworking", "mountunderscratch"
_GROUP, _ENCRYPTION = "primaryunixgroup", "encryptexecutedirectory"
ATTRIBUTES = (_NETWORK, _MOUNTS, _GROUP, _ENCRYPTION)
_MOST_MOUNTS = 100
_FOLDER = re.compile(r"[^,\s]+")


class Isolation(Struct, frozen=True):
    """What a job's ad asks for. Only Linux can give any of it."""

    is_offline: bool = False
    scratch_mounts: list[str] = []
    group: str = ""
    is_encrypted: bool = False


NONE = Isolation()


def isolation_of(job: Ad) -> Isolation:
    if not any(name in job for name in ATTRIBUTES):
        return NONE
    return Isolation(
        classad.lookup(_NETWORK, job) in (False, 0),
        _folders_in(lookup_string(_MOUNTS, job)),
        lookup_string(_GROUP, job),
        classad.lookup(_ENCRYPTION, job) not in (False, 0, classad.UNDEFINED),
    )


def _folders_in(text: str) -> list[str]:
    return sorted({posixpath.normpath(f"/{name.lstrip('/')}") for name in _FOLDER.findall(text)})


def _checked_mounts(listed: str) -> str:
    """Checks ClassAd text, if it is a plain string."""
    names = _FOLDER.findall(classad.string_in(listed))
    for name in names:
        if not name.startswith("/") or _folders_in(name) == ["/"]:
            advice = "Give whole paths, such as /var/cache, /opt/work."
            raise InputError(f"{excerpt(name)} cannot be mounted under scratch", advice)
    if len(names) > _MOST_MOUNTS:
        raise InputError(f"a job may mount at most {_MOST_MOUNTS} folders", "Name fewer.")
    return listed


_MEANINGS = {
    "want_job_networking": ("WantJobNetworking", values.flag),
    "mount_under_scratch": ("MountUnderScratch", lambda text: _checked_mounts(values.label(text))),
    "primary_unix_group": ("PrimaryUnixGroup", values.label),
    "encrypt_execute_directory": ("EncryptExecuteDirectory", values.flag),
    "remote_initialdir": ("RemoteIwd", values.label),
}
ISOLATION_RULES: dict[str, Rule] = {name: plain(name, *one) for name, one in _MEANINGS.items()}

# By command: the values that ask for nothing, and what the machine must have for any other.
_NEEDS = {
    "want_job_networking": (("true", "1"), "TARGET.HasPrivateNetwork"),
    "mount_under_scratch": (('""',), "TARGET.HasMountUnderScratch"),
    "encrypt_execute_directory": (("false", "0"), "TARGET.HasEncryptExecuteDirectory"),
}
_ASKING = frozenset({*_NEEDS, *(f"my.{_MEANINGS[name][0].lower()}" for name in _NEEDS)})


def clauses(job: Commands) -> list[str]:
    """What the job's requirements must ask of a machine. It is quick for a file that asks none."""
    if job.unset.issuperset(_ASKING):
        return []
    found = []
    for command, (harmless, clause) in _NEEDS.items():
        attribute, convert = _MEANINGS[command]
        text = job.get(command, convert, "undefined")
        text = job.get(f"my.{attribute.lower()}", values.expression, text)
        if command == "mount_under_scratch":
            job.get(f"my.{_MOUNTS}", _checked_mounts, "")
            if software.has_image(job):  # Apptainer mounts them
                continue
        if text not in ("undefined", *harmless):
            found.append(clause)
    return found
