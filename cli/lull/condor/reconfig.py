"""condor_reconfig"""

from lull.condor import flags
from lull.condor.flags import CommandLine, Flag
from lull.home import LOCAL_POOL, Home
from lull.local.pool import LocalPool
from lull.session import tell_on_stderr

FLAGS = (Flag("all", "Accepted; every desktop of the pool on this machine is reconfigured"),)


def main() -> None:
    flags.run("condor_reconfig [options]", FLAGS, _reconfigure)


def _reconfigure(line: CommandLine) -> None:
    """The files are read and checked here, so a bad one never reaches a worker."""
    if line.words:
        raise flags.UsageError("it takes no names: every desktop of the pool is reconfigured.")
    home = Home.default()
    home.token(LOCAL_POOL)  # says so if the pool is down
    pool = LocalPool(home, tell_on_stderr)
    pool.info()
    pool.up(None, {})
    print('Sent "Reconfig" command to local master')
