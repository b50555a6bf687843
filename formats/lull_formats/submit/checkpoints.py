"""The submit commands for checkpoints."""

from functools import partial

from lull_formats.errors import InputError
from lull_formats.submit import software, values
from lull_formats.submit.commands import Commands, Rule, plain
from lull_formats.submit.transfer import destination_url, refuse_in_place

_WANTED = values.one_of({"auto": "true", "true": "true", "false": "false", "none": "false"})


def _wanted(job: Commands) -> dict[str, str]:
    is_standard = job.get("universe", str.lower, "") == "standard"
    if job.get("checkpoint", _WANTED, "true" if is_standard else "false") == "false":
        return {}
    if software.has_image(job):
        advice = "Let the program save its own state, with checkpoint_exit_code."
        raise job.error("checkpoint", "Lull cannot take an image of a running container", advice)
    return {"WantCheckpoint": "true"}


def wants_images(job: Commands) -> bool:
    is_wanted = _wanted(job) or job.get("my.wantcheckpoint", str.lower, "") == "true"
    return bool(is_wanted) and not _saves_itself(job)


def _saves_itself(job: Commands) -> bool:
    return any(map(job.definition, ("checkpoint_exit_code", "my.successcheckpointexitcode")))


def _destination(command: str, job: Commands) -> dict[str, str]:
    if job.get(command, str.lower, "") in ("", '""', "undefined"):
        return {}
    url = job.get(command, destination_url, "")
    refuse_in_place(job, command)
    if wants_images(job):
        cause = "Lull keeps CRIU's images only on its server, since a restore trusts them"
        raise job.error(command, cause, "Take the line out, or use checkpoint_exit_code.")
    if not _saves_itself(job):
        job.warn(command, "checkpoint_destination has no effect without checkpoint_exit_code.")
    return {"CheckpointDestination": url}


def _exit_code(text: str) -> str:
    if not 0 <= int(code := values.whole_number(text)) <= 255:
        raise InputError(f"no program can exit with {code}", "Give a number from 0 to 255.")
    return code


def _files(job: Commands) -> dict[str, str]:
    command = "transfer_checkpoint_files"
    ad = plain(command, "TransferCheckpoint", values.names)(job)
    if ad and not job.definition("checkpoint_exit_code"):
        job.warn(command, f"{command} has no effect without checkpoint_exit_code.")
    return ad


CHECKPOINT_RULES: dict[str, Rule] = {
    "universe": _wanted,
    "checkpoint": _wanted,
    "checkpoint_exit_code": plain("checkpoint_exit_code", "SuccessCheckpointExitCode", _exit_code),
    "transfer_checkpoint_files": _files,
    **{
        spelling: partial(_destination, spelling)
        for spelling in (
            "checkpoint_destination",
            "+checkpointdestination",
            "my.checkpointdestination",
        )
    },
}
