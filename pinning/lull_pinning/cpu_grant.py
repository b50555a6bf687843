"""Which of a desktop's CPUs a pinned job gets. Its tasks are then placed as if those were a node.

Topologies and flags are text here, as they are in ads.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import chain

from lull_pinning import compact, flags
from lull_pinning.allocation import step_cores, task_nodes
from lull_pinning.errors import PinningError
from lull_pinning.flags import Explicit, Step
from lull_pinning.simulation import simulate
from lull_pinning.topology import MAX_CPUS, Topology, cpu_mask

MAX_FLAGS_CHARACTERS = 2000


def job_args(job_flags: str) -> list[str]:
    """A job has one task unless it says otherwise, whereas srun would fill the node."""
    return ["--ntasks=1", *job_flags.split()]


def job_step(job_flags: str) -> Step:
    """Raises PinningError for what no desktop could run."""
    if len(job_flags) > MAX_FLAGS_CHARACTERS:
        raise PinningError(f"a job's pinning may have at most {MAX_FLAGS_CHARACTERS} characters.")
    step = flags.parse(job_args(job_flags))
    step.check()
    if others := flags.options(job_args(job_flags))[1]:  # which only a simulation may pass over
        raise PinningError(f"a job's pinning cannot honour {others[0].name}. Leave it out.")
    if (step.nodes or 1) > 1:
        raise PinningError("a job runs on one machine, so --nodes can only be 1.")
    if step.least_nodes > 1:
        raise PinningError("a job runs on one machine, so ntasks cannot exceed ntasks_per_node.")
    listed = len(step.binding.entries) if isinstance(step.binding, Explicit) else 0
    if max((step.tasks or 1) * step.cpus_per_task, listed) > MAX_CPUS:
        raise PinningError(f"no machine has more than {MAX_CPUS} CPUs. Ask for fewer.")
    return step


def cpus_of(topology: str) -> int:
    """The topology's CPUs as a mask, which is empty if the text describes no machine."""
    try:
        return compact.read(topology).mask if topology else 0
    except PinningError:
        return 0


@lru_cache(maxsize=1024)
def grant(topology: str, taken: int, job_flags: str) -> str:
    """Whole cores, none of which has a CPU in `taken`. Empty if the job does not fit."""
    try:
        machine = compact.read(topology)
        part = machine.part(_choose(machine, taken, job_step(job_flags)))
        simulate(part, job_args(job_flags))
    except PinningError:
        return ""
    return "" if part.mask & taken else compact.write(part)


def _choose(machine: Topology, taken: int, step: Step) -> int:
    tasks = step.tasks or 1
    cores = [cpu_mask(core) for core in machine.cores]
    free = machine.part(sum(core for core in cores if not core & taken))
    task_nodes(free, step, tasks, 1)
    if isinstance(step.binding, Explicit) and step.binding.kind != "none":
        if step.binding.kind != "cpus":
            return machine.mask  # as in Slurm, naming NUMA domains needs the whole node
        return _around(free, step, set(step.binding.entries))
    if step.binding == "cores" and not step.exact and tasks <= len(cores):
        # On a node of its own, such a step has a core for each task.
        step = replace(step, tasks_per_core=step.tasks_per_core or 1)
    return cpu_mask(chain(*step_cores(free, replace(step, exact=True), tasks)))


def _around(free: Topology, step: Step, named: set[int]) -> int:
    """The cores of the named CPUs, and as many others as the tasks need."""
    chosen, lacking = 0, (step.tasks or 1) * step.cpus_per_task
    is_named = {core: any(cpu_mask(core) & mask for mask in named) for core in free.cores}
    for core in sorted(free.cores, key=lambda core: not is_named[core]):
        if is_named[core] or lacking > 0:
            chosen |= cpu_mask(core)
            lacking -= step.usable(len(core))
    return chosen
