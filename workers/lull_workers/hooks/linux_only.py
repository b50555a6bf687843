"""Holds a job that asks Windows or macOS for what only Linux can give."""

from lull_events.model.requests import Outcome, Unstartable
from lull_workers.base.protocol import CANNOT_EXECUTE, LaunchSpec
from lull_workers.hooks.interface import Hook


class LinuxOnly(Hook):
    def before_start(self, spec: LaunchSpec) -> Outcome:
        asked = {
            "want_job_networking = false": spec.is_offline,
            "mount_under_scratch": spec.scratch_mounts,
            "primary_unix_group": spec.group,
            "encrypt_execute_directory": spec.is_encrypted,
        }
        commands = ", ".join(command for command, value in asked.items() if value)
        reason = f"Failed to start the job: only Linux desktops honour {commands}"
        return Unstartable(reason, CANNOT_EXECUTE, 0)
