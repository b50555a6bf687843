"""condor_reconfig"""

import os

from lull.condor import flags
from lull.condor.flags import CommandLine, Flag
from lull.home import Home
from lull.local import setup
from lull.local.plan import Plan
from lull.local.pool import LocalPool
from lull.session import tell_on_stderr
from lull_formats.errors import LullError, did_you_mean

FLAGS = (
    flags.POOL,
    Flag("all", "Every desktop of the pool on this machine, as without a name"),
    Flag("name", "Only this desktop; may be repeated", ("machine",)),
    Flag("daemon", "master or startd, which are one here", ("name",)),
    Flag("master", "As -daemon master"),
    Flag("startd", "As -daemon startd"),
)


def main() -> None:
    flags.run("condor_reconfig [options] [machine ...]", FLAGS, _reconfigure)


def _reconfigure(line: CommandLine) -> None:
    """The files are read and checked here, so a bad one never reaches a worker."""
    daemon = (line.value("daemon") or ("startd" if line.has("startd") else "master")).lower()
    if daemon not in ("master", "startd"):
        raise flags.UsageError(f"Lull has no daemon '{daemon}'. Leave out -daemon.")
    home = Home.default()
    token = home.token(line.value("pool"))  # says so if the pool is down
    pool = LocalPool(home, tell_on_stderr, token.pool)
    pool.info()
    plan = Plan.read(pool.folders)
    known = list(plan.desktops)
    named = [desktop_called(word, known, daemon) for word in (*line.all("name"), *line.words)]
    targets = known if line.has("all") else list(dict.fromkeys(named))
    try:
        for file in filter(None, (plan.config_file, *plan.desktops.values())):
            if not os.path.exists(file):
                raise LullError(f"{file} is gone. Put it back.")
        setup.read_settings(plan, targets)
    except LullError as error:
        raise LullError(f"{error} The old settings stay.") from None
    pool.up(None, {}, only=targets)
    for target in [f"{daemon} {name}" for name in targets] or [f"local {daemon}"]:
        print(f'Sent "Reconfig" command to {target}')


def desktop_called(word: str, known: list[str], daemon: str) -> str:
    """Host names have no case, and `slot1@NAME` is what condor_status shows."""
    name = word.rpartition("@")[2]
    for candidate in sorted(known, key=lambda one: one != name):
        if candidate.lower() == name.lower():
            return candidate
    advice = did_you_mean(name, known, f"The pool on this machine has {', '.join(known)}.")
    raise LullError(f"Can't find address for {daemon} {word}. {advice}")
