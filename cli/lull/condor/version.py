"""condor_version"""

from lull.condor import flags


def main() -> None:
    flags.run("condor_version", (), lambda line: print(flags.version()))
