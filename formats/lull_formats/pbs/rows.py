"""Reports as data: rows with fixed keys, for JSON and for CSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from lull_formats.energy import EnergyFigure
from lull_formats.pbs.names import for_spreadsheet
from lull_formats.pbs.usage import Run, Total, UsageSource, billed_energy, lost_energy

Row = dict[str, str | float | None]

_ENERGY_KEYS = (
    *("energy_wh", "energy_sources", "energy_coverage"),
    *("lost_energy_wh", "lost_energy_sources", "lost_energy_coverage"),
)
_TOTAL_KEYS = (
    *("jobs", "wall_s", "cpu_s", "wall_x_cpus_s", "lost_s"),
    *("wall_x_gpus_s", "failed", "mean_wait_s", "efficiency", "moves", "saved_s"),
    *("gpu_busy_s", "gpu_memory_bytes", *_ENERGY_KEYS),
)
_RUN_KEYS = (
    *("job", "user", "group", "name", "machine", "day", "started", "billed", "cpus", "gpus"),
    *("wall_s", "cpu_s", "wall_x_cpus_s", "wall_x_gpus_s", "lost_s", "wait_s", "exit_status"),
    *("memory_bytes", "requested_bytes", "proc", "moves", "saved_s"),
    *("gpu_busy_s", "gpu_memory_bytes", *_ENERGY_KEYS),
)
_CONVERTED = {
    "core_hours": ("wall_x_cpus_s", 3600),
    "lost_hours": ("lost_s", 3600),
    "saved_hours": ("saved_s", 3600),
    "gpu_hours": ("wall_x_gpus_s", 3600),
    "mean_wait_min": ("mean_wait_s", 60),
}
_OWN_WORDS = ("day", "month", "energy_sources", "lost_energy_sources")
_NUMBER = re.compile(r"[0-9]{1,18}")
_POOL_ID = re.compile(r"[0-9]+\.[0-9]+")
_PROC = re.compile(r"[0-9]+[.[]([0-9]{1,18})(?:$|\])")


def total_keys(by: Sequence[str], priced: bool) -> list[str]:
    return [*by, *_TOTAL_KEYS, *["cost"] * priced]


def run_keys(priced: bool) -> list[str]:
    return [*_RUN_KEYS, *["cost"] * priced]


def of_totals(usage: UsageSource, by: Sequence[str], price: float | None) -> Iterator[Row]:
    for names, total in usage.totals(by).items():
        yield dict(zip(by, names, strict=True)) | of_total(total, price)


def of_total(total: Total, price: float | None) -> Row:
    held_s, wait_s = total.wall_x_cpus_s, total.mean_wait_s
    derived: Row = {
        "mean_wait_s": None if wait_s is None else round(wait_s, 1),
        "efficiency": round(total.cpu_s / held_s, 4) if held_s else None,
    }
    return _row(total, _TOTAL_KEYS, derived) | _cost(held_s, price)


def closing_row(rows: Sequence[Row], overall: Total, price: float | None) -> Row:
    """The row of totals. Its cost is the sum of the rows' rounded costs."""
    cost = sum(float(row.get("cost") or 0) for row in rows)
    return of_total(overall, None) | ({} if price is None else {"cost": round(cost, 2)})


def of_runs(runs: Iterable[Run], price: float | None) -> Iterator[Row]:
    """A row for each run, by day and job. A job's runs stay in their order."""
    return (of_run(run, price) for run in sorted(runs, key=_place))


def of_run(run: Run, price: float | None) -> Row:
    held_s, proc = run.wall_s * run.cpus, _PROC.match(run.job)
    derived: Row = {
        "wall_x_cpus_s": held_s,
        "wall_x_gpus_s": run.wall_s * run.gpus,
        "proc": int(proc[1]) if proc else None,
    }
    return _row(run, _RUN_KEYS, derived) | _cost(held_s, price)


def _place(run: Run) -> tuple[str, list[int], str, int]:
    return run.day, list(map(int, _NUMBER.findall(run.job))), run.job, run.created or 0


def with_hours(row: Row) -> Row:
    """Adds figures in the status page's units. Four decimals of an hour tell seconds apart."""
    added: Row = {
        name: None if (seconds := row[key]) is None else round(float(seconds) / unit, 4)
        for name, (key, unit) in _CONVERTED.items()
        if key in row
    }
    busy_s, held_s = float(row["gpu_busy_s"] or 0), float(row["wall_x_gpus_s"] or 0)
    return row | added | {"gpu_use": round(busy_s / held_s, 4) if held_s else None}


def write_csv(keys: Sequence[str], rows: Iterable[Row], file: TextIO) -> None:
    """Writes those keys, and after them the figures of `with_hours`."""
    added = [name for name, (key, _) in _CONVERTED.items() if key in keys]
    writer = csv.DictWriter(file, [*keys, *added, "gpu_use"], lineterminator="\n")
    writer.writeheader()
    for row in map(with_hours, rows):
        writer.writerow({key: _cell(key, value) for key, value in row.items()})


def _cell(key: str, value: str | float | None) -> str | float | None:
    if not isinstance(value, str) or key in _OWN_WORDS:
        return value
    return value if key == "job" and _POOL_ID.fullmatch(value) else for_spreadsheet(value)


def _row(source: Run | Total, keys: Sequence[str], derived: Row) -> Row:
    energy = (*_columns(billed_energy(source)), *_columns(lost_energy(source)))
    derived = derived | dict(zip(_ENERGY_KEYS, energy, strict=True))
    return {key: derived[key] if key in derived else getattr(source, key) for key in keys}


def _columns(energy: EnergyFigure) -> tuple[float | None, str | None, float | None]:
    return energy.wh, energy.sources, energy.coverage


def _cost(held_s: int, price: float | None) -> Row:
    return {} if price is None else {"cost": round(price * (held_s / 3600), 2)}
