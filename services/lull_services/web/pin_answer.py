"""What the pinning page shows for a form, within bounds on the work that this may take."""

import re
import shlex
from collections.abc import Callable, Mapping
from functools import cache
from itertools import groupby
from typing import NamedTuple

from lull_pinning import advice, command_line, cpu_grant, flags, picture, presets, transcripts
from lull_pinning.allocation import task_count
from lull_pinning.errors import PinningError, Refusal, quoted
from lull_pinning.masks import members, show_list
from lull_pinning.simulation import Placement, simulate
from lull_pinning.topology import Topology
from lull_services.web import pin_form

Machines = Mapping[str, Callable[[], Topology]]

_MOST = {"CPUs on a node": 1024, "nodes": 64, "tasks": 2048, "entries of a list": 8192}
_DRAWN_CPUS = 2048
_LISTED_TASKS = 256


class Row(NamedTuple):
    task: int
    node: int
    cpus: str
    mask: str
    strip: str  # an SVG path, with a column for each core and a row for each thread


class Answer(NamedTuple):
    """What the page shows. The machine is drawn even if no task can be placed on it."""

    topology: Topology | None = None
    placement: Placement | None = None
    args: tuple[str, ...] = ()
    problem: PinningError | None = None
    notes: tuple[str, ...] = ()  # on how the command was read

    @property
    def is_refusal(self) -> bool:
        return isinstance(self.problem, Refusal)

    def warnings(self) -> list[str]:
        return advice.warnings(self.placement, self.args) if self.placement else []

    def blocks(self) -> list[picture.Block]:
        assert self.topology
        idle = Placement(self.topology, [0], [0], [])
        most_nodes = _DRAWN_CPUS // len(self.topology.cpus)
        return picture.of_placement(self.placement or idle, most_nodes=most_nodes).blocks

    def rows(self) -> list[Row]:
        assert self.placement
        topology, homes = self.placement.topology, self.placement.task_nodes
        shown = cache(lambda mask: (show_list(members(mask)), hex(mask), _strip(topology, mask)))
        masks = self.placement.masks[:_LISTED_TASKS]
        return [Row(task, homes[task], *shown(mask)) for task, mask in enumerate(masks)]

    def srun_line(self) -> str:
        return shlex.join(["srun", *self.args])

    def submit_lines(self) -> tuple[str, str]:
        """The lines for a submit file, or else why there are none."""
        assert self.placement
        try:
            commands = flags.submit_commands(self.args, len(self.placement.masks))
            cpu_grant.job_step(
                " ".join(f"--{n.replace('_', '-')}={v}" for n, v in commands.items())
            )
        except PinningError as error:
            return "", str(error)
        return "\n".join(f"{name} = {value}" for name, value in commands.items()), ""


def answer(form: Mapping[str, str], machines: Machines) -> Answer:
    topology = None
    try:
        topology = _machine(form, machines)
        source = "masks" if form["source"] == "masks" else "flags"
        if len(form[source]) > (most := pin_form.MAX_CHARACTERS[source]):
            raise PinningError(f"This page takes {source} of at most {most:,} characters.")
        return (_of_masks if source == "masks" else _of_flags)(topology, form[source])
    except PinningError as error:
        return Answer(topology, problem=error)


def _machine(form: Mapping[str, str], machines: Machines) -> Topology:
    if form["machine"] == pin_form.CUSTOM:
        return _custom(form)
    if form["machine"] not in machines:
        raise PinningError(f"There is no machine {quoted(form['machine'])} here. Choose another.")
    topology = machines[form["machine"]]()
    _bound("CPUs on a node", len(topology.cpus))
    return topology


def _custom(form: Mapping[str, str]) -> Topology:
    for name, label in pin_form.SHAPE.items():
        if not re.fullmatch(r"[1-9][0-9]{0,3}", form[name].strip()):
            raise PinningError(f"{label}: give a number from 1 to 1024, not {quoted(form[name])}.")
    sockets, domains, cores, threads = (int(form[name]) for name in pin_form.SHAPE)
    if domains > cores:
        raise PinningError(f"{domains} NUMA domains need at least {domains} cores per socket.")
    _bound("CPUs on a node", sockets * cores * threads)
    return presets.of_shape(pin_form.CUSTOM, presets.Shape(sockets, cores, threads, domains))


def _of_flags(topology: Topology, text: str) -> Answer:
    command = command_line.read_text(text).on(topology)
    args = command.flags
    step = flags.parse(args)
    _bound("nodes", step.least_nodes)
    _bound("tasks", task_count(topology, step, step.least_nodes))
    if isinstance(step.binding, flags.Explicit):
        _bound("entries of a list", len(step.binding.entries))
    return Answer(topology, simulate(topology, args), tuple(args), notes=tuple(command.notes()))


def _of_masks(topology: Topology, text: str) -> Answer:
    if not text.strip():
        return Answer(topology)
    placement = transcripts.read_masks(topology, text)
    _bound("tasks", len(placement.masks))
    binding = "--cpu-bind=mask_cpu:" + ",".join(map(hex, placement.masks))
    return Answer(topology, placement, ("-n", str(len(placement.masks)), binding))


def _bound(what: str, count: int) -> None:
    if count > _MOST[what]:
        raise PinningError(
            f"This page takes at most {_MOST[what]:,} {what}, not {count:,}. "
            "'lull pin simulate' takes more."
        )


def _strip(topology: Topology, mask: int) -> str:
    path = []
    for thread in range(topology.threads_per_core):
        taken = (thread < len(core) and mask >> core[thread].number & 1 for core in topology.cores)
        x = 0
        for is_taken, run in groupby(taken):
            width = len(list(run))
            if is_taken:
                path.append(f"M{x} {thread}h{width}v1h-{width}z")
            x += width
    return "".join(path)
