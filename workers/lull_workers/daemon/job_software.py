"""Says, for a `LaunchSpec`, which software a job brings and how its container is set up."""

import os
from pathlib import Path

from lull_formats import classad
from lull_formats.classad import lookup_string
from lull_formats.software import MARKS, software_of
from lull_workers import system
from lull_workers.base.protocol import SoftwareSpec
from lull_workers.base.setup import Setup


def spec_for(
    setup: Setup, folder: Path, ad: dict[str, str], programs: dict[str, str]
) -> SoftwareSpec | None:
    """Raises OSError if this desktop cannot run the job, and InputError if none could."""
    if ad.keys().isdisjoint(MARKS) or not (software := software_of(job := classad.LazyAd(ad))):
        return None
    if not system.IS_LINUX or (software.is_image and "apptainer" not in programs):
        raise OSError("it cannot run this job's container or environment")
    program = lookup_string("cmd", job)
    is_its_own = classad.lookup("transferexecutable", job) is False
    # Docker passes the job's command to the image's entry point.
    is_docker = classad.lookup("wantdocker", job) is True
    keeps_entrypoint = is_docker and classad.lookup("dockeroverrideentrypoint", job) is not True
    digest, size, packing = software.stored or ("", 0, "")
    return SoftwareSpec(
        software.is_image,
        software.source,
        software.path,
        cache=os.path.join(setup.software_cache(folder), lookup_string("owner", job)),
        quota=setup.settings.software_cache_mb * 2**20,
        reserved_disk_mb=setup.settings.reserved_disk_mb,
        digest=digest,
        size=size,
        is_sif=packing == "sif",
        command=program if is_its_own and (software.is_image or "/" not in program) else None,
        runs_entrypoint=not program or keeps_entrypoint,
        has_network=lookup_string("dockernetworktype", job).lower() != "none",
        target_dir=lookup_string("containertargetdir", job).rstrip("/"),
    )
