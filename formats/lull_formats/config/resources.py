"""The MACHINE_RESOURCE settings: which GPUs a desktop lends, and what else it has."""

import re
from collections.abc import Iterable, Iterator

from lull_formats import classad, policy, resources
from lull_formats.config.checked import bad_setting, number_of, origin_of, value_of, words_of
from lull_formats.config.reader import Config
from lull_formats.errors import InputError

GPU_SETTING = "MACHINE_RESOURCE_GPUs"
_GPU = re.compile(r"(CUDA)?[0-9]{1,3}|(GPU|MIG)-[A-Za-z0-9/-]+")
_SETTING = re.compile(r"(?:startd\.)?machine_resource_(?!inventory_)(\w+)", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z]\w+", re.ASCII)
_ARITHMETIC = re.compile(r"[\d\s.()*/+-]+")
_UNIT = re.compile(r"[\w./:@+-]+", re.ASCII)
_SIZE = re.compile(r"[\d.]+\s*[KMGT](i?B)?", re.IGNORECASE)
_MOST_UNITS = 1000


def gpu_attributes(config: Config) -> dict[str, str]:
    """MACHINE_RESOURCE_GPUs is a count, or the devices' names as CUDA knows them."""
    words = words_of(config, GPU_SETTING)
    if len(words) == 1 and words[0].isascii() and words[0].isdigit() and len(words[0]) < 4:
        words = [str(index) for index in range(int(words[0]))]
    elif not all(map(_GPU.fullmatch, words)) or len(set(map(_device, words))) < len(words):
        advice = "Give a number of GPUs, or their names: CUDA0, CUDA2."
        raise bad_setting(config, GPU_SETTING, advice)
    devices = ",".join(map(_device, words))
    counts = dict.fromkeys(("GPUs", "TotalGPUs"), str(len(words)))
    return counts | {"DetectedGPUs": classad.quote(devices)} if words else {}


def _device(name: str) -> str:
    return name.removeprefix("CUDA")


def resource_attributes(config: Config, taken: Iterable[str]) -> dict[str, str]:
    """The attributes for the site's own resources. `taken` are the ad's other attributes."""
    others = (*taken, *resources.STANDARD, *policy.LIVE_ATTRIBUTES, *policy.SLOT_ATTRIBUTES)
    names, ad = list(_names(config)), dict[str, str]()
    for name in names:
        setting = f"MACHINE_RESOURCE_{name}"
        if not _NAME.fullmatch(name) or name.lower() in map(str.lower, others):
            advice = "Choose a name of two or more characters that the machine's ad does not have."
            cause = f"{name} cannot be a resource's name"
            raise InputError(cause, advice, origin_of(config, setting))
        advice = f"Give a number, or up to {_MOST_UNITS} names such as dev0, dev1."
        if _ARITHMETIC.fullmatch(value_of(config, setting)):
            count = str(int(number_of(config, setting, advice)))
            ad |= dict.fromkeys((name, f"Total{name}", f"Detected{name}"), count)
            continue
        units = words_of(config, setting)
        are_names = all(map(_UNIT.fullmatch, units)) and not _SIZE.fullmatch(" ".join(units))
        if not are_names or len(units) > _MOST_UNITS:
            raise bad_setting(config, setting, advice)
        ad |= dict.fromkeys((name, f"Total{name}"), str(len(units)))
        ad[f"Detected{name}"] = classad.quote(",".join(units))
    listed = " ".join(["Cpus", "Memory", "Disk", *names])
    return ad | {"MachineResources": classad.quote(listed)} if names else {}


def _names(config: Config) -> Iterator[str]:
    """As in HTCondor, a MACHINE_RESOURCE_NAMES leaves out the resources that it does not list."""
    settings = (_SETTING.fullmatch(one.name) for one in config.macros.definitions.values())
    defined = {found[1].lower(): found[1] for found in settings if found}
    listed = [name.lower() for name in words_of(config, "MACHINE_RESOURCE_NAMES")]
    for key, name in defined.items():
        is_wanted = key not in ("gpus", "names") and (key in listed or not listed)
        if is_wanted and value_of(config, f"MACHINE_RESOURCE_{name}"):
            yield name
