"""The submit commands that give a job a container image or a software environment."""

import os
import re
from urllib.parse import urlsplit

from lull_formats import classad, software
from lull_formats.classad import quote
from lull_formats.errors import InputError, excerpt
from lull_formats.submit import values
from lull_formats.submit.commands import Commands, NotHonoured, Rule, plain

NEEDS_CONTAINER = "TARGET.HasContainer"
# The ways to name an image, besides `docker_image`. Sites that predate the command use the rest.
_IMAGE_COMMANDS = (
    "container_image",
    *(
        prefix + name
        for name in ("containerimage", "singularityimage", "apptainerimage")
        for prefix in ("+", "my.")
    ),
)
_DOCKER_COMMANDS = ("docker_image", "+dockerimage", "my.dockerimage")
_NAMING_AN_IMAGE = frozenset({*_IMAGE_COMMANDS, *_DOCKER_COMMANDS})
_TRANSFER_COMMANDS = ("should_transfer_container", "transfer_container")  # the manual has both
_ENVIRONMENT = "software_environment"
_ON_EVERY_DESKTOP = "/cvmfs/"  # as HTCondor's CONTAINER_SHARED_FS says by default
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/")
_COMMAND_NAME = re.compile(r"[\w+-]+(\.\d+)*")  # python3.12, but not fit.py


def _name(text: str) -> str:
    name = classad.string_in(text) if text.startswith('"') else text
    if "$$(" in name:
        raise NotHonoured("the software is chosen at submission", "Take $$() out of its name.")
    return "" if text.lower() == "undefined" else name


def _image_name(text: str) -> str:
    name = _name(text)
    if "://" in name and not name.startswith((*software.PULLED, "file://")):
        advice = f"Use {', '.join(software.PULLED)} or a path."
        raise NotHonoured(f"Lull cannot fetch an image from {excerpt(name)}", advice)
    if re.match(r"\w+://[^/@]*:[^/@]*@(?!sha256:)", name) or (
        name.startswith(("http://", "https://")) and urlsplit(name).query
    ):
        advice = "Log in with 'apptainer registry login', or download the image and name the file."
        raise InputError("others can read an image's name, so it may hold no secret", advice)
    return name


def _first_of(job: Commands, commands: tuple[str, ...]) -> str:
    return next(filter(None, (job.get(command, _image_name, "") for command in commands)), "")


def _container(job: Commands) -> dict[str, str]:
    """The attributes of a job that runs in a container, and none for any other."""
    universe = job.get("universe", str.lower, "")
    image, docker = _first_of(job, _IMAGE_COMMANDS), _first_of(job, _DOCKER_COMMANDS)
    if image and docker:
        cause = "cannot declare both docker_image and container_image"
        raise job.error("docker_image", cause, "Keep one of them.")
    if universe == "docker" and not docker:
        advice = "Add one, or use universe = container with container_image."
        raise job.error("universe", "docker jobs require a docker_image", advice)
    if universe == "container" and not (image or docker):
        cause = "container jobs require a container_image or docker_image"
        raise job.error("universe", cause, "Add one of them.")
    if universe == "docker":
        return {"WantDocker": "true", "DockerImage": quote(docker)}
    if docker:
        return {"WantContainer": "true", "WantDockerImage": "true", "DockerImage": quote(docker)}
    if not image:
        return {}
    kind = "WantSIF" if image.endswith(".sif") or "://" in image else "WantSandboxImage"
    kind = "WantDockerImage" if image.startswith("docker://") else kind
    return {"WantContainer": "true", kind: "true", "ContainerImage": quote(image)}


def has_image(job: Commands) -> bool:
    """Some rules ask this for every job, so it is quick for a file that names no image."""
    return not job.unset.issuperset(_NAMING_AN_IMAGE) and bool(_container(job))


def environment_of(job: Commands) -> str:
    def existing(text: str) -> str:
        if not (name := _name(text)):
            return ""
        if job.submitter.opsys != "LINUX":
            advice = "Submit from a Linux machine, or use a container."
            raise NotHonoured("environments are built and packed on Linux only", advice)
        path = os.path.normpath(os.path.join(job.submitter.folder, os.path.expanduser(name)))
        if not os.path.exists(path):
            advice = "Name a requirements.txt, an environment.yml, or a venv or conda folder."
            raise InputError(f"{path} does not exist", advice)
        return path

    return job.get(_ENVIRONMENT, existing, "")


