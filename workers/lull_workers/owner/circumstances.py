"""What counts against jobs though nobody types: the battery, named programs, scarce memory."""

from collections.abc import Sequence
from pathlib import Path


def on_battery(root: Path = Path("/sys/class/power_supply")) -> bool:
    return False


def running_program(names: Sequence[str]) -> str | None:
    return None


def memory_is_low() -> bool:
    return False
