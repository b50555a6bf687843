"""The memory of Redis, the scheduler and the projections together, beside HTCondor's schedd's.

The jobs are distinct items, and go through every state in which they can wait. A figure is resident
memory, in which a page that several processes share counts for each.
"""

import argparse
import os
import pwd
import sys
import time
from collections.abc import Iterator

from harness import Shell, running_htcondor, running_lull
from races.long_queue import CONFIG, HTCONDOR_CONFIG, SWEEP
from races.scores import verdict

MOST_OF_SCHEDDS, MOST_MB_FOR_MILLION = 0.5, 1000
ITEMS_PER_CLUSTER = 250_000  # a million of these would not fit into one request
RESTING_S = 12  # after which Redis has returned what the submission needed on its way
LULL = ("redis-server", "lull_services.scheduler", "lull_services.projections")
COMMANDS = {
    "held": ("condor_hold", "-all"),
    "edited": ("condor_qedit", pwd.getpwuid(os.getuid()).pw_name, "RequestMemory", "256"),
    "released": ("condor_release", "-all"),
    "removed": ("condor_rm", "-all"),
}


def states(shell: Shell, jobs: int, log: str) -> Iterator[str]:
    for first in range(0, jobs, ITEMS_PER_CLUSTER):
        numbers = range(first, min(first + ITEMS_PER_CLUSTER, jobs))
        items = (f"samples/{n * 7919 % jobs:07}.dat {n * 104_729}\n" for n in numbers)
        (shell.folder / "items.txt").write_text("".join(items))
        shell.run("condor_submit", "-terse", text=log + SWEEP)
    time.sleep(RESTING_S)
    if f" {jobs} idle".encode() not in shell.run("condor_q", "-totals"):
        sys.exit(f"condor_q does not show {jobs} idle jobs, so there is no figure.")
    yield "idle"
    for state, command in COMMANDS.items():
        shell.run(*command)
        yield state


def of_lull(jobs: int) -> dict[str, float]:
    found = {}
    with running_lull(2, CONFIG) as shell:
        for state in states(shell, jobs, "log = sweep.log"):
            shell.run("condor_history", "-limit", "1")  # waits for that view
            time.sleep(1)
            parts = [shell.process(name).memory_info().rss / 1e6 for name in LULL]
            found[state] = sum(parts)
            print(f"  {state:<9} {sum(parts):>6.0f} = {' + '.join(f'{mb:.0f}' for mb in parts)}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    jobs = parser.parse_args().jobs
    with running_htcondor(2, HTCONDOR_CONFIG, "stock") as shell:
        next(states(shell, jobs, ""))  # idle jobs, which take it the least
        schedd = shell.process("condor_schedd").memory_info().rss / 1e6
    print(f"{jobs:,} jobs. MB of the schedd: {schedd:.0f}. Of Redis, scheduler and projections:")
    share = max(of_lull(jobs).values()) / schedd
    claim = f"{share:.2f} of the schedd's in the worst state, at most {MOST_OF_SCHEDDS}"
    met = verdict(share <= MOST_OF_SCHEDDS, claim)
    print(f"{jobs * 10:,} jobs:")
    most = max(of_lull(jobs * 10).values())
    met &= verdict(most <= MOST_MB_FOR_MILLION, f"{most:.0f} MB, at most {MOST_MB_FOR_MILLION:,}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