def software_rule(job: Commands) -> dict[str, str]:
    ad, environment = _container(job), environment_of(job)
    universe = job.get("universe", str.lower, "")
    if (ad or environment) and universe in ("local", "scheduler"):
        cause = f"a job of the {universe} universe uses this machine's software"
        raise job.error(
            "universe", cause, "Use universe = vanilla, or name no image or environment."
        )
    if not ad:
        return {software.ENVIRONMENT: quote(environment)} if environment else {}
    if environment:
        cause = "a job in a container uses the image's software"
        raise job.error(_ENVIRONMENT, cause, "Install the packages in the image.")
    if classad.string_in(ad.get("ContainerImage")).startswith(_ON_EVERY_DESKTOP):
        ad["TransferContainer"] = "false"
    for command in _TRANSFER_COMMANDS:
        ad |= plain(command, "TransferContainer", values.flag)(job)
    return ad


def clauses(job: Commands) -> list[str]:
    """What the job's requirements must ask of a machine, for its software."""
    if has_image(job):
        return [NEEDS_CONTAINER]
    if not environment_of(job):
        return []
    platform = f'TARGET.Arch == {quote(job.submitter.arch)} && TARGET.OpSys == "LINUX"'
    return [f"({platform})", f"(TARGET.LibcVersion >= MY.{software.LIBC})"]


def program_in_software(job: Commands) -> str | None:
    """The executable, if it is one of the image's or the environment's, and so does not travel.

    It is empty for a job that runs its image's own command.
    """
    is_in_container, environment = has_image(job), environment_of(job)
    if not (is_in_container or environment):
        return None
    if not (name := job.get("executable", str, "")):
        return "" if is_in_container else None
    if environment and os.path.dirname(path := _path_of(job, name)) == f"{environment}/bin":
        return os.path.basename(path)
    if job.definition("transfer_executable"):
        return None if job.get("transfer_executable", values.yes_or_no, True) else name
    if is_in_container and name.startswith("/"):
        return name if name.startswith(_SYSTEM_FOLDERS) or not os.path.exists(name) else None
    is_a_command = _COMMAND_NAME.fullmatch(name) and not os.path.isfile(_path_of(job, name))
    return name if is_a_command else None


def _path_of(job: Commands, name: str) -> str:
    return os.path.normpath(os.path.join(job.submitter.folder, name))


def check_interpreter(environment: str, program: str, first_line: bytes) -> None:
    """Refuses a program that would silently run outside the job's environment."""
    if not environment or program.startswith(f"{environment}/"):
        return
    interpreter = os.fsdecode(first_line[2:]).split()[:1] if first_line.startswith(b"#!") else []
    for path in (program, *interpreter):
        if re.fullmatch(r"python[\d.]*", os.path.basename(path)):
            cause = f"{path} would run without the packages of {os.path.basename(environment)}"
            advice = "Name plain python, or begin the script with #!/usr/bin/env python."
            raise InputError(cause, advice)


def _absolute(text: str) -> str:
    if not (path := _name(text)).startswith("/") or os.path.normpath(path) == "/":
        raise InputError(f"{excerpt(path)} is not a folder's whole path", "Give one like /srv.")
    return quote(path)


def _network(text: str) -> str:
    if text.lower() not in ("host", "none", "nat"):
        raise NotHonoured(f"Lull has no network {excerpt(text)}", "Use host or none.")
    return quote(text.lower())


_QUALIFIERS = {
    "container_target_dir": ("ContainerTargetDir", _absolute),
    "container_is_common": ("ContainerIsCommon", values.flag),  # every image is fetched once
    "docker_network_type": ("DockerNetworkType", _network),
    "docker_override_entrypoint": ("DockerOverrideEntrypoint", values.flag),
    "docker_pull_policy": ("DockerPullPolicy", quote),  # every submission asks the registry
    "docker_send_credentials": ("DockerSendCredentials", values.flag),  # no desktop needs them
}

SOFTWARE_RULES: dict[str, Rule] = {
    command: plain(command, *meaning) for command, meaning in _QUALIFIERS.items()
}
SOFTWARE_COMMANDS = ("container_image", "docker_image", *_TRANSFER_COMMANDS, _ENVIRONMENT)
