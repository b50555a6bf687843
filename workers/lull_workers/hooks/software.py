"""Gets a job's image or environment into the cache, and activates an environment."""

import os
from contextlib import AbstractContextManager, nullcontext

import msgspec
from msgspec.structs import replace

from lull_events.model.requests import Declined, Outcome, Unstartable
from lull_workers.base import disk_limit
from lull_workers.base.protocol import (
    CANNOT_FETCH_INPUT,
    LaunchSpec,
    SoftwareRequest,
    SoftwareSpec,
    TransferResult,
)
from lull_workers.hooks.interface import Hook
from lull_workers.system import disk, rights, run_helper
from lull_workers.system.linux.syscalls import die_with_parent
from lull_workers.system.posix import accounts
from lull_workers.transfer.software import cache
from lull_workers.transfer.software.cache import Entry

_GROWTH = 3  # about how much larger software is once it is unpacked
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_OF_ANOTHER_ENVIRONMENT = ("PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")


class Software(Hook):
    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        software = spec.software
        assert software
        if not (software.digest or software.path):
            return _missing(software, "it could not be pulled at submission. Submit the job again")
        try:
            with _as_user(spec):
                entry, uid = Entry.of(software), os.geteuid()
                size = software.size or (entry and os.path.getsize(software.path)) or 0
        except OSError as error:
            return _missing(software, str(error.strerror), error.errno or 0)
        finally:
            die_with_parent()
        if entry is None:
            return None
        rights.make_private_folder(f"{software.cache}/.")
        with entry.locked():
            entry.use_for(spec.scratch)
            return None if entry.is_complete(uid) else _fill(spec, software, entry, size)

    def as_user(self, spec: LaunchSpec) -> LaunchSpec:
        software = spec.software
        assert software
        if software.is_image:
            return spec
        own = {n: text for n, text in spec.environment.items() if n not in _OF_ANOTHER_ENVIRONMENT}
        added = _variables(software)
        joined = {n: f"{added[n]}:{own[n]}" for n in _SEARCH_PATHS if n in added and own.get(n)}
        environment = added | own | joined
        argv = spec.argv
        if software.command:
            places = (f"{folder}/{software.command}" for folder in environment["PATH"].split(":"))
            argv = [next(filter(os.path.isfile, (argv[0], *places)), software.command), *argv[1:]]
        return replace(spec, argv=argv, environment=environment)


def _as_user(spec: LaunchSpec) -> AbstractContextManager[None]:
    return nullcontext() if spec.account is None else accounts.acting_as(spec.account)


def _variables(software: SoftwareSpec) -> dict[str, str]:
    if entry := Entry.of(software):
        with open(entry.variables_file, "rb") as file:
            return msgspec.json.decode(file.read(), type=dict[str, str])
    from pathlib import Path

    from lull_workers.transfer.software import relocation

    return relocation.variables_of(Path(software.path))


def _fill(spec: LaunchSpec, software: SoftwareSpec, entry: Entry, size: int) -> Outcome | None:
    entry.remove()
    if size > software.quota:
        return _too_large(software)
    if not _make_room(software, min(size * _GROWTH, software.quota)):
        where = f"{software.source[:1000]}, on its disk or within its SOFTWARE_CACHE_MB"
        return Declined(f"the desktop has no room now for {where}")
    apptainer = spec.programs.get("apptainer", "")
    request = SoftwareRequest(spec.job, spec.account, software, entry.path, apptainer)
    try:
        result = run_helper.ask("software", "fetch", request, TransferResult)
    except (OSError, ValueError) as error:
        result = TransferResult(trouble=f"the helper failed ({error})", is_passing=True)
    if not result.trouble and (size := disk.used_kb([entry.path]) * 1024) <= software.quota:
        entry.complete(size)
        _make_room(software, 0)  # the size was only a guess until now
        return None
    entry.remove()
    if not result.trouble:
        return _too_large(software)
    failure = _missing(software, result.trouble)
    return Declined(failure.reason) if result.is_passing else failure


def _make_room(software: SoftwareSpec, size: int) -> bool:
    top = os.path.dirname(software.cache)
    spare = disk_limit.spare_bytes(*disk.space(top), software.reserved_disk_mb)
    return cache.make_room(top, size, software.quota, spare)


def _too_large(software: SoftwareSpec) -> Unstartable:
    limit = f"the desktop's SOFTWARE_CACHE_MB of {software.quota // 2**20:,}"
    return _missing(software, f"it is larger than {limit}")


def _missing(software: SoftwareSpec, cause: str, number: int = 0) -> Unstartable:
    what = "container image" if software.is_image else "software environment"
    reason = f"Failed to get the {what} {software.source[:500]}: {cause}"
    return Unstartable(reason, CANNOT_FETCH_INPUT, number)
