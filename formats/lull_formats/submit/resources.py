"""The commands that choose a job's GPUs, ask for a site's own resources, and name its ports."""

import re

from lull_formats import classad, resources
from lull_formats.classad import quote
from lull_formats.errors import InputError, excerpt
from lull_formats.slotless import LOCAL_UNIVERSES
from lull_formats.submit import software, values
from lull_formats.submit.commands import Commands, NotHonoured, Rule, plain

REQUEST = re.compile(r"request_([a-z]\w+)", re.ASCII)
_VERSION = re.compile(r'"?(\d{1,5})(?:\.(\d{1,2}))?"?', re.ASCII)
_FIRST_UNPRIVILEGED_PORT = 1024
_SERVICES = "container_service_names"


def _version(text: str) -> str:
    """12.1 as CUDA writes it, which is 12010."""
    if not (found := _VERSION.fullmatch(text)) or (found[2] and int(found[1]) >= 1000):
        raise InputError(f"{excerpt(text)} is not a CUDA version", "Write one such as 12.1.")
    major, minor = int(found[1]), int(found[2] or 0)
    return str(major if major >= 1000 else major * 1000 + minor * 10)


def _runtime(text: str) -> str:
    return _version(text) if re.fullmatch(r'[\d."]+', text) else values.amount("12.1")(text)


def _condition(text: str) -> str:
    value = classad.constant_value(classad.parse_checked(text))
    if isinstance(value, str) and value:
        raise InputError(f"{excerpt(text)} is a string, and no condition", "Leave out the quotes.")
    return values.expression(text)


# Each gives one attribute, which is all that an edit changes.
GPU_RULES = {
    "require_gpus": plain("require_gpus", "RequireGPUs", _condition),
    **{
        command: plain(command, attribute, convert)
        for command, attribute, convert in (
            ("gpus_minimum_capability", "GPUsMinCapability", values.amount("7.5")),
            ("gpus_maximum_capability", "GPUsMaxCapability", values.amount("9.0")),
            ("gpus_minimum_memory", "GPUsMinMemory", values.amount("8GB", "M")),
            ("gpus_minimum_runtime", "GPUsMinRuntime", _runtime),
        )
    },
}


def _gpu_filter(job: Commands) -> dict[str, str]:
    given = {command: rule(job) for command, rule in GPU_RULES.items()}
    if not any(
        job.get(name, str, "") for name in ("request_gpus", "+requestgpus", "my.requestgpus")
    ):
        for command in (command for command, attribute in given.items() if attribute):
            job.warn(command, f"{command} has no effect without request_gpus.")
        return {}
    ad = {name: text for attribute in given.values() for name, text in attribute.items()}
    # HTCondor repeats the bounds in RequireGPUs, unless that reads the same property.
    own = ad.get("RequireGPUs", "")
    named = classad.names_in(classad.parse(own or "true"))
    bounds = [
        condition
        for name, condition in resources.GPU_BOUNDS.items()
        if ad.get(name, "0") != "0" and condition.split()[0].lower() not in named
    ]
    if bounds:
        own = f"({own})" if "||" in own or "?" in own.replace("=?=", "") else own
        ad["RequireGPUs"] = " && ".join(filter(None, [own, *bounds]))
    return ad


def _amount_or_pattern(text: str) -> str:
    if text.lower() == "undefined":
        return ""
    return values.expression(text) if text.startswith('"') else values.amount("1")(text)


def request_rule(command: str) -> Rule:
    """The rule for a `request_NAME`, in lower case."""

    def rule(job: Commands) -> dict[str, str]:
        if not (asked := job.get(command, _amount_or_pattern, "")):
            return {}
        if asked != "0" and job.get("universe", str.lower, "") in LOCAL_UNIVERSES:
            cause = "a local or scheduler job has no slot, and so none of a machine's resources"
            raise job.error(command, cause, "Use universe = vanilla, or concurrency_limits.")
        return {f"Request{_resource_of(job, command)}": asked}

    return rule


def macro_rule(command: str) -> Rule:
    """For a `request_NAME` that is also used as a macro, and so need not be a valid request."""

    def rule(job: Commands) -> dict[str, str]:
        try:
            return request_rule(command)(job)
        except InputError:
            return {}

    return rule


def _resource_of(job: Commands, command: str) -> str:
    written = found.name if (found := job.definition(command)) else command
    return written[len("request_") :]


def clauses(job: Commands) -> list[str]:
    """What the job's requirements must ask of a machine, for its resources and its CUDA."""
    found = []
    for command in job.requests:
        name, asked = _resource_of(job, command), job.get(command, _amount_or_pattern, "")
        if asked.startswith('"') and asked != '""':
            found.append(f"regexp(Request{name},TARGET.{name})")
        elif asked not in ("", '""', "0"):
            found.append(f"(TARGET.{name} >= Request{name})")
    if own := job.get("+cudaversion", _version, "") or job.get("my.cudaversion", _version, ""):
        found.append(f"(TARGET.CUDAMaxSupportedVersion >= {own})")
    elif job.get("cuda_version", _version, ""):
        found.append("(TARGET.CUDAMaxSupportedVersion >= CUDAVersion)")
    return found


def _port(text: str) -> str:
    port = int(values.whole_number(text))
    if not 0 < port < 2**16:
        raise InputError(f"{excerpt(text)} is not a port", "Write a number such as 8080.")
    if port < _FIRST_UNPRIVILEGED_PORT:
        cause = f"Lull maps no ports, and only root may listen on port {port} of a desktop"
        raise NotHonoured(cause, "Have the service listen on a port from 1024 up.")
    return str(port)


def _service_names(text: str) -> str:
    for name in resources.names_in(text := text.strip('"')):
        if not (name.isascii() and name.isidentifier()):
            advice = "Use letters, digits and underscores."
            raise InputError(f"{excerpt(name)} cannot be a service's name", advice)
    return text


def _services(job: Commands) -> dict[str, str]:
    if not (listed := job.get(_SERVICES, _service_names, "")):
        return {}
    if not software.has_image(job):
        job.warn(_SERVICES, f"{_SERVICES} has no effect on a job without a container.")
        return {}
    for command, is_off in (
        ("docker_network_type", job.get("docker_network_type", str.lower, "") == "none"),
        ("want_job_networking", not job.get("want_job_networking", values.yes_or_no, True)),
    ):
        if is_off:
            cause = f"{command} leaves the container without a network"
            raise job.error(_SERVICES, cause, "Remove one of the two lines.")
    ad = {resources.SERVICES: quote(listed)}
    for name in resources.names_in(listed):
        if not (port := job.get(f"{name.lower()}_container_port", _port, "")):
            advice = f"Add a line such as {name}_container_port = 8080."
            raise job.error(_SERVICES, f"the service {name} has no port", advice)
        ad[name + resources.PORT_SUFFIX] = port
    return ad


RESOURCE_RULES: dict[str, Rule] = {
    **dict.fromkeys(GPU_RULES, _gpu_filter),
    "cuda_version": plain("cuda_version", "CUDAVersion", _version),
    _SERVICES: _services,
}
