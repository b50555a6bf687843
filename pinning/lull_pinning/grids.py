"""The flags that a verification tries."""

import re
from collections.abc import Iterator
from itertools import islice, product

from lull_pinning import command_line, flags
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


class Mistake(PinningError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def read(text: str) -> list[list[str]]:
    """A case on each line, where `{a|b}` stands for a case with each. `#` starts a comment."""
    cases: list[tuple[str, ...]] = []
    for number, line in _joined_lines(text):
        try:
            cases += islice(_cases(line), MAX_CASES + 1 - len(cases))
        except PinningError as error:
            raise Mistake(number, str(error)) from None
        if len(cases) > MAX_CASES:
            raise Mistake(number, f"a grid may have at most {MAX_CASES} cases. Split it.")
    return [list(case) for case in dict.fromkeys(cases)]


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines without comments, joined, and each with the number of its first line."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        parts.append(line.partition("#")[0])
        if not parts[-1].rstrip().endswith("\\"):
            yield number + 1 - len(parts), "\n".join(parts)
            parts = []


def _cases(line: str) -> Iterator[tuple[str, ...]]:
    if not line.strip():
        return
    parts = re.split(r"\{([^{}]*)\}", line)
    if stray := re.search(r"[{}|]", "".join(parts[::2])):
        raise PinningError(f"'{stray[0]}' is not part of a whole choice. Write one as {{a|b}}.")
    for choice in product(*(part.split("|") for part in parts)):
        case = command_line.read_line("".join(choice)).flags
        flags.check_spelling(case)
        yield tuple(case)
