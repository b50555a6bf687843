"""condor_version"""

from importlib.metadata import version

from lull.condor import flags
from lull.condor.flags import CommandLine
from lull_events import host
from lull_formats.macros import HTCONDOR_VERSION


def main() -> None:
    flags.run("condor_version", (), _show)


def _show(line: CommandLine) -> None:
    """Tools read the first number to learn which flags they may use."""
    print(f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} Lull {version('lull-pool')} $")
    print(f"$CondorPlatform: {host.arch()}-{host.opsys()} $")
