"""Encrypts an attempt's folders with a key of their own, which is forgotten when it ends."""

import os
from contextlib import suppress

from lull_events.model.reason_codes import Code
from lull_events.model.requests import Declined, Outcome, Unstartable
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks import scratch
from lull_workers.hooks.interface import Hook
from lull_workers.hooks.scratch import KEY_SUFFIX
from lull_workers.system.linux import fscrypt
from lull_workers.system.posix import rights
from lull_workers.transfer import DOWNLOADS_SUFFIX


class Encryption(Hook):
    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        folders = [spec.scratch + KEY_SUFFIX, *scratch.folders_of(spec)]
        folders += [spec.scratch + DOWNLOADS_SUFFIX] if spec.transfer else []
        folders += [spec.checkpointing.folder] if spec.checkpointing else []
        try:
            for folder in folders:
                rights.make_private_folder(folder)
        except OSError as error:
            return Declined(f"Failed to make the job's scratch folder: {error.strerror}")
        try:
            fscrypt.encrypt(folders)
        except OSError as error:
            reason = f"Failed to encrypt the job's scratch folder: {error.strerror}"
            return Unstartable(reason, Code.FailedToCreateProcess.value, error.errno or 0)
        return None

    def clean_up(self, spec: LaunchSpec) -> None:
        forget_key(spec.scratch + KEY_SUFFIX)


def forget_key(folder: str) -> None:
    with suppress(OSError):
        fscrypt.forget_key(folder)
    with suppress(OSError):
        os.rmdir(folder)
