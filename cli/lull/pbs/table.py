"""The tables of lull acct."""

from collections.abc import Iterable, Sequence

import click

from lull_formats.pbs.names import legible
from lull_formats.pbs.rows import Row

_NAMES = ("job", "user", "group", "name", "machine", "month", "day")
# A key's heading, the unit that it is shown in, and its format. Other keys are left to JSON.
_FIGURES = {
    "jobs": ("JOBS", 1, ".0f"),
    "failed": ("FAILED", 1, ".0f"),
    "cpus": ("CPUS", 1, ".0f"),
    "wall_s": ("WALL_H", 3600, ".2f"),
    "wall_x_cpus_s": ("CORE_H", 3600, ".2f"),
    "cpu_s": ("CPU_H", 3600, ".2f"),
    "efficiency": ("EFFICIENCY", 1, ".0%"),
    "lost_s": ("LOST_H", 3600, ".2f"),
    "mean_wait_s": ("MEAN_WAIT_MIN", 60, ".1f"),
    "wait_s": ("WAIT_MIN", 60, ".1f"),
    "exit_status": ("EXIT", 1, ".0f"),
    "cost": ("COST", 1, ".2f"),
}


def show(keys: Sequence[str], rows: Iterable[Row]) -> None:
    """Names are set to the left, and figures to the right."""
    names = [key for key in keys if key in _NAMES]
    figures = [key for key in _FIGURES if key in keys]
    lines = [[key.upper() for key in names] + [_FIGURES[key][0] for key in figures]]
    for row in rows:
        cells = [legible(str(row.get(key, ""))) for key in names]
        lines.append(cells + [_figure(key, row[key]) for key in figures])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust] * len(names) + [str.rjust] * len(figures)
    heading, *body = (
        "  ".join(pad(cell, width) for pad, cell, width in zip(aligns, line, widths, strict=True))
        for line in lines
    )
    click.secho(heading, bold=True)
    print("\n".join(body))


def _figure(key: str, value: str | float | None) -> str:
    _, unit, form = _FIGURES[key]
    return "-" if value is None else format(float(value) / unit, form)
