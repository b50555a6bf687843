"""Masks from text: the output of `srun --cpu-bind=verbose`, or a pasted list."""

import re

from lull_pinning.comparison import Observation, Sighting
from lull_pinning.errors import PinningError, quoted
from lull_pinning.masks import members, show_list
from lull_pinning.simulation import Placement
from lull_pinning.topology import MAX_CPUS, Topology

_HEX = rf"[0-9a-fA-F]{{1,{MAX_CPUS // 4}}}"
# Whatever stands before it is ignored: the label of `srun -l` need not be the line's rank.
_BOUND = re.compile(
    r"cpu[-_]bind(?:[-_][a-z]{1,10})? {0,9}=[A-Z]{1,10} {0,9}- (?P<node>[^\s,]{1,255}), "
    rf"task +(?P<task>[0-9]{{1,6}}) +[0-9]+ \[[0-9]+\]: mask 0x(?P<mask>{_HEX})\b"
    r"(?P<failed>(?: set)? FAILED)?"
)
# Only what is about the step's shape. That a controller is down agrees with no simulation.
_REFUSED = re.compile(
    r"^srun: (?:error|fatal): ((?=.*(?:cpu.bind|more processors requested|entire node"
    r"|node configuration is not available|nodes are busy|tasks.per.core|threads.per.core"
    r"|mutually exclusive)).*)",
    re.IGNORECASE | re.MULTILINE,
)


def read_verbose(text: str) -> Observation:
    """A mask that the kernel rejected counts as an empty one."""
    lines = [
        (int(line["task"]), line["node"], 0 if line["failed"] else int(line["mask"], 16))
        for line in _BOUND.finditer(text)
    ]
    return observation(lines, text, "--cpu-bind=verbose")


def observation(lines: list[tuple[int, str, int]], output: str, source: str) -> Observation:
    """From each task's rank, host and mask. Without any, srun's `output` has to say why."""
    if lines:
        # Under every distribution, the nodes get their first tasks in order.
        hosts = dict.fromkeys(host for _, host, _ in sorted(lines))
        nodes = {host: node for node, host in enumerate(hosts)}
        return Observation([Sighting(task, mask, node=nodes[host]) for task, host, mask in lines])
    if refused := _REFUSED.search(output):
        return Observation(refusal=refused[1].strip()[:500])
    last_words = f" It ends: {output.strip().splitlines()[-1][:200]!r}" if output.strip() else ""
    raise PinningError(f"srun's output has no line of {source}, and no refusal.{last_words}")


def read_masks(topology: Topology, text: str) -> Placement:
    """Hex masks of one node's tasks in their order, between commas or spaces."""
    words = re.findall(r"[^\s,;\[\]\"']+", text)
    if not 0 < len(words) <= MAX_CPUS:
        raise PinningError(f"Give from 1 to {MAX_CPUS} hex masks, such as 0x11,0x22.")
    masks = []
    for word in words:
        if not re.fullmatch(f"(0[xX])?{_HEX}", word) or not (mask := int(word, 16)):
            raise PinningError(f"{quoted(word)} is not a hex mask other than 0, such as 0x11.")
        if foreign := mask & ~topology.mask:
            cpus = quoted(show_list(members(foreign)))
            raise PinningError(f"{quoted(word)} names CPUs {cpus}, which the machine lacks.")
        masks.append(mask)
    return Placement(topology, masks, [0] * len(masks), [])
