"""The sockets on which people at this machine reach its workers.

Their names are abstract, so that nobody needs access to a worker's folder. Anybody can call or
take such a name, so both ends go by the other's credentials.
"""

import hashlib
from pathlib import Path
from typing import Literal

from lull_events.identity import listening

Purpose = Literal["owner", "watchers"]


def address_of(purpose: Purpose, desktop_folder: Path) -> str:
    return f"\0lull-{purpose}/{hashlib.sha256(bytes(desktop_folder)).hexdigest()[:24]}"


def on_this_machine(purpose: Purpose) -> list[str]:
    return listening(f"lull-{purpose}/")
