"""srun's flags, read into what they ask of a step."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from lull_pinning import srun
from lull_pinning.errors import NotModelled, PinningError, Refusal, quoted
from lull_pinning.topology import MAX_CPUS

MAX_COUNT = 1_000_000

Unit = Literal["threads", "cores", "sockets", "ldoms"]

_SHORT = {"-n": "--ntasks", "-c": "--cpus-per-task", "-N": "--nodes", "-m": "--distribution"}
_ALIASES = _SHORT | {"-l": "--label", "--cpu_bind": "--cpu-bind"}
_ALIASES["--tasks-per-node"] = "--ntasks-per-node"
_SWITCHES = ("--exact", "--exclusive", "--label")
_SHARED = [("--exclusive", value) for value in ("user", "mcs", "topo")]  # only about other jobs
_VALUED = (
    *_SHORT.values(),
    "--cpu-bind",
    "--hint",
    "--threads-per-core",
    "--ntasks-per-core",
    "--ntasks-per-socket",
    "--ntasks-per-node",
)
_MODELLED = f"The modelled options, with their usual values, are {', '.join(_VALUED + _SWITCHES)}."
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
OPTIONS = frozenset({*_ALIASES, *_VALUED, *_SWITCHES})
VALUES = frozenset({*_UNITS, *_LISTS, *_HINTS, "rank_ldom", "block", "cyclic", "fcyclic"})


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
    fills: bool  # without -n, a -c asks for as many tasks as fit
    exact: bool
    binding: Unit | Explicit | None
    threads_per_core: int | None
    one_thread: str  # the hint that leaves one of each core. Unlike a number, it is never refused
    tasks_per_core: int | None
    tasks_per_socket: int | None
    tasks_per_node: int | None
    distribution: Distribution
    notes: tuple[str, ...]
    gpus: str = ""  # a flag that asks for some

    def usable(self, threads: int) -> int:
        """How many of a core's threads the tasks may take."""
        return 1 if self.one_thread else min(threads, self.threads_per_core or threads)

    @property
    def least_nodes(self) -> int:
        """The nodes that srun would ask for, if there were no job yet and CPUs were plenty."""
        if self.tasks and self.tasks_per_node and not self.nodes:
            return -(-self.tasks // self.tasks_per_node)
        return self.nodes or 1

    def check(self) -> None:
        """Raises what srun refuses on any machine."""
        per_core, threads = self.tasks_per_core, self.threads_per_core
        if per_core and threads and per_core > threads:
            raise Refusal(
                "tasks-over-threads",
                f"--ntasks-per-core={per_core} is above --threads-per-core={threads}.",
            )


def parse(args: Sequence[str]) -> Step:
    """Parses the flags. A mistake anywhere among them is raised before any NotModelled."""
    given, others = options(args)
    step = step_of(given)
    gpus = next((one.name for one in others if srun.asks_for_gpus(one.name, one.value)), "")
    return replace(step, gpus=gpus, notes=(*step.notes, *passed_over(others, step)))


def check_spelling(args: Sequence[str]) -> None:
    """Raises PinningError for flags that are mistaken, but not for those that are not modelled."""
    step_of(options(args)[0])


def leading(words: Sequence[str], of_sbatch: bool = False) -> list[str]:
    """The flags with their values, up to the first word that is neither."""
    scanned = scan(words, of_sbatch)
    found = takewhile(lambda one: one.name.startswith("-") and one.name != "--", scanned)
    return [word for one in found for word in one.words]


def passed_over(others: Sequence["Option"], step: Step, of_sbatch: bool = False) -> list[str]:
    """Notes that name the flags beyond the model. Raises NotModelled for one that has a bearing."""
    has_tasks = step.tasks or step.tasks_per_node
    for name, value, (word, *_) in others:
        if name in _VALUED or name in srun.NOT_MODELLED:
            flag = f"{name}={value}" if name in _VALUED else word
            raise NotModelled(f"{quoted(flag)} is not modelled. {_MODELLED}")
        deciding = f"{quoted(word)} is not modelled where it decides the number of"
        if name in srun.CHOOSE_TASKS and not (step.nodes and has_tasks):
            raise NotModelled(f"{deciding} nodes or tasks. Add -N and -n.")
        # A job gets other nodes in the place of those that it excludes. A step just has fewer.
        is_replaced = of_sbatch and name in ("-x", "--exclude")
        if name in srun.CHOOSE_NODES and not (step.nodes or is_replaced):
            raise NotModelled(f"{deciding} nodes. Add -N.")
    # A job's GPUs go on to its step, whose notes name them.
    named = (one for one in others if not (of_sbatch and srun.asks_for_gpus(one.name, one.value)))
    names = list(dict.fromkeys(one.name for one in named))
    notes = [f"Passed over, with no bearing on pinning here: {', '.join(names)}."] * bool(names)
    return notes + [srun.CAVEATS[name] for name in names if name in srun.CAVEATS]


def step_of(given: dict[str, str]) -> Step:
    threads = _count(given, "--threads-per-core")
    per_core = _count(given, "--ntasks-per-core")
    per_socket = _count(given, "--ntasks-per-socket")
    cpus = _count(given, "--cpus-per-task")
    words = _binding_words(given.get("--cpu-bind"))
    binding = _binding(words) if words else None
    notes = ["--cpu-bind=rank is obsolete, and binds nothing."] * (words == "rank")

    one_thread = ""
    if (hint := given.get("--hint")) is not None:
        if hint not in _HINTS:
            raise _bad_value("--hint", hint, ", ".join(_HINTS))
        if binding or threads or per_core:
            notes.append(
                "srun drops --hint beside a binding, --threads-per-core or --ntasks-per-core."
            )
        else:
            binding, leaves_one = _HINTS[hint]
            one_thread = f"--hint={hint}" * leaves_one
    if binding is None:
        if threads and not words:
            binding = "threads"
        elif per_core:
            binding = "cores" if per_core == 1 else "threads"
        elif per_socket:
            binding = "sockets"

    return Step(
        tasks=_count(given, "--ntasks"),
        nodes=_count(given, "--nodes"),
        cpus_per_task=cpus or 1,
        fills=cpus is not None,
        exact=cpus is not None or "--exact" in given or "--exclusive" in given,
        binding=binding,
        threads_per_core=threads,
        one_thread=one_thread,
        tasks_per_core=per_core,
        tasks_per_socket=per_socket,
        tasks_per_node=_count(given, "--ntasks-per-node"),
        distribution=_distribution(given.get("--distribution", "*")),
        notes=tuple(notes),
    )


def submit_commands(args: Sequence[str], tasks: int) -> dict[str, str]:
    """The lines of a Lull submit file that stand for these flags, where they start `tasks`."""
    step, (given, _) = parse(args), options(args)
    if step.least_nodes > 1:
        raise PinningError("A Lull job runs on one machine, so --nodes can only be 1.")
    commands = {"ntasks": str(tasks), **({"cpus_per_task": "1"} if step.exact else {})}
    return commands | {
        option.removeprefix("--").replace("-", "_"): value
        for option, value in given.items()
        if option not in ("--nodes", "--ntasks-per-node", *_SWITCHES)
    }


class Option(NamedTuple):
    name: str  # the long one, if it is modelled
    value: str | None
    words: list[str]


def _is_valued(name: str, of_sbatch: bool) -> bool:
    if of_sbatch and name in srun.SBATCH_SWITCHES | srun.SBATCH_VALUED:
        return name in srun.SBATCH_VALUED
    return name in _VALUED or name in srun.OTHER_VALUED


def scan(args: Sequence[str], of_sbatch: bool = False) -> Iterator[Option]:
    words = iter(args)
    for word in words:
        name, joined, value = word.partition("=")
        if not word.startswith("--"):
            name, joined, value = word[:2], word[2:3], word[2:]
        name = _ALIASES.get(name, name)
        if not joined and _is_valued(name, of_sbatch):
            following = list(islice(words, 1))
            yield Option(name, "".join(following), [word, *following])
        else:
            yield Option(name, value if joined else None, [word])


def options(args: Sequence[str], of_sbatch: bool = False) -> tuple[dict[str, str], list[Option]]:
    """The modelled options by long name, and the other flags. The last value of each counts."""
    given, others = {}, []
    known = srun.OTHER_VALUED | srun.OTHER_SWITCHES
    known |= srun.SBATCH_SWITCHES | srun.SBATCH_VALUED if of_sbatch else frozenset()
    for option in scan(args, of_sbatch):
        name, value, (word, *_) = option
        if not word.startswith("-"):
            raise PinningError(
                f"{quoted(word)} is not a flag. Leave out the program, or begin with srun."
            )
        # A flag in the place of a value would be passed over with it.
        is_swallowed = name in known and option.words[-1].startswith("-") and option.words[1:]
        if is_swallowed or (value == "" and _is_valued(name, of_sbatch)):
            raise PinningError(f"{word.removesuffix('=')} needs a value.")
        has_other_value = value and (srun.is_other_value(name, value) or (name, value) in _SHARED)
        if has_other_value or (name in known and not _hides_flags(option)):
            others.append(option)
        elif name in _VALUED or (name in _SWITCHES and value is None):
            if value and (variable := re.search(r"\$[{(]*\w*[})]*|`", value)):
                raise PinningError(
                    f"{name} takes its value from {quoted(variable[0])}, which is not known here. "
                    "Write the value, or add the #SBATCH line or the assignment that sets it."
                )
            given[name] = value or ""
        else:
            program = "sbatch" if of_sbatch else "srun"
            raise PinningError(
                f"{quoted(word)} is not an option of {program} that Lull knows. Check its "
                "spelling, and write it in full."
            )
    if "--exclusive" in given and any(one.name == "--overlap" for one in others):
        raise PinningError("srun takes --exclusive or --overlap, and not both.")
    return given, others


def _hides_flags(option: Option) -> bool:
    """Whether further flags are joined to a short switch, as in -un4."""
    is_short_switch = len(option.name) == 2 and option.name in srun.OTHER_SWITCHES
    joined = option.value or ""
    return is_short_switch and option.name not in ("-I", "-k", "-K") and bool(joined.strip("lQuvX"))


def _bad_value(option: str, value: str, known: str) -> PinningError:
    return PinningError(f"{option} takes {known}, not {quoted(value)}.")


def _count(given: dict[str, str], option: str) -> int | None:
    return _positive(given[option], option) if option in given else None


def _positive(text: str, subject: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_COUNT:
        raise PinningError(f"{subject} takes a number from 1 to {MAX_COUNT}, not {quoted(text)}.")
    return int(text)


def _binding_words(value: str | None) -> str:
    """The value of --cpu-bind without its verbosity words."""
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
    raise _bad_value("--cpu-bind", words, f"one of {', '.join(known)}")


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
        raise _bad_value(
            "--distribution",
            value,
            "plane=SIZE, or block or cyclic with up to two of :block, :cyclic and :fcyclic",
        )
    # The third level made no difference in any recording.
    return Distribution(levels[1].replace("*", "block"), (levels[2] or "*").replace("*", "cyclic"))
