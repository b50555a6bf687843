"""The tables of lull acct."""

from collections.abc import Callable, Sequence

import click
from rich.cells import cell_len, set_cell_size

from lull_formats import energy
from lull_formats.pbs.figures import Digits
from lull_formats.pbs.names import legible
from lull_formats.pbs.rows import Row

_NAMES = ("job", "user", "group", "name", "machine", "month", "day", "billed")
_WIDEST_NAME = 40  # of a job. Other names say whose bill it is, and are never cut
# Other keys are left to JSON.
_HEADINGS = {
    "jobs": "JOBS",
    "failed": "FAILED",
    "cpus": "CPUS",
    "gpus": "GPUS",
    "wall_s": "WALL_H",
    "wall_x_cpus_s": "CORE_H",
    "wall_x_gpus_s": "GPU_H",
    "gpu_busy_s": "GPU_BUSY_H",
    "gpu_memory_bytes": "GPU_PEAK_GB",
    "cpu_s": "CPU_H",
    "efficiency": "EFFICIENCY",
    "lost_s": "LOST_H",
    "moves": "MOVES",
    "saved_s": "SAVED_H",
    "mean_wait_s": "MEAN_WAIT_MIN",
    "wait_s": "WAIT_MIN",
    "exit_status": "EXIT",
    "cost": "COST",
}
_ONLY_IF_ANY = ("gpus", "wall_x_gpus_s", "gpu_busy_s", "gpu_memory_bytes", "moves", "saved_s")
_ENERGIES = {"energy": "ENERGY", "lost_energy": "LOST"}  # the start of the keys and the headings


def show(keys: Sequence[str], rows: Sequence[Row]) -> None:
    """Prints the table, with names to the left and figures to the right."""
    digits = Digits.of(rows)
    columns = [_names(key, rows) for key in keys if key in _NAMES]
    for key, title in _HEADINGS.items():
        if key in keys and (key not in _ONLY_IF_ANY or any(row[key] for row in rows)):
            columns.append(_figures(key, title, rows, digits))
    for name in _ENERGIES:
        if any(row[f"{name}_wh"] for row in rows):
            columns += _energy(name, rows, digits)
    heading, *body = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    click.secho(heading, bold=True)
    print("\n".join(body))


def _names(key: str, rows: Sequence[Row]) -> list[str]:
    cells = [key.upper(), *(_name(key, row.get(key, "")) for row in rows)]
    width = max(map(cell_len, cells))
    return [set_cell_size(cell, width) for cell in cells]


def _name(key: str, value: str | float | None) -> str:
    if key == "billed":
        return "yes" if value else "no"
    text = legible(str(value))
    if key == "name" and cell_len(text) > _WIDEST_NAME:
        return set_cell_size(text, _WIDEST_NAME - 3) + "..."
    return text


def _figures(key: str, heading: str, rows: Sequence[Row], digits: Digits) -> list[str]:
    return _aligned([heading, *(digits.text(row, key) or "-" for row in rows)], str.rjust)


def _energy(name: str, rows: Sequence[Row], digits: Digits) -> list[list[str]]:
    """The watt-hours, and beside them where they come from."""
    origins = [f"{_ENERGIES[name]}_FROM"]
    for row in rows:
        wh, sources, coverage = (row[f"{name}_{key}"] for key in ("wh", "sources", "coverage"))
        origins.append(energy.origin(str(sources), float(coverage or 0)) if wh else "-")
    amounts = _figures(f"{name}_wh", f"{_ENERGIES[name]}_WH", rows, digits)
    return [amounts, _aligned(origins, str.ljust)]


def _aligned(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [pad(cell, width) for cell in cells]
