"""Where people at this machine reach its workers.

Anybody can call there, or take such a name, so both ends go by the other's credentials.
"""

import hashlib
from pathlib import Path
from typing import Literal

from lull_workers.system import doors

Purpose = Literal["owner", "watchers"]


def address_of(purpose: Purpose, desktop_folder: Path) -> str:
    return doors.address(f"lull-{purpose}/{hashlib.sha256(bytes(desktop_folder)).hexdigest()[:24]}")


def on_this_machine(purpose: Purpose) -> list[str]:
    return doors.listening(f"lull-{purpose}/")
