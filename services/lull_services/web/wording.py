"""States, amounts and times as the pages write them."""

from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Any

from lull_events.model.fact_wording import duration
from lull_events.model.job_attributes import energy_of
from lull_formats.energy import EnergyFigure, digits_for, origin
from lull_formats.pbs.usage import billed_energy, lost_energy

LABELS = {
    # Jobs
    "idle": "Waiting",
    "running": "Running",
    "suspended": "Frozen",
    "held": "Held",
    "removed": "Removed",
    "completed": "Completed",
    "failed": "Failed",
    # Machines
    "working": "Working",
    "yielding": "Giving way",
    "draining": "Draining",
    "owner": "Kept for owner",
    "free": "Free",
    "aside": "Set aside",
    "asleep": "Asleep",
    "offline": "Offline",
}
_SOURCE_NAMES = {"stated": "stated watts", "rapl": "RAPL", "nvml": "NVML"}


def count(number: float) -> str:
    return f"{number:,.0f}"


def counted(number: float, noun: str) -> str:
    return f"{count(number)} {noun}{'s' * (round(number) != 1)}"


def core_time(ms: float) -> str:
    """A CPU time in the largest unit of which there is at least one."""
    units = (("core hour", 3_600_000), ("core minute", 60_000))
    noun, size = next((unit for unit in units if ms >= unit[1]), ("core second", 1000))
    return counted(ms / size, noun)


def percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "\N{EN DASH}"


def memory(mb: float) -> str:
    if 0 < mb < 1:
        return f"{max(mb * 1024, 1):,.0f} KB"
    return f"{mb / 1024:,.1f} GB".replace(".0 ", " ") if mb >= 1024 else f"{mb:.0f} MB"


def watt_hours(energy: EnergyFigure) -> str:
    return f"{energy.wh:,.{digits_for(energy.wh)}f}" if energy.wh else "unknown"


def energy_origin(energy: EnergyFigure) -> str:
    names = " + ".join(_SOURCE_NAMES[source] for source in energy.by_source)
    return names and origin(names, energy.coverage or 0)


def moment(at_ms: int, zone: tzinfo) -> str:
    at = datetime.fromtimestamp(at_ms // 1000, zone)
    return f"{at.day} {at:%b %Y, %H:%M:%S}"


def month(year_and_month: str) -> str:
    return f"{datetime.strptime(year_and_month, '%Y-%m'):%B %Y}"


FILTERS: dict[str, Callable[..., Any]] = {
    write.__name__: write
    for write in (
        *(count, counted, core_time, percent, memory, duration, moment, month),
        *(energy_of, billed_energy, lost_energy, watt_hours, energy_origin),
    )
}
