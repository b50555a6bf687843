"""Reports as data: rows with fixed keys, for JSON and for CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from lull_formats.pbs.names import for_spreadsheet
from lull_formats.pbs.usage import Book, Run, Total

Row = dict[str, str | float | None]

_TOTAL_KEYS = (
    *("jobs", "wall_s", "cpu_s", "wall_x_cpus_s", "lost_s"),
    *("wall_x_gpus_s", "failed", "mean_wait_s", "efficiency"),
)
_RUN_KEYS = (
    *("job", "user", "group", "name", "machine", "day", "started", "billed", "cpus", "gpus"),
    *("wall_s", "cpu_s", "wall_x_cpus_s", "lost_s", "wait_s", "exit_status"),
    *("memory_bytes", "requested_bytes"),
)
_DATES = ("day", "month")


def total_keys(by: Sequence[str], priced: bool) -> list[str]:
    return [*by, *_TOTAL_KEYS, *["cost"] * priced]


def run_keys(priced: bool) -> list[str]:
    return [*_RUN_KEYS, *["cost"] * priced]


def of_totals(book: Book, by: Sequence[str], price: float | None) -> Iterator[Row]:
    for names, total in book.totals(by).items():
        yield dict(zip(by, names, strict=True)) | of_total(total, price)


def of_total(total: Total, price: float | None) -> Row:
    held_s, wait_s = total.wall_x_cpus_s, total.mean_wait_s
    derived: Row = {
        "mean_wait_s": None if wait_s is None else round(wait_s, 1),
        "efficiency": round(total.cpu_s / held_s, 4) if held_s else None,
    }
    return _row(total, _TOTAL_KEYS, derived) | _cost(held_s, price)


def of_runs(runs: Iterable[Run], price: float | None) -> Iterator[Row]:
    for run in sorted(runs, key=lambda run: (run.day, run.started or 0)):
        held_s = run.wall_s * run.cpus
        yield _row(run, _RUN_KEYS, {"wall_x_cpus_s": held_s}) | _cost(held_s, price)


def write_csv(keys: Sequence[str], rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.DictWriter(file, keys, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        names = {k: v for k, v in row.items() if isinstance(v, str) and k not in _DATES}
        writer.writerow(row | {key: for_spreadsheet(name) for key, name in names.items()})


def _row(source: Run | Total, keys: Sequence[str], derived: Row) -> Row:
    return {key: derived[key] if key in derived else getattr(source, key) for key in keys}


def _cost(held_s: int, price: float | None) -> Row:
    return {} if price is None else {"cost": round(price * (held_s / 3600), 2)}
