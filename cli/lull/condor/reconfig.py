"""condor_reconfig"""

import os

from lull.admin.join import joining
from lull.admin.pool.layout import PoolLayout
from lull.client.console import require_linux
from lull.client.session import notify_on_stderr, warn_on_stderr
from lull.client.user_folder import UserFolder, named_pool
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag
from lull_formats.errors import InputError, LullError, did_you_mean

FLAGS = (
    flags.POOL,
    Flag("all", "Every desktop of the pool on this machine (the default)"),
    Flag("name", "Only this desktop; may be repeated", ("machine",)),
    Flag("daemon", "master or startd; Lull has one daemon for both", ("name",)),
    Flag("master", "As -daemon master"),
    Flag("startd", "As -daemon startd"),
)


def main() -> None:
    flags.run("condor_reconfig [options] [machine ...]", FLAGS, _reconfigure)


def _reconfigure(line: CommandLine) -> None:
    """Reads and checks the files here, so that a bad one never reaches a worker."""
    daemon = (line.value("daemon") or ("startd" if line.has("startd") else "master")).lower()
    if daemon not in ("master", "startd"):
        raise flags.UsageError(f"Lull has no daemon '{daemon}'. Leave out -daemon.")
    home = UserFolder.default()
    wanted = line.value("pool") or named_pool()
    machines = joining.JoinedMachine.all(wanted)
    if machines and not any(folder.exists() for folder in home.local_pools()):
        return _reconfigure_joined(machines, line, daemon)
    require_linux("a pool's server")
    from lull.admin.pool import setup
    from lull.admin.pool.lifecycle import LocalPool

    pool = LocalPool(home, notify_on_stderr, home.choose(wanted))
    if not pool.folders.root.exists():
        raise LullError(f"the settings of pool '{pool.name}' are on its server. Run this there.")
    layout = PoolLayout.read(pool.folders)
    if layout.sharing and (line.words or line.has("name")):
        raise LullError(
            "the server sends its policy to all machines at once, so name none. "
            "For a machine's own local.conf, run condor_reconfig there, as root."
        )
    home.token(pool.name)  # raises if the pool is down
    pool.info()
    if pool.is_closed:
        advice = "Change settings on the active one, which 'lull server status' names."
        raise LullError(f"this server is not serving the pool. {advice}")
    known = list(layout.desktops)
    named = [desktop_called(word, known, daemon) for word in (*line.all("name"), *line.words)]
    targets = known if line.has("all") else list(dict.fromkeys(named))
    try:
        for file in filter(None, (layout.config_file, *layout.desktops.values())):
            if not os.path.exists(file):
                raise LullError(f"{file} is gone. Put it back.")
        setup.read_settings(layout, targets)
    except LullError as error:
        raise LullError(f"{error} The old settings stay.") from None
    pool.up(None, {}, only=targets)
    for target in [f"{daemon} {name}" for name in targets] or [f"local {daemon}"]:
        print(f'Sent "Reconfig" command to {target}')


def _reconfigure_joined(
    machines: list[joining.JoinedMachine], line: CommandLine, daemon: str
) -> None:
    if line.words or line.has("name", "all"):
        raise flags.UsageError("from a desktop, only that desktop can be reconfigured.")
    for machine in machines:
        try:
            warnings = joining.reconfigure(machine)
        except InputError as error:
            raise LullError(f"{error} The old settings stay.") from None
        warn_on_stderr(*warnings)
    print(f'Sent "Reconfig" command to local {daemon}')


def desktop_called(word: str, known: list[str], daemon: str) -> str:
    """Finds a desktop by its name in any case, also as condor_status shows it: `slot1@NAME`."""
    name = word.rpartition("@")[2]
    for candidate in sorted(known, key=lambda one: one != name):
        if candidate.lower() == name.lower():
            return candidate
    advice = did_you_mean(name, known, f"The pool on this machine has {', '.join(known)}.")
    raise LullError(f"Can't find address for {daemon} {word}. {advice}")
