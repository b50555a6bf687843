"""The pinning page's form. The srun flags are its state, and the other controls edit them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode

from lull_pinning import command_line, shell
from lull_pinning import flags as srun_flags
from lull_pinning.errors import PinningError
from lull_pinning.shell import Word

CUSTOM = "custom"
MAX_CHARACTERS = {"flags": 8000, "masks": 20_000}
SHAPE = {
    "sockets": "Sockets",
    "domains": "Domains per socket",
    "cores": "Cores per socket",
    "threads": "Threads per core",
}
_DEFAULTS = {
    "machine": "small-2x4x2",
    "sockets": "2",
    "domains": "2",
    "cores": "8",
    "threads": "2",
    "source": "flags",
    "flags": "-n 4 -c 2 --cpu-bind=threads",
    "masks": "",
    "view": "node",
}


class Control(NamedTuple):
    label: str
    spellings: tuple[str, ...]  # the first is the one that it writes
    choices: tuple[str, ...] = ()  # without any, it takes a number


_BINDINGS = ("threads", "cores", "sockets", "ldoms", "rank_ldom", "none")
_HINTS = ("nomultithread", "multithread", "compute_bound", "memory_bound")
_DISTRIBUTIONS = (
    *(f"{a}:{b}" for a in ("block", "cyclic") for b in ("block", "cyclic", "fcyclic")),
    "plane=2",
)
CONTROLS = {
    "nodes": Control("Nodes", ("-N", "--nodes")),
    "ntasks": Control("Tasks", ("-n", "--ntasks")),
    "ntasks_per_node": Control("Tasks per node", ("--ntasks-per-node", "--tasks-per-node")),
    "cpus_per_task": Control("CPUs per task", ("-c", "--cpus-per-task")),
    "threads_per_core": Control("Threads used", ("--threads-per-core",)),
    "cpu_bind": Control("Binding", ("--cpu-bind", "--cpu_bind"), _BINDINGS),
    "distribution": Control("Distribution", ("-m", "--distribution"), _DISTRIBUTIONS),
    "hint": Control("Hint", ("--hint",), _HINTS),
}
_SPELLED = {spelling: name for name, control in CONTROLS.items() for spelling in control.spellings}


def read(query: Mapping[str, str]) -> dict[str, str]:
    """Returns every field's value, with the controls' changes applied to the flags.

    A form sends both the flags and the controls. `shown` has the flags that the controls were last
    filled from, so a control that disagrees with those is one that the user has changed.
    If they have also typed that flag anew, the flag counts.
    """
    form = {name: query.get(name, default) for name, default in _DEFAULTS.items()}
    shown = _values(query.get("shown", form["flags"]))
    for name, typed in _values(form["flags"]).items():
        value = query.get(name, shown[name]).strip()
        if value != shown[name].strip() and typed in (shown[name], ""):
            form["flags"] = _edited(form["flags"], name, value)
    return form | _values(form["flags"])


def address(form: Mapping[str, str]) -> str:
    """The query from which `read` makes this form again."""
    always = ("machine", "flags", *(SHAPE if form["machine"] == CUSTOM else ()))
    kept = [name for name in _DEFAULTS if name in always or form[name] != _DEFAULTS[name]]
    return "?" + urlencode({name: form[name] for name in kept}, safe=":,")


class _Flags(NamedTuple):
    words: list[Word]
    end: int  # where another flag goes
    lead: str = ""  # what the text lacks before one


def _flags_in(text: str) -> _Flags:
    """srun's own flags. What cannot be read counts as flags, so that no edit drops it."""
    with suppress(PinningError):
        if len(text) <= MAX_CHARACTERS["flags"]:
            paste = command_line.read_text(text)
            if not paste.step:
                return _Flags(
                    [], len(text), "\nsrun" * bool(shell.read(text).comments or paste.job)
                )
            words = paste.step
            if paste.before:  # there is an srun, and perhaps a program
                words = words[: 1 + len(srun_flags.leading([word.text for word in words[1:]]))]
            return _Flags(words[bool(paste.before) :], words[-1].stop)
    return _Flags([Word(word[0], word.start()) for word in re.finditer(r"\S+", text)], len(text))


class _Flag(NamedTuple):
    control: str | None
    value: str
    start: int
    stop: int


def _scan(words: list[Word]) -> Iterator[_Flag]:
    """Unlike the simulator it accepts anything, as the flags may be half typed."""
    rest = words[::-1]
    while rest:
        text = (word := rest.pop()).text
        name, _, value = text.partition("=") if text.startswith("--") else (text[:2], "", text[2:])
        if text in _SPELLED and rest and not rest[-1].text.startswith("-"):
            following = rest.pop()
            yield _Flag(_SPELLED[text], following.text, word.start, following.stop)
        else:
            yield _Flag(_SPELLED.get(name), value, word.start, word.stop)


def _values(text: str) -> dict[str, str]:
    given = {flag.control: flag.value for flag in _scan(_flags_in(text).words)}
    return {name: given.get(name, "") for name in CONTROLS}


def _edited(text: str, control: str, value: str) -> str:
    """The text with that option set where it stood, or taken out if the value is empty."""
    name = CONTROLS[control].spellings[0]
    words = [f"{name}={value}"] if name.startswith("--") else [name, value]
    if value.startswith("-") and len(words) == 2:
        words = [name + value]  # or it would read as the next flag
    setting, found = f" {shlex.join(words)}" * bool(value), _flags_in(text)
    places = [(flag.start, flag.stop) for flag in _scan(found.words) if flag.control == control]
    if not places:
        return f"{text[: found.end].rstrip()}{found.lead}{setting}{text[found.end :]}".lstrip(" ")
    for start, stop in reversed(places):
        text = text[:start].removesuffix(" ") + setting * (start == places[0][0]) + text[stop:]
    return text.lstrip(" ")
