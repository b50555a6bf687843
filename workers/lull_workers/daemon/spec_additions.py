"""Adds to a `LaunchSpec` what few jobs need: a PreCmd, a checkpoint_destination, encryption."""

import os

from msgspec.structs import replace

from lull_formats import classad
from lull_formats.errors import LullError
from lull_formats.submit import pre_and_post
from lull_formats.transfer import urls
from lull_formats.transfer.plans import Sandbox
from lull_workers import system
from lull_workers.base.protocol import CommandSpec, LaunchSpec

_NAMES = frozenset({"precmd", "postcmd"})


def with_pre_and_post(spec: LaunchSpec, ad: dict[str, str]) -> LaunchSpec:
    """Raises LullError for commands that cannot be run here."""
    if _NAMES.isdisjoint(map(str.lower, ad)):
        return spec
    job, found = classad.parse_attributes(ad), dict[str, CommandSpec]()
    base = spec.scratch if spec.transfer else spec.folder  # a sent file is not in RemoteIwd
    for stage in pre_and_post.STAGES:
        if command := pre_and_post.command_of(stage, job):
            argv = [os.path.join(base, command.argv[0]), *command.argv[1:]]
            found[stage] = CommandSpec(stage, argv, command.environment, command.success)
    if found and (spec.is_movable or not system.IS_LINUX):
        raise LullError("PreCmd and PostCmd need Linux, and a job that is not movable")
    paths = [word for one in found.values() for word in one.argv if os.path.isabs(word)]
    named_files = [*spec.named_files, *paths]
    return replace(spec, pre=found.get("Pre"), post=found.get("Post"), named_files=named_files)


def with_checkpoint_destination(spec: LaunchSpec, sandbox: Sandbox | None) -> LaunchSpec:
    url = sandbox.remote.checkpoints if sandbox and sandbox.remote else ""
    if not (url and spec.checkpointing):
        return spec
    if spec.is_movable:
        raise LullError("checkpoint_destination cannot take a movable job's images")
    # In the job's private /tmp, the checkpoints would vanish with the attempt.
    folders = [urls.path_of(url)] if urls.scheme_of(url) == "file" else []
    checkpointing = replace(spec.checkpointing, has_destination=True)
    return replace(spec, checkpointing=checkpointing, named_files=[*spec.named_files, *folders])


def with_encrypted_tmp(spec: LaunchSpec) -> LaunchSpec:
    """Only a job with an account or an image has a private /tmp in its scratch folder anyway."""
    has_private_tmp = spec.account or (spec.software and spec.software.is_image)
    if not spec.is_encrypted or has_private_tmp or not system.IS_LINUX:
        return spec
    return replace(spec, scratch_mounts=sorted({*spec.scratch_mounts, "/tmp", "/var/tmp"}))
