"""Where stock Slurm 24.11 pins the tasks of one step, in a job that owns whole nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lull_pinning import flags
from lull_pinning.allocation import step_cores, task_count, task_nodes
from lull_pinning.binding import bind
from lull_pinning.errors import PinningError, Refusal, quoted
from lull_pinning.topology import Topology

GPUS_ASSUMED = (
    "This assumes that the site's gres.conf ties no cores to the GPUs or other devices. Where it "
    "does, by Cores= or AutoDetect, Slurm takes the cores near the step's devices first."
)


@dataclass(frozen=True)
class Placement:
    """`masks` and `task_nodes` are in the order of the tasks. Bit i of a mask is CPU i."""

    topology: Topology
    masks: list[int]
    task_nodes: list[int]
    notes: list[str]

    @cached_property
    def nodes(self) -> list[dict[int, int]]:
        """For each node, the mask of each of its tasks."""
        nodes: list[dict[int, int]] = [{} for _ in range(max(self.task_nodes) + 1)]
        for task, node in enumerate(self.task_nodes):
            if self.masks[task]:  # in what was observed, a task may be missing
                nodes[node][task] = self.masks[task]
        return nodes


def simulate(topology: Topology, args: Sequence[str], nodes: int | None = None) -> Placement:
    """The step runs on `nodes` such machines, unless -N among the flags says how many.

    Without either, there is one, or as many as -n and --ntasks-per-node call for.
    """
    if nodes is not None and not (isinstance(nodes, int) and 1 <= nodes <= flags.MAX_COUNT):
        raise PinningError(f"nodes is a number from 1 to {flags.MAX_COUNT}, not {quoted(nodes)}.")
    step = flags.parse(args)
    step.check()
    check_threads(topology, step)
    nodes = step.nodes or nodes or step.least_nodes
    if (tasks := task_count(topology, step, nodes)) > flags.MAX_COUNT:
        raise PinningError(f"these flags start {tasks} tasks, over {flags.MAX_COUNT}. Lower -N.")
    node_of_task = task_nodes(topology, step, tasks, min(nodes, tasks))
    counts = Counter(node_of_task)
    # Nodes with as many tasks are alike. Slurm allocates on all of them before it binds on any.
    cores = {count: step_cores(topology, step, count) for count in dict.fromkeys(counts.values())}
    masks = {count: bind(topology, step, cores[count], count) for count in cores}
    waiting = {node: iter(masks[count]) for node, count in counts.items()}

    notes = list(step.notes)
    if step.gpus and any(len(some) < len(topology.cores) for some in cores.values()):
        notes.append(GPUS_ASSUMED)
    if step.tasks_per_node and max(counts.values()) > step.tasks_per_node:
        notes.append(
            f"srun goes beyond --ntasks-per-node={step.tasks_per_node}, since it has {tasks} tasks "
            f"to place on {nodes} node{'s' * (nodes > 1)}."
        )
    if step.fills and not (step.tasks or step.tasks_per_node):
        notes.append(f"With -c and no -n, srun starts as many tasks as fit: {tasks}.")
    if tasks < nodes:
        notes.append(f"There are fewer tasks than nodes, so the step uses {tasks} of the {nodes}.")
    if oddities := topology.oddities():
        notes.append(
            f"Slurm's answer is unrecorded for a machine with {' and '.join(oddities)}. "
            "This answer extends Slurm's rules for regular machines."
        )
    return Placement(topology, [next(waiting[node]) for node in node_of_task], node_of_task, notes)


def check_threads(topology: Topology, step: flags.Step) -> None:
    if (threads := step.threads_per_core) and threads > topology.threads_per_core:
        raise Refusal(
            "too-many-threads",
            f"--threads-per-core={threads} is above the machine's {topology.threads_per_core}.",
        )
