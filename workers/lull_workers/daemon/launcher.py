"""Turns an admitted job into a `LaunchSpec`, and hands that to a supervisor."""

import logging
import os
import sysconfig
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from msgspec import Raw
from msgspec.structs import asdict, replace

from lull_events.model import orders, requests
from lull_formats import classad
from lull_formats.errors import printable
from lull_formats.paths import NOWHERE
from lull_formats.submit import Launch
from lull_workers.base.gpu import Gpu
from lull_workers.base.protocol import CANNOT_EXECUTE, Key, LaunchSpec, TransferRequest, encode
from lull_workers.base.setup import Setup
from lull_workers.core import gpus
from lull_workers.core.actions import Begin
from lull_workers.core.home_work import NO_SLOT
from lull_workers.daemon import cleanup, job_software, spec_additions
from lull_workers.daemon.supervisor_handles import SupervisorHandles
from lull_workers.membership import guest_account

_COMMANDS_FOLDER = sysconfig.get_path("scripts")

logger = logging.getLogger(__name__)


class Launcher:
    def __init__(self, folder: Path, setup: Setup, supervisors: SupervisorHandles) -> None:
        self.programs: dict[str, str] = {}  # that the runtimes' probes have found
        self.has_transfers = False  # some job may have files or a checkpoint to send
        self.gpus: list[Gpu] = []  # all that the driver has found
        self.gpu_uuids: dict[str, str] = {}  # of those that are lent, by id
        self.frees_video_memory = False
        self._sandboxes = setup.sandboxes(folder)
        self._software_for = partial(job_software.spec_for, setup, folder)
        self._account_for = setup.account_for
        self._makes_accounts = setup.jobs_run_as == "guest"
        self._supervisors = supervisors
        self._accounts = guest_account.Maker()

    def once_ready_for(self, order: orders.Order, then: Callable[[], None]) -> None:
        """Calls `then` once the job's account exists. It may block, so keep it off the loop."""
        account = self._account_for(order.ad) if isinstance(order, orders.StartJob) else None
        if account and self._makes_accounts:
            return self._accounts.once_made(account, then)
        return then()

    def begin(self, begin: Begin) -> requests.Outcome | None:
        """Starts the attempt. Returns None if a supervisor has it, and otherwise why it failed."""
        try:
            self._launch(begin)
        except OSError as error:
            return requests.Declined(f"the desktop cannot start jobs: {error}")
        # One bad job must not stop the worker from watching for the owner.
        except Exception as error:
            logger.exception("job %s cannot be started", begin.assignment.job)
            reason = f"Failed to prepare the job: {error!a:.500}"
            return requests.Unstartable(reason, CANNOT_EXECUTE, 0)
        return None

    def _launch(self, begin: Begin) -> None:
        assignment, launch, checkpointing = begin.assignment, begin.launch, begin.checkpointing
        key = assignment.key
        account = None if assignment.slot == NO_SLOT else self._account_for(assignment.ad)
        if failure := self._accounts.failures.get(account or ""):
            raise OSError(failure)
        scratch, request, job_ad = self._new_folder(key), None, assignment.ad
        if begin.sandbox:
            owner = classad.string_in(assignment.ad.get("Owner"))
            files = Raw(encode(begin.sandbox)), Raw(encode(begin.saved))
            request = TransferRequest(*key, owner, account, scratch, *files)
            request = replace(request, may_cache=not launch.isolation.is_encrypted)
            launch = launch.moved_to(scratch)
            job_ad = job_ad | _paths_in_sandbox(launch)
        elif os.devnull != NOWHERE:  # the ad's name for it means nothing to Windows
            launch = launch.moved_to(launch.folder)
        if checkpointing:
            criu = self.programs.get("criu", "") if assignment.is_movable else ""
            checkpointing = replace(
                checkpointing, criu=criu, folder=self._new_folder(key) + cleanup.CHECKPOINT_SUFFIX
            )
        self.has_transfers = self.has_transfers or bool(request or checkpointing)
        own_uuids = [self.gpu_uuids.get(one, "") for one in assignment.gpus]
        spec = LaunchSpec(
            *key,
            argv=launch.argv,
            folder=launch.working_folder,
            stdin=launch.stdin,
            stdout=launch.stdout,
            stderr=launch.stderr,
            scratch=scratch,
            job_ad=ad_text(job_ad),
            machine_ad=_machine_ad_text(*begin.machine_ad.items()),
            environment=begin.environment | {"_CONDOR_BIN": _COMMANDS_FOLDER},
            slot=assignment.slot,
            cpus=assignment.cpus,
            memory_mb=begin.memory_limit_mb or assignment.memory_mb,
            memory_grows=begin.memory_limit_mb is not None,
            disk_kb=assignment.disk_kb,
            named_files=[] if request else _named_files(assignment.ad, launch.folder),
            lease_until_ms=begin.lease_until_ms,
            mailed=launch.mailed,
            masks=assignment.masks,
            account=account,
            transfer=request,
            checkpointing=checkpointing,
            programs=self.programs,
            is_short=assignment.was_queued,
            denied_devices=gpus.denied_devices(own_uuids, self.gpus),
            frees_video_memory=self.frees_video_memory and bool(own_uuids),
            software=self._software_for(assignment.ad, self.programs),
            **asdict(launch.isolation),
        )
        if begin.script_paths is not None:
            user = classad.string_in(assignment.ad["Owner"])
            spec = replace(spec, named_files=begin.script_paths, scripts_of=user)
        else:
            spec = spec_additions.with_pre_and_post(spec, assignment.ad)
            spec = spec_additions.with_encrypted_tmp(spec)
            spec = spec_additions.with_checkpoint_destination(spec, begin.sandbox)
        self._supervisors.start(assignment, spec)

    def _new_folder(self, key: Key) -> str:
        return os.path.join(self._sandboxes, cleanup.sandbox_name(*key))


def _named_files(ad: dict[str, str], folder: str) -> list[str]:
    lists = (classad.string_in(ad.get(name)) for name in ("TransferInput", "TransferOutput"))
    names = (name.strip() for listed in lists for name in listed.split(","))
    return [os.path.join(folder, name) for name in names if name]


def _paths_in_sandbox(launch: Launch) -> dict[str, str]:
    """The attributes that differ in the ad file of a job whose files are transferred."""
    streams = {"Out": launch.stdout, "Err": launch.stderr}
    names = {name: os.path.basename(path) for name, path in streams.items() if path != os.devnull}
    return {name: classad.quote(path) for name, path in (names | {"Iwd": launch.folder}).items()}


def ad_text(ad: dict[str, str]) -> str:
    """An ad as `-long` prints it."""
    names = sorted(ad)
    return "".join(map(_line, names, map(ad.__getitem__, names)))


@lru_cache(maxsize=8)
def _machine_ad_text(*attributes: tuple[str, str]) -> str:
    return ad_text(dict(attributes))


@lru_cache(maxsize=1024)
def _line(name: str, text: str) -> str:
    if not (text.isdecimal() or classad.is_plain_string(text)):
        text = classad.unparse(classad.parse(text).tree, "old")
    return f"{name} = {printable(text)}\n"
