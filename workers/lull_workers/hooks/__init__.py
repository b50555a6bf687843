"""Work that is done for a job before it starts and after it exits.

A new kind of work is a `Hook`, and a line in a table below.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module

from lull_workers.base.guest_names import is_guest_account
from lull_workers.base.protocol import LaunchSpec
from lull_workers.hooks.interface import Hook, Hooks

Table = Sequence[tuple[str, Callable[[LaunchSpec], object]]]

# Each row names a class of this package, and says which jobs need it. They run from the top before
# a job starts, and from the bottom after it has exited.
_EVERYWHERE: Table = (
    (
        "checkpoint_removal.CheckpointRemoval",
        lambda spec: spec.checkpointing and spec.checkpointing.has_destination,
    ),
    ("file_transfer.FileTransfer", lambda spec: spec.transfer),
    ("scratch.Scratch", lambda spec: True),
    ("disk_usage.DiskUsage", lambda spec: True),
)
LINUX: Table = (
    ("account_check.AccountCheck", lambda spec: spec.account is not None),
    ("primary_group.PrimaryGroup", lambda spec: spec.group),
    ("encryption.Encryption", lambda spec: spec.is_encrypted),
    *_EVERYWHERE,
    ("software.Software", lambda spec: spec.software),
    ("error_tail.ForkingErrorTail", lambda spec: spec.mailed),
    ("private_tmp.PrivateTmp", lambda spec: spec.account or spec.scripts_of),
    ("private_proc.PrivateProc", lambda spec: is_guest_account(spec.account)),
)
GENERIC: Table = (
    ("linux_only.LinuxOnly", lambda spec: spec.is_isolated),
    *_EVERYWHERE,
    ("error_tail.ErrorTail", lambda spec: spec.mailed),
)


def for_job(spec: LaunchSpec, table: Table) -> Hooks:
    return Hooks([_load(path)() for path, is_needed in table if is_needed(spec)])


def preload(table: Table) -> None:
    """Imports all the hooks, so that forks of this process share the code and start sooner."""
    for path, _ in table:
        _load(path)


@cache
def _load(path: str) -> type[Hook]:
    module, _, name = path.rpartition(".")
    hook: type[Hook] = getattr(import_module(f"{__name__}.{module}"), name)
    return hook
