"""Checks that the job may have the primary group that it asks for, before anything is fetched."""

from lull_events.model.reason_codes import Code
from lull_events.model.requests import Outcome, Unstartable
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook
from lull_workers.system.linux.syscalls import die_with_parent
from lull_workers.system.posix import accounts


class PrimaryGroup(Hook):
    def before_start(self, spec: LaunchSpec) -> Outcome | None:
        try:
            if spec.account is None:
                accounts.take_group(spec.group)
                die_with_parent()
            else:  # the job takes it together with its account
                accounts.group_of(spec.account, spec.group)
        except LookupError as error:
            return _refusal(spec, str(error))
        except PermissionError:
            return _refusal(spec, "only a worker that runs as root can change a job's group")
        return None


def _refusal(spec: LaunchSpec, cause: str) -> Outcome:
    reason = f"Failed to give the job the primary group '{spec.group[:200]}': {cause}"
    return Unstartable(reason, Code.CannotSwitchPrimaryGroup.value, 0)
