"""The submit commands that start several pinned tasks. They are srun's flags, by their names."""

import re
from collections.abc import Iterable, Set
from functools import partial

from lull_formats.classad import quote
from lull_formats.errors import InputError, Origin, excerpt
from lull_formats.submit.commands import Commands, Rule

PIN_FLAGS = "PinFlags"
PINNING_COMMANDS = (
    *("ntasks", "cpus_per_task", "cpu_bind", "distribution", "hint"),
    *("threads_per_core", "ntasks_per_core", "ntasks_per_socket"),
)
_PER_NODE = "ntasks_per_node"


def pinning_rules(names: Iterable[str], macros: Set[str]) -> list[Rule]:
    """The rules for pinning. An HTCondor file may use `ntasks` and the like as its own macros."""
    given = set(names).intersection((*PINNING_COMMANDS, _PER_NODE))
    if "cpu_bind" in given or given - macros:
        return [partial(_pinning, (*PINNING_COMMANDS, *{_PER_NODE} - macros))]
    return [_only_a_macro] if "ntasks" in given else []


def sbatch_warnings(text: str, file: str) -> list[str]:
    """A warning if the file has lines from a Slurm script, which are only comments here."""
    if not (found := re.search(r"^#SBATCH\s+-", text, re.MULTILINE)):
        return []
    origin = Origin(file, text.count("\n", 0, found.start()) + 1)
    advice = "Use commands such as ntasks, cpus_per_task and request_memory."
    return [f"{origin}: #SBATCH lines are comments in a submit file, and ask for nothing. {advice}"]


def _only_a_macro(job: Commands) -> dict[str, str]:
    job.warn("ntasks", "ntasks is used as a macro, so it starts no tasks. For that, add cpu_bind.")
    return {}


def _flag(job: Commands, command: str, text: str) -> str:
    if len(text.split()) > 1:
        raise InputError(f"{excerpt(text)} is not one word", "Leave out the spaces.")
    flag = f"--{command.replace('_', '-')}={text}"
    job.submitter.check_pinning(flag)
    return flag


def _pinning(names: Iterable[str], job: Commands) -> dict[str, str]:
    flags = {name: job.get(name, partial(_flag, job, name), "") for name in names}
    if flags.get(_PER_NODE):
        job.submitter.check_pinning(" ".join(filter(None, flags.values())))
    # On a job's one machine it only stands in for ntasks.
    per_node = flags.pop(_PER_NODE, "").replace("-per-node", "")
    flags["ntasks"] = flags["ntasks"] or per_node
    if not (joined := " ".join(filter(None, flags.values()))):
        return {}
    job.submitter.check_pinning(joined)
    if job.get("request_cpus", str, ""):
        return {PIN_FLAGS: quote(joined)}
    tasks, each = (flags[name].partition("=")[2] for name in ("ntasks", "cpus_per_task"))
    cpus = int(tasks or 1) * int(each or 1)
    return {PIN_FLAGS: quote(joined), "RequestCpus": str(cpus)}
