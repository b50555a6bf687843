"""A worker's token and settings, in a file in the desktop's folder that nobody else can read."""

import zlib
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from lull_events.host.files import machine_folder, write_private
from lull_events.model.access import Token
from lull_events.model.members import Terms
from lull_formats import classad
from lull_formats.config import DesktopSettings
from lull_workers.base.guest_names import GUEST_ACCOUNT, name_for
from lull_workers.base.protocol import RunsAs

FILE_NAME = "worker.json"
LOCK_NAME = "worker.lock"  # holds the worker's process id
PERSONAL_SCRATCH = "scratch"  # a link, in the desktop's folder
_LONGEST_SCRATCH_NAME = 22  # so that a socket in a job's TMPDIR has a path that fits
LEAVING_SAVE_MS = 30_000  # for jobs' files and last images, when a worker is stopped
LEAVING_S = LEAVING_SAVE_MS // 1000 + 5


class Joined(Struct, frozen=True):
    terms: Terms
    config_file: str = ""  # the machine's own
    has_own_users: bool = False  # its UID_DOMAIN is not the pool's
    invitation: str = ""  # the last one that it joined with

    @property
    def uses_guest_account(self) -> bool:
        """Whether jobs run under accounts that Lull makes, since the users have none here."""
        return self.terms.guest or self.has_own_users


class Setup(Struct, frozen=True):
    token: Token
    filesystem: str  # shared with the submitters whose job logs this desktop may write
    settings: DesktopSettings
    # None in a personal pool, whose jobs all run as the user who started it.
    joined: Joined | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=cls)

    def write(self, folder: Path) -> None:
        write_private(folder / FILE_NAME, msgspec.json.encode(self))

    @property
    def jobs_run_as(self) -> RunsAs:
        if self.joined is None:
            return "worker"
        return "guest" if self.joined.uses_guest_account else "submitter"

    def account_for(self, job: dict[str, str]) -> str | None:
        """The account that a job runs as, or None for the worker's own."""
        if self.joined is None:
            return None
        owner = classad.string_in(job.get("Owner"))
        if not self.joined.uses_guest_account:
            return owner
        return name_for(self.token.pool, owner) if owner else GUEST_ACCOUNT

    def sandboxes(self, folder: Path) -> Path:
        """Where jobs' scratch folders are made. Other users cannot enter the desktop's `folder`."""
        if self.has_personal_scratch:
            return (folder / PERSONAL_SCRATCH).resolve()
        name = f"{self.token.pool}-{self.token.principal.name}"
        if len(name) > _LONGEST_SCRATCH_NAME:
            name = f"{name[: _LONGEST_SCRATCH_NAME - 9]}-{zlib.crc32(name.encode()):08x}"
        return Path(self.settings.scratch or machine_folder("lull-scratch"), name)

    def software_cache(self, folder: Path) -> Path:
        """Its path is the same on all of a pool's desktops, so that a job can move between them."""
        if self.has_personal_scratch:
            return folder.absolute() / "software"
        return self.sandboxes(folder).with_name(f"{self.token.pool}.software")

    @property
    def has_personal_scratch(self) -> bool:
        return not (self.joined or self.settings.scratch)

    def needs_restart_for(self, new: "Setup") -> bool:
        """Whether the new setup takes a restart. Other changes are applied on SIGHUP."""

        def fixed(setup: Setup) -> object:
            return (
                msgspec.structs.replace(setup.token, servers=(), authority=""),  # both are learnt
                setup.filesystem,
                setup.joined,
                setup.settings.use_cgroups,
                setup.settings.scratch,
                setup.settings.criu,
                setup.settings.apptainer,
                setup.settings.software_cache_mb,
            )

        return fixed(self) != fixed(new)
