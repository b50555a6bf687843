"""condor_status"""

import time
from collections import Counter
from collections.abc import Iterator

from lull.client import Pool
from lull.condor import flags, output
from lull.condor.flags import CommandLine, Flag
from lull.console import duration, printable
from lull.records import Machine

FLAGS = (
    flags.POOL,
    flags.CONSTRAINT,
    Flag("available", "Machines with a free CPU that would take a job", shortest=2),
    Flag("claimed", "Machines that have jobs", shortest=2),
    Flag("run", "The same as -claimed"),
    Flag("total", "Only the totals"),
    Flag("startd", "Machines (the default)"),
    Flag("wide", "Accepted; nothing is ever cut"),
    *output.FLAGS,
)
_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", " Drain", "Backfill", "BkIdle")
_AVAILABLE = 'FreeCpus > 0 && (State == "Unclaimed" || Activity == "Busy")'


def main() -> None:
    flags.run("condor_status [options] [machine] ...", FLAGS, _show)


def _show(line: CommandLine) -> None:
    conditions = [
        line.constraint,
        _AVAILABLE if line.has("available") else None,
        "NumJobs > 0" if line.has("claimed", "run") else None,
    ]
    given = [text for text in conditions if text]
    constraint = given[0] if len(given) == 1 else " && ".join(f"({text})" for text in given)
    machines = [
        machine
        for machine in Pool(line.session()).machines(constraint)
        if not line.words or any(map(machine.is_called, line.words))
    ]
    if output.print_custom(line, machines) or not machines:
        return
    rows = [] if line.has("total") else list(_table(machines))
    print("\n".join(map(printable, [*rows, "", *_totals(machines)])))


def _table(machines: list[Machine]) -> Iterator[str]:
    def width(name: str, least: int) -> int:
        return max(least, *(len(str(machine[name])) for machine in machines))

    widths = {"Name": 34, "OpSys": 10, "Arch": 8, "State": 5, "Activity": 8}
    widths = {name: width(name, least) for name, least in widths.items()}
    yield " ".join(name.ljust(size) for name, size in widths.items()) + " LoadAv Mem     ActvtyTime"
    yield ""
    for machine in machines:
        words = " ".join(str(machine[name]).ljust(size) for name, size in widths.items())
        spent_s = max(time.time() - float(str(machine["EnteredCurrentActivity"])), 0)
        load = float(str(machine["LoadAvg"]))
        yield f"{words} {load:6.3f} {machine['Memory']!s:>6} {duration(spent_s):>11}"


def _totals(machines: list[Machine]) -> Iterator[str]:
    platforms: dict[str, Counter[str]] = {}
    for machine in machines:
        platform = f"{machine['Arch']}/{machine['OpSys']}"
        platforms.setdefault(platform, Counter())[str(machine["State"])] += 1
    width = max(map(len, platforms)) + 2

    def row(label: str, counts: Counter[str]) -> str:
        cells = (f"{counts[state.strip()]:>{len(state)}}" for state in _STATES)
        return f"{label:>{width}} {counts.total():>5} {' '.join(cells)}"

    yield f"{'':{width}} Total {' '.join(_STATES)}"
    yield ""
    yield from (row(platform, counts) for platform, counts in sorted(platforms.items()))
    yield ""
    yield row("Total", sum(platforms.values(), Counter()))
