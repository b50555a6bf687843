"""The scratch folder that every job gets, and that is deleted when the job ends.

It holds the job's ad, its machine's ad and its temporary folder. A job whose files are
transferred also works in it.
"""

import os
from contextlib import suppress

from msgspec.structs import replace

from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook
from lull_workers.system import accounts, rights

JOB_AD, MACHINE_AD, TEMPORARY = ".job.ad", ".machine.ad", ".tmp"
PRIVATE_SUFFIX = ".tmp"  # of the folder beside it, which holds the job's own /tmp
KEY_SUFFIX = ".key"  # of an empty one, which names the key of an encrypted job until its very end

_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP")
_CACHE_VARIABLES = ("APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")


class Scratch(Hook):
    leaves_process_alone = True

    def before_start(self, spec: LaunchSpec) -> None:
        if spec.transfer:  # the transfer has made the folder
            return
        rights.make_private_folder(spec.scratch)
        if spec.account is not None:
            with suppress(KeyError):  # a missing account is reported when the job starts as it
                rights.give_away(spec.scratch, spec.account, spec.job)

    def as_user(self, spec: LaunchSpec) -> LaunchSpec:
        return replace(spec, environment=_fill(spec))

    def clean_up(self, spec: LaunchSpec) -> None:
        _remove(spec)


def _fill(spec: LaunchSpec) -> dict[str, str]:
    """Writes the folder's own files with the job's rights, and returns the job's environment."""
    job_ad, machine_ad, temporary = (
        os.path.join(spec.scratch, name) for name in (JOB_AD, MACHINE_AD, TEMPORARY)
    )
    with suppress(FileExistsError):
        os.mkdir(temporary)
    for path, text in ((job_ad, spec.job_ad), (machine_ad, spec.machine_ad)):
        with open(path, "wb", buffering=0) as file:
            file.write(text.encode())
    own_home, substitute = spec.environment.get("HOME"), os.path.join(temporary, "home")
    return {
        **dict.fromkeys(_CACHE_VARIABLES, temporary),
        **spec.environment,
        **dict.fromkeys(_TEMPORARY_VARIABLES, temporary),
        **accounts.home_variables(spec.account, own_home, spec.folder, substitute),
        "_CONDOR_SCRATCH_DIR": spec.scratch,
        "_CONDOR_JOB_IWD": spec.folder,
        "_CONDOR_JOB_AD": job_ad,
        "_CONDOR_MACHINE_AD": machine_ad,
    }


def folders_of(spec: LaunchSpec) -> list[str]:
    return [spec.scratch, spec.scratch + PRIVATE_SUFFIX]


def _remove(spec: LaunchSpec) -> None:
    """Deletes the job's folders, once none of its processes is left."""
    with suppress(OSError):  # the quick way, for a job that has not used its scratch folder
        os.rmdir(os.path.join(spec.scratch, TEMPORARY))
        for name in (JOB_AD, MACHINE_AD):
            os.unlink(os.path.join(spec.scratch, name))
        os.rmdir(spec.scratch)
    for folder in filter(os.path.exists, folders_of(spec)):
        with suppress(OSError):
            rights.remove_tree(folder)
