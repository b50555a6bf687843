"""condor_config_val: it reads the file in CONDOR_CONFIG, or this desktop's own settings."""

import os
import sys
from pathlib import Path

from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError
from lull_events import host
from lull_formats.config import Config

FLAGS = (
    flags.POOL,
    Flag("name", "The files of this desktop of the pool on this machine", ("machine",)),
    Flag("startd", "Accepted: a desktop has one set of settings"),
    Flag("verbose", "Also show where each value is set"),
    Flag("raw", "Do not expand macros"),
    Flag("dump", "Show every setting whose name holds one of the words"),
)


def main() -> None:
    flags.run("condor_config_val [options] name ...", FLAGS, _show)


def _of_this_machine(pool: str | None) -> Config | None:
    from lull.home import named_pool
    from lull.sharing.joining import Seat
    from lull_workers import pool_policy

    seat = next((seat for seat in Seat.all() if (pool or named_pool()) in (None, seat.pool)), None)
    return pool_policy.stored_in(seat.path).config() if seat else None


def _of_environment(pool: str | None) -> Config:
    if "CONDOR_CONFIG" not in os.environ and (joined := _of_this_machine(pool)):
        return joined
    config = Config(os.environ, host.detected())
    if (file := os.environ.get("CONDOR_CONFIG", "ONLY_ENV")) != "ONLY_ENV":
        config.read(Path(file))
    config.read_environment()
    return config


def _of_desktop(name: str, pool: str | None) -> Config:
    from lull.condor.reconfig import desktop_called
    from lull.home import Home
    from lull.local import setup
    from lull.local.plan import Folders, Plan

    home = Home.default()
    plan = Plan.read(Folders(home.folder(home.token(pool).pool)))
    return setup.config_of(plan, desktop_called(name, list(plan.desktops), "startd"))


def _show(line: CommandLine) -> int:
    if not (line.words or line.has("dump")):
        raise UsageError("no setting is named. Try: condor_config_val START")
    desktop = line.value("name")
    config = (
        _of_desktop(desktop, line.value("pool")) if desktop else _of_environment(line.value("pool"))
    )
    names = line.words
    if line.has("dump"):
        defined = sorted(config.macros.definitions.items())
        names = [d.name for key, d in defined if any(w.lower() in key for w in names or [""])]
    status = 0
    for name in names:
        definition = config.definition(name)
        value = definition.text if definition and line.has("raw") else config.value(name)
        if not (definition and (value or line.has("dump"))):
            print(f"Not defined: {name}", file=sys.stderr)
            status = 1
            continue
        print(f"{definition.name} = {value}" if line.has("verbose", "dump") else value)
        if line.has("verbose"):
            print(f" # at: {definition.origin}\n # raw: {definition.name} = {definition.text}\n")
    return status
