"""srun's flags, read into what they ask of a step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lull_pinning.errors import PinningError, quoted
from lull_pinning.topology import MAX_CPUS

MAX_COUNT = 1_000_000

Unit = Literal["threads", "cores", "sockets", "ldoms"]

_SHORT = {"-n": "--ntasks", "-c": "--cpus-per-task", "-N": "--nodes", "-m": "--distribution"}
_ALIASES = _SHORT | {"-l": "--label", "--cpu_bind": "--cpu-bind"}
_SWITCHES = ("--exact", "--label")
_VALUED = (
    *_SHORT.values(),
    "--cpu-bind",
    "--hint",
    "--threads-per-core",
    "--ntasks-per-core",
    "--ntasks-per-socket",
)
_UNITS: tuple[Unit, ...] = ("threads", "cores", "sockets", "ldoms")
_LISTS = ("map_cpu", "mask_cpu", "map_ldom", "mask_ldom")
_VERBOSITY = ("v", "verbose", "q", "quiet")
# The unit that each sets, and whether it leaves one thread of each core.
_HINTS: dict[str, tuple[Unit, bool]] = {
    "multithread": ("threads", False),
    "nomultithread": ("threads", True),
    "compute_bound": ("cores", True),
    "memory_bound": ("cores", True),
}


class Explicit(NamedTuple):
    """A binding that names its places. Each entry is a mask, of CPUs or of NUMA domains."""

    kind: Literal["none", "cpus", "ldoms", "rank_ldom"]
    entries: tuple[int, ...] = ()


class Distribution(NamedTuple):
    nodes: str = "block"
    sockets: str = "cyclic"
    plane: int | None = None


@dataclass(frozen=True)
class Step:
    tasks: int | None
    nodes: int | None
    cpus_per_task: int
    exact: bool
    binding: Unit | Explicit | None
    threads_per_core: int | None
    one_thread: bool  # by a hint, which unlike --threads-per-core is never a cause for refusal
    tasks_per_core: int | None
    tasks_per_socket: int | None
    distribution: Distribution
    notes: tuple[str, ...]

    def usable(self, threads: int) -> int:
        """How many of a core's threads the tasks may take."""
        return 1 if self.one_thread else min(threads, self.threads_per_core or threads)


def parse(args: Sequence[str]) -> Step:
    given = _options(args)
    threads = _count(given, "--threads-per-core")
    per_core = _count(given, "--ntasks-per-core")
    per_socket = _count(given, "--ntasks-per-socket")
    cpus = _count(given, "--cpus-per-task")
    words = _binding_words(given.get("--cpu-bind"))
    binding = _binding(words) if words else None
    notes = ["--cpu-bind=rank is obsolete, and binds nothing."] * (words == "rank")

    one_thread = False
    if (hint := given.get("--hint")) is not None:
        if hint not in _HINTS:
            raise _not_modelled(f"--hint={hint}", ", ".join(_HINTS))
        if binding or threads or per_core:
            notes.append(
                "srun drops --hint beside a binding, --threads-per-core or --ntasks-per-core."
            )
        else:
            binding, one_thread = _HINTS[hint]
    if binding is None:
        if threads and not words:
            binding = "threads"
            if "--cpu-bind" in given:
                notes.append(
                    "Slurm's answer is unrecorded for --threads-per-core beside a --cpu-bind that "
                    "only sets verbosity. This is its answer without that --cpu-bind."
                )
        elif per_core:
            binding = "cores" if per_core == 1 else "threads"
        elif per_socket:
            binding = "sockets"

    return Step(
        tasks=_count(given, "--ntasks"),
        nodes=_count(given, "--nodes"),
        cpus_per_task=cpus or 1,
        exact=cpus is not None or "--exact" in given,
        binding=binding,
        threads_per_core=threads,
        one_thread=one_thread,
        tasks_per_core=per_core,
        tasks_per_socket=per_socket,
        distribution=_distribution(given.get("--distribution", "*")),
        notes=tuple(notes),
    )


