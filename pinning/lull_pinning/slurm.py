"""Trying flags on a live Slurm, as steps of one job that owns whole nodes."""

import inspect
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from lull_pinning import flags, probe, transcripts
from lull_pinning.comparison import Comparison, compare
from lull_pinning.errors import PinningError
from lull_pinning.readers import lscpu
from lull_pinning.topology import Topology

MODELLED_VERSION = "24.11"

_PROBED = re.compile(rf"{probe.MARK} ([0-9]{{1,6}}) (\S+) ([0-9a-f]+)$", re.MULTILINE)
# Others, such as SLURM_HINT, would act as flags that the simulation has not seen.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


def _run(words: Sequence[str], timeout_s: float) -> subprocess.CompletedProcess[str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("SLURM_", "SRUN_"))
    }
    try:
        return subprocess.run(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except OSError as error:
        raise PinningError(f"{words[0]}: {error.strerror}. Put Slurm's commands on PATH.") from None
    except subprocess.TimeoutExpired:
        raise PinningError(f"{words[0]} took over {timeout_s:g} s. Raise --timeout.") from None


def version_note() -> str:
    version = _run(["srun", "--version"], 30).stdout.strip().rpartition(" ")[2]
    if version.startswith(MODELLED_VERSION):
        return f"This is Slurm {version}."
    return (
        f"This is Slurm {version}, and the simulation is of {MODELLED_VERSION}. Versions pin "
        "differently in some cases, and those count as different here."
    )


def nodes_needed(cases: Sequence[Sequence[str]]) -> int:
    most = 1
    for case in cases:
        with suppress(PinningError):
            most = max(most, flags.parse(case).nodes or 1)
    return most


@contextmanager
def allocation(nodes: int, timeout_s: int) -> Iterator["Job"]:
    """salloc takes its partition, account and time limit from its own SALLOC_* variables."""
    words = ["salloc", "--no-shell", "--exclusive", f"-N{nodes}", f"--immediate={timeout_s}"]
    said = _run([*words, "--job-name=lull-pin-verify"], timeout_s + 30).stderr
    if not (granted := re.search(r"Granted job allocation ([0-9]+)", said)):
        raise PinningError(f"Slurm gave no whole node: {said.strip()[-300:]!r}. See 'sinfo'.")
    try:
        yield Job(granted[1], timeout_s)
    finally:
        _run(["scancel", granted[1]], 30)


class Job:
    def __init__(self, number: str, timeout_s: int) -> None:
        self._srun = ["srun", f"--jobid={number}", "--immediate=10", "-N1"]
        self._timeout_s = timeout_s

    def topology(self) -> Topology:
        """Of its first node, and with that node's name."""
        script = 'echo "$SLURMD_NODENAME"; lscpu -p'
        done = _run([*self._srun, "-n1", "sh", "-c", script], self._timeout_s)
        if done.returncode:
            raise PinningError(f"lscpu failed on the node: {done.stderr.strip()[-300:]!r}.")
        name, _, table = done.stdout.partition("\n")
        return lscpu.read(name, table)

    def verify(
        self, machine: str, topology: Topology, case: Sequence[str], program: Sequence[str]
    ) -> Comparison:
        try:
            step = flags.parse(case)
        except PinningError as error:
            return Comparison(machine, case, topology, "not modelled", [str(error)])
        # Left to itself, srun would take the number of tasks from the job.
        words = [*self._srun, f"-n{step.nodes or 1}", *case]
        try:
            task = ["python3", "-ISc", inspect.getsource(probe), *program]
            done = _run([*words, *task], self._timeout_s)
            found = _PROBED.findall(done.stdout)
            lines = [(int(rank), node, int(mask, 16)) for rank, node, mask in found]
            observed = transcripts.observation(lines, done.stderr, "a task's masks")
        except PinningError as error:
            return Comparison(machine, case, topology, "not run", [str(error)])
        return compare(machine, topology, case, observed)
