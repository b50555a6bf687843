"""Jobs that do nothing, so that only the pool's own cost is left."""

import sys
import time

from harness import Shell, seconds

PROGRAM = "/bin/true"
DESCRIPTION = f"""
    executable = {PROGRAM}
    should_transfer_files = NO
    request_memory = 1
    request_disk = 1
"""


def submit_and_wait_s(shell: Shell, count: int = 1) -> float:
    """From the start of condor_submit to the end of condor_wait."""
    log = shell.folder / f"{time.time_ns()}.log"

    def work() -> None:
        shell.run("condor_submit", "-terse", text=f"{DESCRIPTION}log = {log}\nqueue {count}\n")
        shell.run("condor_wait", str(log))

    taken = seconds(work)
    if log.read_text().count("Normal termination (return value 0)") != count:
        sys.exit(f"Not every job succeeded under {shell.programs}, so there is no figure.")
    return taken
