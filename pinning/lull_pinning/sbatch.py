"""What a job's #SBATCH lines hand down to its srun. As in Slurm, they do so through variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lull_pinning import flags, srun
from lull_pinning.allocation import task_count, task_nodes, usable_cpus
from lull_pinning.errors import NotModelled, PinningError, Refusal
from lull_pinning.shell import Variables
from lull_pinning.simulation import check_threads
from lull_pinning.topology import Topology

# The variable from which srun takes an option that its own flags lack.
_READ = {
    "--nodes": "SLURM_JOB_NUM_NODES",
    "--ntasks": "SLURM_NTASKS",
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "--ntasks-per-core": "SLURM_NTASKS_PER_CORE",
    "--threads-per-core": "SLURM_THREADS_PER_CORE",
    "--distribution": "SLURM_DISTRIBUTION",
    "--hint": "SLURM_HINT",
    "--cpu-bind": "SLURM_CPU_BIND",
}
_SWITCHES = ("SLURM_EXACT", "SLURM_EXCLUSIVE")
_NOT_READ = ("SRUN_CPUS_PER_TASK", "SLURM_NNODES", "SLURM_NPROCS", "SLURM_NTASKS_PER_SOCKET")
_AGAINST_A_HINT = ("--ntasks-per-core", "--threads-per-core", "--cpu-bind")
_ONLY_OF_SRUN = ("--cpu-bind", "--exact", "--label")


class Job:
    """A job that owns whole nodes, whether or not its flags ask for them."""

    def __init__(self, args: Sequence[str], topology: Topology) -> None:
        self._given, others = flags.options(args, of_sbatch=True)
        if wrong := [name for name in _ONLY_OF_SRUN if name in self._given]:
            raise PinningError(f"sbatch has no {wrong[0]}. Give it to srun.")
        self._is_exclusive = self._given.pop("--exclusive", None) is not None
        self._step = step = flags.step_of(self._given)
        step.check()
        self.notes = flags.passed_over(others, step, of_sbatch=True)
        self.gpus = [word for one in others if srun.asks_for_gpus(*one[:2]) for word in one.words]
        self._topology = topology
        self._cpus = usable_cpus(step, topology.cores)
        self._nodes = self._count_nodes()
        self.notes += [
            "The job is taken to own whole nodes. Without --exclusive it may get only a part of "
            "each, and then other CPUs."
        ] * (not self._is_exclusive)

    def _count_nodes(self) -> int:
        topology, step, plane = self._topology, self._step, self._step.distribution.plane
        if plane and ((step.nodes or 1) - 1) * plane >= (step.tasks or step.nodes or 1):
            cause = f"plane={plane} leaves one of the {step.nodes} nodes without tasks."
            raise Refusal("too-few-tasks", f"{cause} Give a larger --ntasks.", by="sbatch")
        room = self._cpus // step.cpus_per_task
        bounds = {
            "--ntasks-per-core": len(topology.cores) * (step.tasks_per_core or 0),
            "--ntasks-per-socket": len(topology.sockets) * (step.tasks_per_socket or 0),
        }
        each = step.tasks_per_node or min([room, *filter(None, bounds.values())])
        nodes = step.nodes or -(-(step.tasks or 1) // max(each, 1))
        tasks = step.tasks or nodes * (step.tasks_per_node or 1)
        if tasks > flags.MAX_COUNT:
            raise PinningError(f"the job has {tasks} tasks, over {flags.MAX_COUNT}. Lower --nodes.")
        try:
            check_threads(topology, step)
            task_nodes(topology, replace(step, distribution=flags.Distribution()), tasks, nodes)
            if step.tasks_per_node:  # even if there are fewer tasks, but with every thread
                whole = replace(step, tasks=None, one_thread="", threads_per_core=None)
                task_nodes(topology, whole, step.tasks_per_node, 1)
        except Refusal as refusal:
            raise Refusal(refusal.reason, refusal.cause, by="sbatch") from None
        for option, most in bounds.items():
            if 0 < most * nodes < tasks:
                cause = f"{option} leaves room for {most * nodes} of the {tasks} tasks. Raise it."
                raise Refusal("too-many-cpus", cause, by="sbatch")
        return min(nodes, tasks)

    def for_step(self, args: Sequence[str], taken: dict[str, str]) -> dict[str, str]:
        """What a step inherits, with the bounds that the job itself sets for it."""
        given = taken | flags.options(args)[0]
        step = flags.step_of(given)
        if (step.nodes or 1) > self._nodes:
            cause = f"it asks for {step.nodes} nodes, and its job has {self._nodes}. Lower -N."
            raise Refusal("too-many-nodes", cause)
        if self._step.one_thread and taken.get("--threads-per-core") == "1":
            step.check()  # and then refuse in the hint's name, which srun does not get to see
            hinted, nodes = replace(step, one_thread=self._step.one_thread), step.nodes or 1
            tasks = task_count(self._topology, hinted, nodes)
            task_nodes(self._topology, hinted, min(tasks, flags.MAX_COUNT), min(nodes, tasks))
        per_socket = self._step.tasks_per_socket
        is_across_sockets = step.distribution.plane or step.distribution.sockets == "block"
        if not (per_socket and is_across_sockets) or step.tasks_per_socket:
            return taken
        if step.tasks and step.tasks <= per_socket * (step.nodes or 1):
            return taken
        if not step.binding:  # as a flag of srun, it would choose one
            raise NotModelled(
                "A job's --ntasks-per-socket is not modelled for this distribution, unless srun "
                "has a --cpu-bind."
            )
        return taken | {"--ntasks-per-socket": str(per_socket)}

    def variables(self) -> dict[str, str | None]:
        given, step = {**self._given, "--nodes": str(self._nodes)}, self._step
        if step.threads_per_core or step.tasks_per_core:
            given.pop("--hint", None)
        elif step.one_thread:
            given["--threads-per-core"] = "1"
        # With --nodes alone, sbatch counts a task for each thread that it may use of one core.
        each = step.tasks_per_node or (step.nodes and int(given.get("--threads-per-core", 0)))
        if each:
            given.setdefault("--ntasks", str(self._nodes * each))
        found: dict[str, str | None] = {_READ[n]: given[n] for n in given if n in _READ}
        found["SLURM_NNODES"] = found["SLURM_JOB_NUM_NODES"]
        found["SLURM_CPUS_ON_NODE"] = str(self._cpus)
        if "--ntasks" in given:
            found["SLURM_NPROCS"] = given["--ntasks"]
        if step.tasks_per_socket:
            found["SLURM_NTASKS_PER_SOCKET"] = str(step.tasks_per_socket)
        return found


def inherited(args: Sequence[str], variables: Variables) -> dict[str, str]:
    """The options that srun takes from the variables, beside these flags of its own."""
    own = flags.options(args)[0]
    known = (*_READ.values(), *_SWITCHES, *_NOT_READ)
    for name in srun.acting_as_flags(variables):
        if name not in known:
            raise NotModelled(f"What srun makes of {name} is not modelled. Use a flag.")
    taken = {}
    for option, name in _READ.items():
        if name in variables and option not in own:
            if (value := variables[name]) is None:
                raise PinningError(f"srun reads {name}, whose value is not known here. Use a flag.")
            taken[option] = value
    if "--nodes" in own and "--ntasks-per-node" in own | taken:
        taken.pop("--ntasks", None)
    if any(name in variables for name in _SWITCHES):
        taken["--exact"] = ""
    if "--hint" in own and not _binds(own):
        return {option: value for option, value in taken.items() if option not in _AGAINST_A_HINT}
    if _binds(own | taken):
        taken.pop("--hint", None)
    return taken


def _binds(given: Mapping[str, str]) -> bool:
    step = flags.step_of({name: given[name] for name in _AGAINST_A_HINT if name in given})
    return step.binding is not None
