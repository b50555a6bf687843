"""The flags that a verification tries."""

import re
from itertools import chain, islice, product

from lull_pinning.errors import PinningError
from lull_pinning.topology import Topology

MAX_CASES = 2000


def standard(topology: Topology) -> list[list[str]]:
    """Every unit, hint and distribution, on a part of the machine and on all of it."""
    cores, first, last = len(topology.cores), topology.cpus[0].number, topology.cpus[-1].number
    half = max(cores // 2, 1)
    return read(
        f"""
        -n {{1|{half}|{cores}}} {{|-c 1}} {{|--cpu-bind=threads|--cpu-bind=cores}}
        -n {half} --cpu-bind={{sockets|ldoms|none|rank_ldom}}
        -n {half} -c 2 --cpu-bind=threads -m block:{{block|cyclic|fcyclic}}
        -n {half} --hint={{multithread|nomultithread|compute_bound|memory_bound}}
        -n {min(cores, 2)} --cpu-bind=map_cpu:{last},{first}
        """
    )


def read(text: str) -> list[list[str]]:
    """A case on each line, where `{a|b}` stands for a case with each. `#` starts a comment."""
    lines = (re.split(r"\{([^{}]*)\}", line.partition("#")[0]) for line in text.splitlines())
    expanded = (
        map("".join, product(*(part.split("|") for part in parts)))
        for parts in lines
        if "".join(parts).strip()
    )
    cases = [tuple(case.split()) for case in islice(chain.from_iterable(expanded), MAX_CASES + 1)]
    if len(cases) > MAX_CASES:
        raise PinningError(f"a grid may have at most {MAX_CASES} cases. Split it.")
    return [list(case) for case in dict.fromkeys(cases)]
