"""The settings that hold for the whole pool."""

import re
from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from lull_formats import zones
from lull_formats.config.checked import bad_setting, flag_of, number_of, path_of, value_of
from lull_formats.config.mail import MailSettings
from lull_formats.config.queue_sizes import QueueSizes
from lull_formats.config.reader import Config
from lull_formats.config.shares import ShareSettings
from lull_formats.config.upkeep import Upkeep
from lull_formats.errors import InputError

_PUBLIC = "PUBLIC_UTILISATION"
_DEFAULT_LIMIT = "concurrency_limit_default"
_LIMIT_SETTING = re.compile(rf".+_limit|{_DEFAULT_LIMIT}(_.+)?")
# HTCondor's own settings, which only look like concurrency limits.
_NOT_LIMITS = (
    "detected_cpus_limit",
    "memory_limit",
    "cgroup_hard_memory_limit",
    "cgroup_low_memory_limit",
)


class PoolSettings(Struct, frozen=True):
    lease_ms: int = 600_000
    limits: dict[str, float] = {}  # by the setting's name, in lower case
    shares: ShareSettings = ShareSettings()
    mail: MailSettings | None = None
    time_zone: str = "UTC"
    pbs_folder: str = ""  # for the daily accounting files, if not the server's own
    public_utilisation: bool = False  # whether the status page shows it without a token
    transfer_quota_mb: int = 20_480  # of each user's files on the server
    checkpoint_quota_mb: int = 204_800
    # For a shared pool: the principals that the server's own folder defines, with their digests.
    founders: dict[str, str] | None = None
    longest_start_delay_s: int = 600  # or 0 for no limit
    sizes: QueueSizes = QueueSizes()
    upkeep: Upkeep = Upkeep()

    @classmethod
    def of(cls, config: Config) -> Self:
        advice = "Give a number of seconds, at least 1."
        lease_s = number_of(config, "JOB_LEASE_DURATION", advice, 1, 10**8)
        return cls(
            lease_ms=int(lease_s * 1000),
            limits=dict(_limits(config)),
            shares=ShareSettings.of(config),
            sizes=QueueSizes.of(config),
            upkeep=Upkeep.of(config),
            mail=MailSettings.of(config),
            time_zone=_time_zone(config),
            pbs_folder=path_of(config, "PBS_ACCT_DIR"),
            public_utilisation=bool(value_of(config, _PUBLIC)) and flag_of(config, _PUBLIC),
            transfer_quota_mb=transfer_quota_mb(config),
            checkpoint_quota_mb=_megabytes(config, "CHECKPOINT_QUOTA_MB"),
            longest_start_delay_s=int(
                number_of(config, "MAX_NEXT_JOB_START_DELAY", "Give seconds.")
            ),
        )

    @property
    def backup_interval_s(self) -> float:
        """The time between timed backups, or 0 for none. Only a shared pool has them."""
        return 0 if self.founders is None else self.upkeep.backup_interval_s

    def limit_of(self, name: str) -> float | None:
        """A concurrency limit: its own, that of its set (`set.name`), or that of all."""
        group, dot, _ = name.partition(".")
        keys = (f"{name}_limit", dot and f"{_DEFAULT_LIMIT}_{group}", _DEFAULT_LIMIT)
        return next((self.limits[key] for key in keys if key in self.limits), None)


def transfer_quota_mb(config: Config) -> int:
    return _megabytes(config, "TRANSFER_QUOTA_MB")


def _megabytes(config: Config, name: str) -> int:
    return int(number_of(config, name, "Give megabytes.", 1, 10**9))


def _time_zone(config: Config) -> str:
    name = value_of(config, "TIME_ZONE").strip('"') or zones.of_this_machine()
    try:
        zones.named(name)
    except ValueError:
        raise bad_setting(
            config, "TIME_ZONE", "Give a name such as Europe/Berlin, or +05:30."
        ) from None
    return name


def _limits(config: Config) -> Iterator[tuple[str, float]]:
    definitions = config.macros.definitions
    for key, found in definitions.items():
        if not _LIMIT_SETTING.fullmatch(key) or key in _NOT_LIMITS or not value_of(config, key):
            continue
        try:
            yield key, number_of(config, found.name, "A concurrency limit is a number, such as 10.")
        except InputError:
            # Unless it is somebody's own macro, such as a LOAD_LIMIT that START uses.
            if not any(key in other.text.lower() for other in definitions.values()):
                raise
