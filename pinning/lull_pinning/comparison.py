"""Compares the masks that a step's tasks had with the simulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lull_pinning import refusals
from lull_pinning.errors import PinningError, Refusal
from lull_pinning.masks import members, show_list
from lull_pinning.simulation import GPUS_ASSUMED, Placement, simulate
from lull_pinning.topology import Topology

Verdict = Literal["equal", "different", "limited", "not modelled", "not run"]

_MOST_REMARKS = 20


class TaskMask(NamedTuple):
    """A mask that some thread of a task had at some time."""

    task: int
    mask: int
    limit: int = 0  # the CPUs to which its desktop had confined all jobs just then
    node: int = 0


class Observation(NamedTuple):
    task_masks: Sequence[TaskMask] = ()
    refusal: str = ""  # srun's words, if it started nothing


@dataclass(frozen=True)
class Comparison:
    machine: str
    flags: Sequence[str]
    topology: Topology
    verdict: Verdict
    remarks: Sequence[str] = ()
    expected: Placement | None = None
    observed: Observation = Observation()  # noqa: RUF009 (it is immutable)

    def seen(self) -> Placement | None:
        """One mask for each task, an unexpected one if it had any. A task never seen has none."""
        if not (task_masks := self.observed.task_masks):
            return None
        count = max(task_mask.task for task_mask in task_masks) + 1
        masks, nodes = [0] * count, [0] * count
        for task_mask in sorted(task_masks, key=lambda one: _severity(self.expected, one)):
            masks[task_mask.task], nodes[task_mask.task] = task_mask.mask, task_mask.node
        return Placement(self.topology, masks, nodes, [])


def compare(
    machine: str, topology: Topology, flags: Sequence[str], observed: Observation, nodes: int = 0
) -> Comparison:
    """Unless `nodes` says how many the job had, they are those on which tasks were seen."""

    def result(verdict: Verdict, *remarks: str, expected: Placement | None = None) -> Comparison:
        return Comparison(machine, flags, topology, verdict, remarks, expected, observed)

    nodes = nodes or len({task_mask.node for task_mask in observed.task_masks})
    try:
        expected = simulate(topology, flags, nodes or 1)
    except Refusal as refusal:
        if refusal.reason in refusals.reasons(observed.refusal):
            return result("equal", str(refusal), f"srun did refuse it: {observed.refusal}")
        if observed.refusal:
            other = f"srun refused it for another reason: {observed.refusal}"
            return result("different", other, str(refusal))
        return result("different", f"It ran, although {refusal}")
    except PinningError as error:
        return result("not modelled", str(error))
    if GPUS_ASSUMED in expected.notes:
        return result("not modelled", "The cores depend on gres.conf, which Lull does not read.")
    if observed.refusal:
        return result("different", f"srun refused it: {observed.refusal}", expected=expected)

    graded = [(_severity(expected, one), one) for one in sorted(set(observed.task_masks))]
    faults = [_in_words(expected, one) for severity, one in graded if severity == _FAULT]
    if unseen := set(range(len(expected.masks))) - {one.task for one in observed.task_masks}:
        faults.insert(0, f"Nothing was seen of task {show_list(unseen)}.")
    if len(faults) > _MOST_REMARKS:
        faults[_MOST_REMARKS:] = [f"There are {len(faults) - _MOST_REMARKS} further differences."]
    if faults:
        return result("different", *faults, *expected.notes, expected=expected)
    if limits := {one.limit for severity, one in graded if severity == _LIMITED}:
        remarks = (f"The desktop confined its jobs to CPUs {_cpus(m)}." for m in sorted(limits))
        return result("limited", *remarks, expected=expected)
    return result("equal", expected=expected)


_AS_EXPECTED, _LIMITED, _FAULT = range(3)


def _severity(expected: Placement | None, seen: TaskMask) -> int:
    if not expected or seen.task >= len(expected.masks):
        return _FAULT
    if seen.node != expected.task_nodes[seen.task]:
        return _FAULT
    if seen.mask == expected.masks[seen.task]:
        return _AS_EXPECTED
    return _LIMITED if seen.limit and not seen.mask & ~seen.limit else _FAULT


def _in_words(expected: Placement, seen: TaskMask) -> str:
    if seen.task >= len(expected.masks):
        return f"Task {seen.task} ran, and the flags ask for only {len(expected.masks)}."
    if seen.node != (node := expected.task_nodes[seen.task]):
        return f"Task {seen.task} ran on node {seen.node}, not on node {node}."
    return f"Task {seen.task} had CPUs {_cpus(seen.mask)}, not {_cpus(expected.masks[seen.task])}."


def _cpus(mask: int) -> str:
    return show_list(members(mask)) or "none"
