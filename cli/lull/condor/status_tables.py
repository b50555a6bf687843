"""condor_status's tables. Each function returns a table's lines, and the lines of its totals."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lull.client.console import duration
from lull.client.records import Machine, parsed_ad
from lull_events.host import this_machine
from lull_events.model import ids
from lull_events.model.records import PoolState
from lull_formats import resources
from lull_formats.classad import UNDEFINED, lookup_string

Tables = tuple[list[str], list[str]]
_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", " Drain", "Backfill", "BkIdle")
_JOB_COUNTS = ("RunningJobs", "IdleJobs", "HeldJobs")


class _Column(NamedTuple):
    heading: str
    cell: Callable[[Machine], object]
    least_width: int = 0


def _text(attribute: str, least_width: int = 0, heading: str = "") -> _Column:
    return _Column(heading or attribute, lambda machine: machine[attribute], least_width)


def _number(machine: Machine, attribute: str) -> float:
    value = machine[attribute]
    return value if isinstance(value, int | float) else 0


def _figure(heading: str, attribute: str, layout: str, per: float = 1) -> _Column:
    return _Column(heading, lambda machine: format(_number(machine, attribute) / per, layout))


def _since(heading: str, attribute: str, width: int = 12) -> _Column:
    def cell(machine: Machine) -> str:
        return duration(max(time.time() - _number(machine, attribute), 0)).rjust(width)

    return _Column(heading, cell)


_NAME = _text("Name", 34)
_IDENTITY = (_NAME, _text("OpSys", 10), _text("Arch", 8))
_LOAD = _figure("LoadAv", "LoadAvg", "6.3f")
_STATE_CODE = _Column("ST", lambda one: f"{one['State']}"[0] + f"{one['Activity']}"[0].lower())


def _table(machines: Sequence[Machine], *columns: _Column) -> list[str]:
    rows = [[column.heading for column in columns]]
    rows += [[str(column.cell(machine)) for column in columns] for machine in machines]
    widths = [max(c.least_width, *(len(row[i]) for row in rows)) for i, c in enumerate(columns)]
    heading, *lines = (" ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [heading, "", *lines]


def _platform(machine: Machine) -> str:
    return f"{machine['Arch']}/{machine['OpSys']}"


def _totals(machines: Sequence[Machine], label: Callable[[Machine], str] = _platform) -> list[str]:
    platforms: dict[str, Counter[str]] = {}
    for machine in machines:
        column = "Drain" if machine["State"] == "Drained" else str(machine["State"])
        platforms.setdefault(label(machine), Counter())[column] += 1
    width = max(map(len, platforms)) + 2

    def row(name: str, counts: Counter[str]) -> str:
        cells = (f"{counts[state.strip()]:>{len(state)}}" for state in _STATES)
        return f"{name:>{width}} {counts.total():>5} {' '.join(cells)}"

    rows = [row(platform, counts) for platform, counts in sorted(platforms.items())]
    total = row("Total", sum(platforms.values(), Counter()))
    return ["", f"{'':{width}} Total {' '.join(_STATES)}", "", *rows, "", total]


def plain(machines: Sequence[Machine]) -> Tables:
    state = (_text("State"), _text("Activity"), _LOAD, _figure("Mem", "Memory", "6.0f"))
    spent = _since(" ActvtyTime", "EnteredCurrentActivity", width=11)
    return _table(machines, *_IDENTITY, *state, spent), _totals(machines)


def server(machines: Sequence[Machine]) -> Tables:
    widths = {"Memory": 8, "Disk": 9, "Mips": 7, "KFlops": 9}
    figures = (_figure(name, name, f"{width}.0f") for name, width in widths.items())
    return _table(machines, *_IDENTITY, _LOAD, *figures), _totals(machines)


def states(machines: Sequence[Machine]) -> Tables:
    columns = (
        _NAME,
        _figure("Cpu", "Cpus", "3.0f"),
        _figure(" Mem", "Memory", "5.0f"),
        _LOAD,
        _Column("  KbdIdle", lambda machine: f"{duration(_number(machine, 'KeyboardIdle')):>12}"),
        _text("State", 7),
        _since("  StateTime", "EnteredCurrentState"),
        _text("Activity", heading="Activ"),
        _since("  ActvtyTime", "EnteredCurrentActivity"),
    )
    return _table(machines, *columns), _totals(machines)


def _users_in(state: PoolState) -> Callable[[Machine], str]:
    jobs = state.jobs_by_machine()

    def users(machine: Machine) -> str:
        clusters = {ids.split_id(job.id)[0] for job in jobs.get(machine.name, ())}
        return ",".join(sorted({state.clusters[number].owner for number in clusters}))

    return users


def claimed(machines: Sequence[Machine], state: PoolState) -> Tables:
    clients = (
        _Column("RemoteUser", _users_in(state), 20),
        _Column("ClientMachine", lambda _: this_machine.name()),
    )
    return _table(machines, *_IDENTITY, _LOAD, *clients), _totals(machines)


def gpus(machines: Sequence[Machine], state: PoolState) -> Tables:
    users = _users_in(state)

    def memory(machine: Machine) -> str:
        if not (size_mb := _number(machine, "GPUs_GlobalMemoryMb")):
            return ""  # its GPUs differ
        return f"{size_mb / 1024:.1f} GB" if size_mb > 1024 else f"{size_mb:.1f} MB"

    def names(machine: Machine) -> object:
        if (common := machine["GPUs_DeviceName"]) is not UNDEFINED:
            return common
        each = resources.gpus_of(parsed_ad(machine)).values()
        return ",".join(filter(None, (lookup_string("devicename", gpu) for gpu in each))) or "*"

    columns = (
        _text("Name"),
        _STATE_CODE,
        _Column("User", lambda machine: users(machine) or "_"),
        _figure("GPUs", "GPUs", "4.0f"),
        _Column("GPU-Memory", memory),
        _Column("GPU-Name", names),
    )
    return _table(machines, *columns), _totals(machines)


def compact(machines: Sequence[Machine]) -> Tables:
    def platform(machine: Machine) -> str:
        return _platform(machine).replace("X86_64", "x64")

    def load(machine: Machine) -> str:
        return f"{_number(machine, 'LoadAvg') / max(_number(machine, 'Cpus'), 1):7.2f}"

    columns = (
        _text("Machine"),
        _Column("Platform", platform),
        _figure("Slots", "NumJobs", "4.0f"),
        _figure("Cpus", "Cpus", "4.0f"),
        _figure("Gpus", "GPUs", "4.0f"),
        _figure(" TotalGb", "Memory", "8.2f", per=1024),
        _figure("FreCpu", "FreeCpus", "6.0f"),
        _figure(" FreeGb ", "FreeMemory", "8.2f", per=1024),
        _Column("CpuLoad", load),
        _STATE_CODE,
    )
    return _table(machines, *columns), _totals(machines, platform)


def job_counts(ads: Sequence[Machine], of_queue: bool) -> Tables:
    """The table of job counts. In the queue's ad, each count's name begins with "Total"."""
    names = ["Total" * of_queue + name for name in _JOB_COUNTS]
    figures = [
        _figure(heading.rjust(10), name, f"{max(len(heading), 10)}.0f")
        for heading, name in zip(_JOB_COUNTS, names, strict=True)
    ]
    label_width = max(len("Total"), *(len(str(ad["Name"])) for ad in ads))
    widths = [18, 18, 18] if of_queue else [11, 10, 10]

    def row(label: object, of: Sequence[Machine]) -> str:
        sums = (f"{sum(_number(ad, name) for ad in of):.0f}" for name in names)
        return f"{label!s:>{label_width}}{' '.join(map(str.rjust, sums, widths))}"

    heading = " " * label_width + " ".join(map(str.rjust, names, widths))
    each = [] if of_queue else [row(ad["Name"], [ad]) for ad in ads]
    totals = ["", heading, "", *each, "", row("Total", ads)]
    return _table(ads, _text("Name"), _text("Machine"), *figures), totals


def of_any_kind(ads: Sequence[Machine]) -> list[str]:
    def target(ad: Machine) -> object:
        return "None" if ad["TargetType"] is UNDEFINED else ad["TargetType"]

    return _table(ads, _text("MyType", 18), _Column("TargetType", target, 18), _text("Name"))
