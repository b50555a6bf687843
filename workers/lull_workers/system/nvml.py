"""Prints this machine's NVIDIA GPUs as JSON.

It is a program of its own, so that no worker keeps the driver open, or hangs or dies with it.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pynvml

from lull_workers.base.gpu import DeviceNumber, Gpu

Handle = Any
_Properties = dict[str, str | int | float | bool]
# The driver's ways to say that a device or an index has no such thing.
_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_CARDS_MAJOR = 195  # of /dev/nvidiaN


def _gpus() -> Iterator[Gpu]:
    cuda = pynvml.nvmlSystemGetCudaDriverVersion()
    driver = {
        "DriverVersion": float(f"{cuda // 1000}.{cuda % 1000 // 10}"),
        "MaxSupportedVersion": cuda,
        "NvidiaDriver": pynvml.nvmlSystemGetDriverVersion(),
    }
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            shared = driver | _of_card(card)
            yield from [
                Gpu(
                    pynvml.nvmlDeviceGetUUID(device),
                    shared | _of_device(device),
                    _files(card, device),
                )
                for device in devices_on(card)
            ]
        except pynvml.NVMLError as error:  # one lost card must not hide the others
            print(f"GPU {index} is left out: {error}", file=sys.stderr)


def _unless_absent(ask: Callable[..., Any], *arguments: object) -> Any:
    try:
        return ask(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in _ABSENT:
            raise
        return None


def devices_on(card: Handle) -> list[Handle]:
    """The card itself, or its instances if it is divided by MIG. Only those can then be used."""
    modes = _unless_absent(pynvml.nvmlDeviceGetMigMode, card)
    if not modes or modes[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [card]
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
    found = (_unless_absent(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, n) for n in places)
    return [instance for instance in found if instance is not None]


def _of_card(card: Handle) -> _Properties:
    found: _Properties = {}
    with suppress(pynvml.NVMLError):
        found["Capability"] = float(
            "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(card))
        )
    with suppress(pynvml.NVMLError):
        found["DevicePciBusId"] = pynvml.nvmlDeviceGetPciInfo(card).busIdLegacy
    with suppress(pynvml.NVMLError):
        found["ClockMhz"] = float(
            pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_GRAPHICS)
        )
    with suppress(pynvml.NVMLError):
        modes = _unless_absent(pynvml.nvmlDeviceGetEccMode, card)
        found["ECCEnabled"] = bool(modes and modes[0])
    return found


def _of_device(device: Handle) -> _Properties:
    found: _Properties = {"DeviceName": pynvml.nvmlDeviceGetName(device)}
    with suppress(pynvml.NVMLError):  # a GPU that uses the machine's memory has none of its own
        found["GlobalMemoryMb"] = round(pynvml.nvmlDeviceGetMemoryInfo(device).total / 2**20)
    return found


def _files(card: Handle, device: Handle) -> tuple[DeviceNumber, ...]:
    """A MIG instance needs its card's file, and two that grant access to its own part."""
    found = []
    with suppress(pynvml.NVMLError, OSError, IndexError):  # Windows has no such files
        minor = pynvml.nvmlDeviceGetMinorNumber(card)
        found.append((_CARDS_MAJOR, minor))
        if device is not card:
            major = _number_in(Path("/proc/devices"), r"(\d+) nvidia-caps\n")
            part = Path(f"/proc/driver/nvidia/capabilities/gpu{minor}/mig")
            part /= f"gi{pynvml.nvmlDeviceGetGpuInstanceId(device)}"
            for folder in (part, part / f"ci{pynvml.nvmlDeviceGetComputeInstanceId(device)}"):
                found.append((major, _number_in(folder / "access", r"DeviceFileMinor: (\d+)")))
    return tuple(found)


def _number_in(file: Path, pattern: str) -> int:
    return int(re.findall(pattern, file.read_text())[0])


if __name__ == "__main__":
    try:
        pynvml.nvmlInit()
        sys.stdout.buffer.write(msgspec.json.encode(list(_gpus())))
    except pynvml.NVMLError as failure:
        sys.exit(str(failure))
