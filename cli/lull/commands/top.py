"""lull top"""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from lull.client.console import duration, ending_signals, is_terminal
from lull.client.records import Job, Machine
from lull.client.session import Session, open_session
from lull.commands.common import json_option, pool_option, print_json, table_lines
from lull_events.model import ids, queue_counts
from lull_events.model.records import Status
from lull_events.store.connection import PoolDown
from lull_formats.errors import printable

_STATES: tuple[Status, ...] = ("running", "suspended", "idle", "held")
_MACHINE = ("Machine", "State", "Activity", "NumJobs", "FreeCpus", "Cpus", "LoadAvg")
_MOST_JOBS = 100
_BAR_WIDTH = 10


class Frame(NamedTuple):
    pool: str
    jobs: dict[str, int]
    machines: list[dict[str, object]]
    users: dict[str, dict[str, int]]
    running: list[dict[str, object]]  # the oldest first


def _read(session: Session) -> Frame:
    """Reads the pool. Waiting jobs are counted by cluster, so a long queue costs little."""
    view = session.view()
    users = queue_counts.by_user(view.state)
    placed = [
        Job(view.state.clusters[ids.split_id(record.id)[0]], record)
        for record in view.state.jobs.values()
        if record.attempt
    ]
    placed.sort(key=lambda job: -job.run_time_s)
    names = ("id", "owner", "status", "machine", "run_time_s", "command")
    return Frame(
        session.token.pool,
        {state: sum(tally[state] for tally in users.values()) for state in _STATES},
        [{name: m[name] for name in _MACHINE} for m in map(Machine, view.machine_ads())],
        {user: {state: tally[state] for state in _STATES} for user, tally in users.items()},
        [{name: getattr(job, name) for name in names} for job in placed[:_MOST_JOBS]],
    )


def _lines(frame: Frame, height: int | None = None) -> Iterator[str]:
    counts = ", ".join(f"{count} {state}" for state, count in frame.jobs.items())
    yield f"Pool {frame.pool} at {time.strftime('%H:%M:%S')}: {counts}"
    machines = [
        (m["Machine"], m["State"], m["Activity"], m["NumJobs"], _cpus_in_use(m), m["LoadAvg"])
        for m in frame.machines
    ]
    users = [(user, *tally.values()) for user, tally in frame.users.items()]
    jobs = [
        (*map(j.get, ("id", "owner", "status", "machine")), _run_time(j), j["command"])
        for j in frame.running
    ]
    tables = [
        table_lines(("MACHINE", "STATE", "ACTIVITY", "JOBS", "CPUS IN USE", "LOAD"), machines),
        table_lines(("USER", *map(str.upper, _STATES)), users),
        table_lines(("ID", "OWNER", "STATE", "MACHINE", "RUN TIME", "COMMAND"), jobs),
    ]
    tables = [table for table in tables if table]
    room = (height or sys.maxsize) - 1 - len(tables)
    for index, table in enumerate(tables):  # none may crowd out those below it
        share = max(room // (len(tables) - index), room - sum(map(len, tables[index + 1 :])), 3)
        if len(table) > share:
            table[share - 1 :] = [f"... and {len(table) - share + 1} more"]
        room -= len(table)
        yield from ("", *table)


def _run_time(job: dict[str, object]) -> str:
    return duration(float(str(job["run_time_s"])))


def _cpus_in_use(machine: dict[str, object]) -> str:
    total = int(str(machine["Cpus"]))
    used = total - int(str(machine["FreeCpus"]))
    filled = -(-used * _BAR_WIDTH // total) if total else 0
    return f"[{'#' * filled:<{_BAR_WIDTH}}] {used} of {total}"


@contextlib.contextmanager
def _keyboard() -> Iterator[Callable[[float], bytes]]:
    """Yields a function that waits up to a number of seconds for a key."""
    if sys.platform == "win32":
        import msvcrt

        def key(wait_s: float) -> bytes:
            deadline = time.monotonic() + wait_s
            while not msvcrt.kbhit() and time.monotonic() < deadline:
                time.sleep(0.05)
            return msvcrt.getch() if msvcrt.kbhit() else b""

        yield key
        return
    import termios
    import tty

    inputs = [0] if os.isatty(0) else []
    with contextlib.ExitStack() as stack:
        if inputs:
            stack.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
            tty.setcbreak(0)
        # The end of input, as from a terminal that has gone, counts as q.
        yield lambda s: (os.read(0, 64) or b"q") if select.select(inputs, [], [], s)[0] else b""


def _draw(session: Session, frame: Frame, interval_s: float) -> None:
    from rich.live import Live
    from rich.text import Text

    for number in ending_signals():  # so that the screen is restored
        signal.signal(number, signal.default_int_handler)
    with _keyboard() as key, Live(screen=True, auto_refresh=False) as live:
        footer = "q quits"
        while True:
            text = "\n".join([*_lines(frame, live.console.height - 2), "", footer])
            live.update(Text.from_ansi(text, no_wrap=True, overflow="ellipsis"), refresh=True)
            if b"q" in key(interval_s):
                return
            try:
                frame, footer = _read(session), "q quits"
            except PoolDown as down:
                footer = f"Out of date: {printable(str(down))}"


@click.command()
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    default=1,
    metavar="SECONDS",
    help="The time between updates. Default: 1.",
)
@json_option
@pool_option
def top(interval: float, as_json: bool) -> None:
    """Watch the desktops, the users and the running jobs. Without a terminal it prints once."""
    session = open_session()
    frame = _read(session)
    if as_json:
        print_json(frame._asdict())
    elif is_terminal(sys.stdout):
        with contextlib.suppress(KeyboardInterrupt):
            _draw(session, frame, interval)
    else:
        print("\n".join(_lines(frame)))
