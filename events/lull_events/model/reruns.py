"""What a rerun adds to its jobs' ads, and the command that a page's rerun stands for."""

import shlex
from collections.abc import Iterable

REPEATS = "RerunOf"  # the cluster that they repeat
LEAST_MEMORY = "RerunMemory"  # in MB, which also holds for later reruns


def command(cluster: int, memory_mb: int | None = None, missing: Iterable[str] = ()) -> str:
    memory = ["--raise-memory", f"{memory_mb}MB"] if memory_mb else []
    given = [f"{name}=VALUE" for name in missing]
    return shlex.join(["lull", "rerun", str(cluster), "--failed", *memory, *given])
