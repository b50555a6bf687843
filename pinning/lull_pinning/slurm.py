"""Trying flags on a live Slurm, as steps of one job that owns whole nodes."""

import inspect
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from lull_pinning import flags, probe, transcripts
from lull_pinning.comparison import Comparison, compare
from lull_pinning.errors import PinningError, output_tail
from lull_pinning.readers import lscpu
from lull_pinning.topology import Topology

MODELLED_VERSION = "24.11"

_PROBED = re.compile(rf"{probe.MARK} ([0-9]{{1,6}}) (\S+) ([0-9a-f]+)$", re.MULTILINE)
_FAILED = re.compile(rf"{probe.MARK} failed: (.*)")
# Others, such as SLURM_HINT, would act as flags that the simulation has not seen.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


def _run(
    words: Sequence[str], timeout_s: float, job: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("SLURM_", "SRUN_"))
    }
    try:
        return subprocess.run(
            words,
            env={**environment, **(job or {})},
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
    version = ""
    with suppress(PinningError):  # each case will say why
        version = _run(["srun", "--version"], 30).stdout.strip().rpartition(" ")[2]
    if not version:
        return "Slurm's version is unknown."
    if version.startswith(MODELLED_VERSION):
        return f"This is Slurm {version}."
    return (
        f"This is Slurm {version}, and the simulation is of {MODELLED_VERSION}. Versions pin "
        "differently in some cases, and those count as different here."
    )


def by_nodes(cases: Sequence[list[str]]) -> dict[int, list[list[str]]]:
    """A step without -N spreads over its whole job, so each size gets a job of its own."""
    groups: dict[int, list[list[str]]] = {}
    for case in cases:
        nodes = 1
        with suppress(PinningError):
            nodes = flags.parse(case).least_nodes
        groups.setdefault(nodes, []).append(case)
    return groups


@contextmanager
def allocation(nodes: int, timeout_s: int) -> Iterator["Job"]:
    """The job that this process is in, or else a new one, for which salloc reads SALLOC_*."""
    if number := os.environ.get("SLURM_JOB_ID"):
        yield _enclosing(number, nodes, timeout_s)
        return
    _check_partition(nodes)
    words = ["salloc", "--no-shell", "--exclusive", f"-N{nodes}", f"--immediate={timeout_s}"]
    output = _run([*words, "--job-name=lull-pin-verify"], timeout_s + 30).stderr
    if not (granted := re.search(r"Granted job allocation ([0-9]+)", output)):
        raise PinningError(
            f"salloc -N{nodes} --exclusive failed: {output_tail(output)}. See 'sinfo'."
        )
    try:
        yield Job(granted[1], nodes, timeout_s)
    finally:
        _run(["scancel", granted[1]], 30)


def _check_partition(nodes: int) -> None:
    """Raises if the partition is too small, since Slurm might keep the job waiting."""
    named = os.environ.get("SALLOC_PARTITION")
    listed = _run(["sinfo", "-h", "-o", "%P %D"], 30).stdout
    sizes = [
        int(count)
        for name, default, count in re.findall(r"([^\s*]+)(\*?) ([0-9]+)", listed)
        if (name in named.split(",") if named else default)
    ]
    if sizes and max(sizes) < nodes:
        raise PinningError(
            f"This needs {nodes} nodes, and the partition has {max(sizes)}. "
            "Lower -N, or set SALLOC_PARTITION."
        )


def _enclosing(number: str, wanted: int, timeout_s: int) -> "Job":
    advice = f"Run this outside the job, or in one from 'salloc -N{wanted} --exclusive'."
    shown = _run(["squeue", "-h", f"--jobs={number}", "--states=running", "-o", "%D %C %N"], 30)
    if not (job := re.fullmatch(r"([0-9]+) ([0-9]+) (\S+)", shown.stdout.strip())):
        raise PinningError(f"SLURM_JOB_ID names job {number}, which is not running. {advice}")
    if (nodes := int(job[1])) < wanted:
        raise PinningError(f"This needs {wanted} nodes, and job {number} has {nodes}. {advice}")
    listed = _run(["sinfo", "-h", "-N", f"--nodes={job[3]}", "-o", "%N %c"], 30).stdout
    sizes = dict(re.findall(r"(\S+) ([0-9]+)", listed))  # a node is listed for each partition
    if int(job[2]) < sum(map(int, sizes.values())):
        raise PinningError(f"Job {number} has only a part of its nodes' CPUs. {advice}")
    return Job(number, nodes, timeout_s)


class Job:
    def __init__(self, number: str, nodes: int, timeout_s: int) -> None:
        self._nodes, self._timeout_s = nodes, timeout_s
        # As in salloc's shell, so that srun needs no flags but those under test.
        self._variables = {"SLURM_JOB_ID": number, "SLURM_JOB_NUM_NODES": str(nodes)}

    def _srun(self, *words: str) -> subprocess.CompletedProcess[str]:
        return _run(["srun", "--immediate=10", *words], self._timeout_s, self._variables)

    def topologies(self) -> list[Topology]:
        """Each node's topology, with the node's name."""
        return [self._topology(node) for node in range(self._nodes)]

    def _topology(self, node: int) -> Topology:
        script = 'echo "$SLURMD_NODENAME"; lscpu -p'
        done = self._srun("-N1", "-n1", f"--relative={node}", "sh", "-c", script)
        if done.returncode:
            raise PinningError(f"lscpu failed on the node: {output_tail(done.stderr)}.")
        name, _, table = done.stdout.partition("\n")
        return lscpu.read(name, table)

    def verify(
        self, machine: str, topology: Topology, case: Sequence[str], program: Sequence[str]
    ) -> Comparison:
        try:
            flags.parse(case)
        except PinningError as error:
            return Comparison(machine, case, topology, "not modelled", [str(error)])
        try:
            done = self._srun(*case, "python3", "-ISc", inspect.getsource(probe), *program)
            if failed := _FAILED.search(done.stderr):
                raise PinningError(f"{failed[1]}. Check --program.")
            found = _PROBED.findall(done.stdout)
            lines = [(int(rank), node, int(mask, 16)) for rank, node, mask in found]
            observed = transcripts.observation(lines, done.stderr, "a task's masks")
        except PinningError as error:
            return Comparison(machine, case, topology, "not run", [str(error)])
        return compare(machine, topology, case, observed, self._nodes)
