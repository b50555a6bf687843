"""What a worker is started with. It lies in the desktop's folder, readable by nobody else."""

from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from lull_events.access import Token
from lull_formats.config import DesktopSettings

FILE_NAME = "worker.json"


class Setup(Struct, frozen=True):
    token: Token
    filesystem: str  # shared with the submitters whose job logs this desktop may write
    settings: DesktopSettings

    @classmethod
    def read(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=cls)
