"""python -m lull_workers.helper NAME [WORD]...

Starts one of the programs that work for a job. A supervisor outlives an upgrade and calls this
with the command line that it was started with, so this path and these names must not change.
"""

import runpy
import sys

_MODULES = {
    "transfer": "lull_workers.transfer.helper",
    "checkpoint": "lull_workers.runtimes.checkpoints.helper",
    "software": "lull_workers.transfer.software.helper",
    "remove-tree": "lull_workers.system.posix.remove_tree",
}

if __name__ == "__main__":
    runpy.run_module(_MODULES[sys.argv.pop(1)], run_name="__main__", alter_sys=True)
