"""Jobs that do nothing, so that only the pool's own cost is left."""

import sys
import time

from harness import Shell, seconds

PATIENCE_S = 600
PROGRAM = "/bin/true"
DESCRIPTION = f"""
    executable = {PROGRAM}
    should_transfer_files = NO
    request_memory = 1
    request_disk = 1
"""


def submit_and_wait_s(shell: Shell, count: int = 1, more: str = "") -> float:
    """From the start of condor_submit until the job log has the last job's end."""
    log = shell.folder / f"{time.time_ns()}.log"

    def work() -> None:
        text = f"{DESCRIPTION}{more}\nlog = {log}\nqueue {count}\n"
        shell.run("condor_submit", "-terse", text=text)
        deadline, ended = time.monotonic() + PATIENCE_S, 0
        with log.open() as events:
            while ended < count and time.monotonic() < deadline:
                time.sleep(0.002 if count == 1 else 0.01)
                ended += sum(line.startswith("005 (") for line in events)

    taken = seconds(work)
    shell.run("condor_wait", "-wait", "10", str(log))
    if log.read_text().count("Normal termination (return value 0)") != count:
        sys.exit(f"Not every job succeeded under {shell.programs}, so there is no figure.")
    return taken