def submit_commands(args: Sequence[str]) -> dict[str, str]:
    """The lines of a Lull submit file that stand for these flags."""
    step, given = parse(args), _options(args)
    if (step.nodes or 1) > 1:
        raise PinningError("A Lull job runs on one machine, so --nodes can only be 1.")
    commands = {"ntasks": "1", **({"cpus_per_task": "1"} if step.exact else {})}
    return commands | {
        option.removeprefix("--").replace("-", "_"): value
        for option, value in given.items()
        if option not in ("--nodes", *_SWITCHES)
    }


def _options(args: Sequence[str]) -> dict[str, str]:
    """By their long names. Of one that is given twice, the last counts."""
    given = {}
    words = iter(args)
    for word in words:
        if not word.startswith("-"):
            raise PinningError(f"{quoted(word)} is not a flag. Leave out srun and the program.")
        name, joined, value = word.partition("=")
        if not word.startswith("--"):
            name, joined, value = word[:2], word[2:3], word[2:]
        option = _ALIASES.get(name, name)
        if option in _VALUED:
            given[option] = value if joined else next(words, "")
            if not given[option]:
                raise PinningError(f"{name} needs a value.")
        elif option in _SWITCHES and not joined:
            given[option] = ""
        else:
            raise _not_modelled(word, ", ".join(_VALUED + _SWITCHES))
    return given


def _not_modelled(what: str, known: str) -> PinningError:
    return PinningError(f"{quoted(what)} is not modelled. These are: {known}.")


def _count(given: dict[str, str], option: str) -> int | None:
    return _positive(given[option], option) if option in given else None


def _positive(text: str, subject: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_COUNT:
        raise PinningError(f"{subject} takes a number from 1 to {MAX_COUNT}, not {quoted(text)}.")
    return int(text)


def _binding_words(value: str | None) -> str:
    """The value of --cpu-bind without the words that only make srun talk."""
    words = (value or "").lower().split(",")
    return ",".join(word for word in words if word not in _VERBOSITY)


def _binding(words: str) -> Unit | Explicit | None:
    for unit in _UNITS:
        if words in (unit, unit.removesuffix("s")):
            return unit
    kind, _, entries = words.partition(":")
    if kind in _LISTS:
        masks = tuple(mask for entry in entries.split(",") for mask in _entry(kind, entry))
        return Explicit("cpus" if kind.endswith("cpu") else "ldoms", masks)
    match words:
        case "none" | "no":
            return Explicit("none")
        case "rank_ldom":
            return Explicit("rank_ldom")
        case "rank":
            return None
    known = (*_UNITS, "none", "rank", "rank_ldom", *(f"{kind}:LIST" for kind in _LISTS))
    raise _not_modelled(f"--cpu-bind={words}", ", ".join(known))


def _entry(kind: str, entry: str) -> list[int]:
    text, star, repeats = entry.partition("*")
    if kind.startswith("mask"):
        wanted = "hex masks other than 0"
        mask = int(text, 16) if re.fullmatch(r"(0x)?[0-9a-f]+", text) else 0
    else:
        wanted = f"decimal numbers below {MAX_CPUS}"
        mask = 1 << int(text) if re.fullmatch(r"[0-9]{1,4}", text) else 0
    if not 0 < mask.bit_length() <= MAX_CPUS:
        raise PinningError(f"--cpu-bind={kind} takes {wanted}, not {quoted(text)}.")
    # No node has more tasks than MAX_CPUS, so further repeats would never be reached.
    return [mask] * (min(_positive(repeats, f"'*' in {kind}"), MAX_CPUS) if star else 1)


def _distribution(value: str) -> Distribution:
    if value.startswith("plane="):
        size = _positive(value.removeprefix("plane="), "--distribution=plane")
        return Distribution(plane=size)
    inner = r"(?::(\*|block|cyclic|fcyclic))?"
    levels = re.fullmatch(rf"(\*|block|cyclic){inner}{inner}", value.lower())
    if not levels:
        raise _not_modelled(
            f"--distribution={value}",
            "plane=SIZE, and block or cyclic with up to two of :block, :cyclic and :fcyclic",
        )
    # The third level made no difference in any recording.
    return Distribution(levels[1].replace("*", "block"), (levels[2] or "*").replace("*", "cyclic"))
