"""What a step is given: a node for each task, and cores on each node."""

from collections import deque
from itertools import cycle

from lull_pinning.errors import Refusal
from lull_pinning.flags import Step
from lull_pinning.topology import Core, Topology


def task_count(topology: Topology, step: Step, nodes: int) -> int:
    """Without -n there is a task on each node, or with -c as many as its usable CPUs hold."""
    if step.tasks_per_node:
        return step.tasks or nodes * step.tasks_per_node
    room = usable_cpus(step, topology.cores) // step.cpus_per_task
    return step.tasks or nodes * (max(room, 1) if step.fills else 1)


def task_nodes(topology: Topology, step: Step, tasks: int, nodes: int) -> list[int]:
    """The node of each task. There are no more nodes than tasks."""
    usable = usable_cpus(step, topology.cores)
    room = usable // step.cpus_per_task
    if tasks > room * nodes:
        count = "--ntasks-per-node" if step.tasks_per_node and not step.tasks else "-n"
        has, advice = f"{usable} usable CPUs", [f"Lower {count} or -c"]
        advice += ["add nodes"] * (count == "-n")
        if usable < len(topology.cpus):
            cause = step.one_thread or f"--threads-per-core={step.threads_per_core}"
            has = f"{len(topology.cpus)} CPUs, of which {cause} leaves {has}"
            advice.append(f"leave out {cause}")
        raise Refusal(
            "too-many-cpus",
            f"a node has {has}, so with -c {step.cpus_per_task} there is room for "
            f"{room * nodes} of the {tasks} tasks. {', or '.join(advice)}.",
        )
    if plane := step.distribution.plane:
        counts = _plane_counts(tasks, nodes, plane, room)
        return [
            node
            for placed in range(0, max(counts), plane)
            for node, count in enumerate(counts)
            for _ in range(min(plane, count - placed))
        ]
    in_turn = [task % nodes for task in range(tasks)]
    return in_turn if step.distribution.nodes == "cyclic" else sorted(in_turn)


def _plane_counts(tasks: int, nodes: int, plane: int, room: int) -> list[int]:
    counts, left, level = [1] * nodes, tasks - nodes, 0
    while left:
        level = min(level + plane, room)
        for node in range(nodes):
            more = min(level - counts[node], left)
            counts[node] += more
            left -= more
    return counts


def step_cores(topology: Topology, step: Step, tasks: int) -> list[Core]:
    """The cores that the step gets on a node where it has so many tasks."""
    total = len(topology.cores)
    if step.tasks_per_core and tasks > total * step.tasks_per_core:
        raise Refusal(
            "too-many-cpus",
            f"{tasks} tasks do not fit on {total} cores with "
            f"--ntasks-per-core={step.tasks_per_core}. Raise that, or lower -n.",
        )
    if not step.exact or tasks == total:
        return topology.cores
    threads = step.usable(topology.threads_per_core)
    cpus = step.cpus_per_task
    if step.tasks_per_core == 1:
        cpus = _divide_up(cpus, threads) * threads
    needed = _divide_up(tasks * cpus, threads)
    if needed > total:
        raise Refusal(
            "too-many-cpus",
            f"{tasks} tasks need {needed} cores, and a node has {total}. Lower -n or -c.",
        )
    batch = {"block": total, "fcyclic": 1, "cyclic": _divide_up(needed, tasks)}
    order = _in_batches(topology, batch[step.distribution.sockets])
    # Where some cores have fewer threads than others, more of them are needed.
    while usable_cpus(step, order[:needed]) < tasks * step.cpus_per_task:
        needed += 1
    return sorted(order[:needed])


def _in_batches(topology: Topology, batch: int) -> list[Core]:
    """All cores, a batch from each socket in turn. A batch runs over into the next socket."""
    free = cycle([deque(cores) for cores in topology.sockets])
    order: list[Core] = []
    while len(order) < len(topology.cores):
        socket = next(free)
        for _ in range(min(batch, len(topology.cores) - len(order))):
            while not socket:
                socket = next(free)
            order.append(socket.popleft())
    return order


def usable_cpus(step: Step, cores: list[Core]) -> int:
    return sum(step.usable(len(core)) for core in cores)


def _divide_up(amount: int, size: int) -> int:
    return -(-amount // size)
