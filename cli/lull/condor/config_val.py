"""condor_config_val: it reads the file in CONDOR_CONFIG, or else the settings on this machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lull.client.console import require_linux
from lull.client.user_folder import NoPool, UserFolder, named_pool
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError
from lull_events.host import this_machine
from lull_formats.config import Config, desktop_config
from lull_formats.config.published import BASE_POLICY
from lull_formats.errors import LullError, excerpt

if TYPE_CHECKING:
    from lull.admin.pool.layout import PoolLayout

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
    """The server's settings, or else a joined desktop's, or else a personal pool's."""
    from lull.admin.join.joining import JoinedMachine
    from lull_workers.membership import pool_policy

    layout = _own_layout(pool)
    if layout and layout.sharing and layout.config_file:
        files = [Path(layout.config_file)]
        return desktop_config(
            BASE_POLICY, files, os.environ, this_machine.detected(), is_default=True
        )
    for machine in JoinedMachine.all(pool or named_pool()):
        return pool_policy.stored_in(machine.path).config(pool_policy.variables_in(machine.path))
    if layout:
        from lull.admin.pool import setup  # which needs Linux

        return setup.config_of(
            layout, next(iter(layout.desktops)) if len(layout.desktops) == 1 else None
        )
    return None


def _own_layout(pool: str | None) -> "PoolLayout | None":
    from lull.admin.pool.layout import Folders, PoolLayout

    home = UserFolder.default()
    with suppress(NoPool, PermissionError):  # the latter in somebody else's home
        if any(folder.exists() for folder in home.local_pools()):
            folder = home.folder(home.choose(pool))
            return PoolLayout.read(Folders(folder)) if folder.exists() else None
    return None


def settings_here(pool: str | None) -> Config:
    if "CONDOR_CONFIG" not in os.environ and (found := _of_this_machine(pool)):
        return found
    config = Config(os.environ, this_machine.detected())
    if (file := os.environ.get("CONDOR_CONFIG", "ONLY_ENV")) != "ONLY_ENV":
        config.read(Path(file))
    config.read_environment()
    return config


def _of_desktop(name: str, pool: str | None) -> Config:
    require_linux("asking for a desktop by name")
    from lull.admin.pool import setup
    from lull.admin.pool.layout import Folders, PoolLayout
    from lull.condor.reconfig import desktop_called

    home = UserFolder.default()
    layout = PoolLayout.read(Folders(home.folder(home.choose(pool))))
    if not layout.desktops:
        cause = f"in a shared pool, only {excerpt(name)} itself knows all of its settings"
        raise LullError(f"{cause}. Run this there, without -name.")
    return setup.config_of(layout, desktop_called(name, list(layout.desktops), "startd"))


def _show(line: CommandLine) -> int:
    if not (line.words or line.has("dump")):
        raise UsageError("no setting is named. Try: condor_config_val START")
    desktop = line.value("name")
    config = (
        _of_desktop(desktop, line.value("pool")) if desktop else settings_here(line.value("pool"))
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
