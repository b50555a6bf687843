"""How far an owner may narrow what their desktop lends."""

from typing import Self

from msgspec import Struct

from lull_formats.config.checked import number_of, origin_of, value_of
from lull_formats.config.hours import minutes_in
from lull_formats.config.reader import Config
from lull_formats.errors import InputError

NAMES = ("OWNER_MIN_CPUS", "OWNER_MIN_MEMORY", "OWNER_MIN_HOURS")


class OwnerBounds(Struct, frozen=True):
    cpus: int = 1
    memory_mb: int = 512
    hours: str = ""  # that the owner's hours must include
    allowed_hours: str = ""  # outside which nothing is lent, whatever the owner chooses

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            int(number_of(config, "OWNER_MIN_CPUS", "Give a number of CPUs, from 1.", least=1)),
            int(number_of(config, "OWNER_MIN_MEMORY", "Give a number of MB, from 1.", least=1)),
            _hours_of(config, "OWNER_MIN_HOURS"),
            _hours_of(config, "ALLOWED_HOURS"),
        )


def _hours_of(config: Config, name: str) -> str:
    if hours := " ".join(value_of(config, name).split()):
        try:
            minutes_in(hours)
        except InputError as error:
            raise error.at(origin_of(config, name), name) from None
    return hours
