"""Options and output that the `lull` commands have in common."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

import click

from lull.console import printable
from lull.home import Home
from lull.session import Session

_COLOURS = {
    "running": "green",
    "Busy": "green",
    "suspended": "cyan",
    "Suspended": "cyan",
    "Owner": "cyan",
    "held": "red",
}


def _choose_pool(context: click.Context, option: click.Parameter, name: str | None) -> None:
    if name:
        os.environ["LULL_POOL"] = name


pool_option = click.option(
    "--pool", metavar="NAME", expose_value=False, callback=_choose_pool, help="Use this known pool."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
constraint_option = click.option(
    "--constraint", "-c", metavar="EXPR", help="Only those for which this expression holds."
)


def session() -> Session:
    return Session(Home.default().token())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        print(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    click.secho("  ".join(map(str.ljust, headings, widths)).rstrip(), bold=True)
    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    for row in cells:
        padded = [
            click.style(cell.ljust(width), fg=_COLOURS[cell])
            if coloured and cell in _COLOURS
            else cell.ljust(width)
            for cell, width in zip(row, widths, strict=True)
        ]
        print("  ".join(padded).rstrip())
