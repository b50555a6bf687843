"""How often the pool is backed up, and how long its backups and its log are kept."""

import os
from typing import Self

from msgspec import Struct

from lull_formats.config.checked import number_of, path_of, value_of
from lull_formats.config.reader import Config

NAMES = ("BACKUP_DIR", "BACKUP_INTERVAL", "BACKUP_KEEP_DAYS", "LOG_RETENTION_DAYS")
DAY_S = 86_400


class Upkeep(Struct, frozen=True):
    backup_folder: str = ""  # if not the one beside the pool's
    backup_interval_s: float = 0  # or 0 for no timed backups
    backup_keep_days: float = 35
    retention_days: float = 0  # or 0 to keep the whole log

    def folder_trouble(self) -> str | None:
        """Why this account could not put timed backups into BACKUP_DIR now."""
        if not (self.backup_interval_s and (folder := self.backup_folder)):
            return None
        if not os.path.isdir(folder):
            return f"BACKUP_DIR {folder} is no folder, so timed backups fail. Create or mount it."
        if not os.access(folder, os.W_OK | os.X_OK):
            advice = "Give it to the pool's account."
            return f"BACKUP_DIR {folder} cannot be written, so timed backups fail. {advice}"
        return None

    @classmethod
    def of(cls, config: Config) -> Self:
        def number(name: str, default: float, advice: str) -> float:
            return number_of(config, name, advice, 0, 10**8) if value_of(config, name) else default

        return cls(
            path_of(config, "BACKUP_DIR"),
            number("BACKUP_INTERVAL", DAY_S, "Give seconds, or 0 for no timed backups."),
            number("BACKUP_KEEP_DAYS", cls().backup_keep_days, "Give a number of days."),
            number("LOG_RETENTION_DAYS", 0, "Give a number of days, or 0 to keep the whole log."),
        )
