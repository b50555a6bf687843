"""A report's figures as people read them, in `lull acct` and on the status page alike."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from lull_formats import energy
from lull_formats.pbs.rows import Row

SHORT_S = 360  # below this, two decimals of an hour say too little
ENERGIES = ("energy_wh", "lost_energy_wh")

_TO_THE_SECOND = {3600: ".4f", 60: ".2f"}
# The unit that a key is shown in, and its format. Any other key is a whole number.
_FORMS = {
    **dict.fromkeys(("wall_s", "cpu_s", "lost_s", "saved_s"), (3600, ".2f")),
    **dict.fromkeys(("wall_x_cpus_s", "wall_x_gpus_s", "gpu_busy_s"), (3600, ".2f")),
    **dict.fromkeys(("mean_wait_s", "wait_s"), (60, ".1f")),
    **dict.fromkeys(("efficiency", "gpu_use"), (1, ".0%")),
    "gpu_memory_bytes": (2**30, ".1f"),
    "cost": (1, ".2f"),
}


class Digits(NamedTuple):
    """How many decimals one table has. Its smallest row decides."""

    is_short: bool
    of_energy: dict[str, int]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        is_short = any(0 < float(row["wall_s"] or row["lost_s"] or 0) < SHORT_S for row in rows)
        of_energy = {
            key: max((energy.digits_for(float(wh)) for row in rows if (wh := row[key])), default=0)
            for key in ENERGIES
        }
        return cls(is_short, of_energy)

    def text(self, row: Row, key: str, separator: str = "") -> str | None:
        """None for a figure that is not known. `separator` stands between thousands."""
        if (value := row[key]) is None or (key in ENERGIES and not value):
            return None
        unit, form = (
            (1, f".{self.of_energy[key]}f") if key in ENERGIES else _FORMS.get(key, (1, ".0f"))
        )
        if self.is_short:
            form = _TO_THE_SECOND.get(unit, form)
        return format(float(value) / unit, separator + form)
