"""Which GPUs a desktop lends, how its ad describes them, and how a job is told of its own."""

from collections.abc import Mapping, Sequence

from lull_formats import classad, resources
from lull_formats.classad import Ad
from lull_workers.base.gpu import DeviceNumber, Gpu

_Properties = Mapping[str, str | int | float | bool]
_SHORT_ID = len("GPU-a0223334")


def advertised(ad: dict[str, str], found: Sequence[Gpu] | None, lends_all: bool) -> dict[str, str]:
    """The ad with what the driver has said. Unless it `lends_all`, the ad names the GPUs."""
    if found is None or not (found or lends_all):  # the named ones may be of another make
        return ad
    if lends_all:
        lent = dict(zip(_ids(found), map(_properties, found), strict=True))
    else:
        names = resources.names_in(classad.string_in(ad.get("DetectedGPUs")))
        lent = _those_named(names, found)
    own = {name: text for name, text in ad.items() if name not in resources.GPU_COUNTS}
    if not lent:
        return own | {"AvailableGPUs": "{ }"}
    records = (
        "; ".join(f"{name} = {classad.show_value(value)}" for name, value in properties.items())
        for properties in ({"Id": name, **one} for name, one in lent.items())
    )
    common = {
        prefix + name: classad.show_value(value)
        for name, value in _common([*lent.values()]).items()
        for prefix in ("GPUs_", "CUDA")
    }
    return {
        **common,
        **own,  # STARTD_ATTRS may replace those
        "GPUs": str(len(lent)),
        "TotalGPUs": str(len(lent)),
        "DetectedGPUs": classad.quote(",".join(lent)),
        "AvailableGPUs": "{ " + ", ".join(f"[ {record} ]" for record in records) + " }",
    }


def not_lent(ad: dict[str, str], advertised: dict[str, str]) -> list[str]:
    """The GPUs that the settings' `ad` names, and that were left out."""
    named, lent = (classad.string_in(one.get("DetectedGPUs")) for one in (ad, advertised))
    return [name for name in resources.names_in(named) if name not in resources.names_in(lent)]


def _ids(found: Sequence[Gpu]) -> list[str]:
    """HTCondor's ids: the start of a card's UUID, and the whole of a MIG instance's."""
    short = [gpu.uuid if gpu.is_mig else gpu.uuid[:_SHORT_ID] for gpu in found]
    return short if len(set(short)) == len(short) else [gpu.uuid for gpu in found]


def _properties(gpu: Gpu) -> _Properties:
    return {"DeviceUuid": gpu.uuid.removeprefix("GPU-"), **gpu.properties}


def _common(all_of: Sequence[_Properties]) -> _Properties:
    first = all_of[0].items() if all_of else ()
    return {name: value for name, value in first if all(one.get(name) == value for one in all_of)}


def _those_named(names: Sequence[str], found: Sequence[Gpu]) -> dict[str, _Properties]:
    """Leaves out a name that fits no device, or the same one as an earlier name."""
    lent: dict[str, _Properties] = {}
    for name in names:
        if (properties := _of_named(name, names, found)) is None:
            continue
        uuid = properties.get("DeviceUuid")
        if not (uuid and any(uuid == earlier.get("DeviceUuid") for earlier in lent.values())):
            lent[name] = properties
    return lent


def _of_named(name: str, names: Sequence[str], found: Sequence[Gpu]) -> _Properties | None:
    """What is known of a GPU that the settings name by its number, or by its UUID's start."""
    if not name.isdigit():
        matching = [gpu for gpu in found if gpu.uuid.lower().startswith(name.lower())]
        return _properties(matching[0]) if len(matching) == 1 else None
    if int(name) >= len(found):
        return None
    # CUDA numbers the fastest card first, and NVML cannot tell which that is.
    are_alike = len({gpu.properties.get("DeviceName") for gpu in found}) == 1
    are_all_lent = {*names} >= {*map(str, range(len(found)))}
    if are_alike or are_all_lent:
        return _properties(found[int(name)])
    return _common([gpu.properties for gpu in found])


def variables(assigned: Sequence[str], machine: Ad, opsys: str) -> dict[str, str]:
    """A job that was given no GPU sees none, whether or not Lull has counted any."""
    if not assigned:
        return {
            "CUDA_VISIBLE_DEVICES": "-1" if opsys == "WINDOWS" else "",  # there, empty means unset
            "HIP_VISIBLE_DEVICES": "-1",
            "ONEAPI_DEVICE_SELECTOR": "!*:gpu",
        }
    known = resources.gpus_of(machine)
    # A number would mean another card to a job that sets CUDA_DEVICE_ORDER.
    visible = (_uuid_of(known.get(name, {})) or name for name in assigned)
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible), "_CONDOR_AssignedGPUs": ",".join(assigned)}


def uuids(machine: Ad) -> dict[str, str]:
    """The UUID of each GPU that is lent, by its id. It is empty where it is not known."""
    return {name: _uuid_of(gpu) for name, gpu in resources.gpus_of(machine).items()}


def denied_devices(own_uuids: Sequence[str], found: Sequence[Gpu]) -> tuple[DeviceNumber, ...]:
    """The files of the GPUs that are not a job's. None, if it is unknown which are its own."""
    own = [gpu for gpu in found if gpu.uuid in own_uuids]
    if len(own) < len(own_uuids):
        return ()
    needed = {file for gpu in own for file in gpu.device_files}
    return tuple(sorted({file for gpu in found for file in gpu.device_files} - needed))


def _uuid_of(gpu: Ad) -> str:
    uuid = classad.lookup_string("deviceuuid", gpu)
    return uuid if not uuid or uuid.startswith("MIG-") else f"GPU-{uuid}"
