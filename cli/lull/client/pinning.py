"""The client's entry to lull_pinning, which is imported only when it is used."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from lull.client.session import Session, open_session
from lull_events.model.pinning import PinningReport
from lull_formats.errors import InputError, LullError, Origin, did_you_mean, excerpt
from lull_formats.text import decode, read_text

if TYPE_CHECKING:
    from lull_pinning.command_line import Command
    from lull_pinning.simulation import Placement
    from lull_pinning.topology import Topology

LOCAL = "local"
POOL_PREFIX = "pool:"
_MAX_TOPOLOGY_BYTES = 8 * 2**20
_MAX_SCRIPT_BYTES = 2**20

Source = str | os.PathLike[str] | Mapping[str, object]


def simulate_pinning(topology: Source, args: Sequence[str], nodes: int | None = None) -> list[int]:
    """The CPU mask that Slurm gives each task of `srun ARGS`. Bit i is CPU i.

    `topology` is "local", a preset's name, "pool:DESKTOP", a file, or a dict like that of
    `lull pin topology --json`.
    """
    machine = load(topology)
    command = command_of(args, machine)
    if command.is_first_of_several:  # a list of masks cannot say which it is for
        raise InputError("there are several srun commands", "Give one.")
    return place(machine, command.flags, nodes).masks


@contextmanager
def as_lull_errors() -> Iterator[None]:
    """Raises a PinningError as a LullError, which lull_pinning may not import."""
    from lull_pinning.errors import PinningError

    try:
        yield
    except PinningError as error:
        raise LullError(str(error)) from error


def command_of(args: Sequence[str], topology: "Topology | None" = None) -> "Command":
    """Parses srun's arguments. A single string is read as by a shell, and may be a job script."""
    from lull_pinning import command_line

    try:
        with as_lull_errors():
            if not isinstance(args, str):
                return command_line.read([*map(str, args)])
            if topology:
                return command_line.read_text(args).on(topology)
            return command_line.read_line(args)
    except TypeError:
        raise InputError(
            "args must be a list of srun's flags", "Give a list like ['-n', '4']."
        ) from None


def place(topology: "Topology", flags: Sequence[str], nodes: int | None = None) -> "Placement":
    from lull_pinning.simulation import simulate

    with as_lull_errors():
        return simulate(topology, flags, nodes)


def write(file: Path, text: str, make_folder: bool = False) -> None:
    try:
        if make_folder:
            file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}", "Check the path.") from None


def check_job_flags(flags: str) -> None:
    from lull_pinning.cpu_grant import job_step
    from lull_pinning.errors import PinningError

    try:
        job_step(flags)
    except PinningError as error:
        raise InputError(str(error).removesuffix(".")) from error


def reports(session: Session, query: dict[str, object]) -> list[PinningReport]:
    return msgspec.json.decode(session.get("/api/pinning", query), type=list[PinningReport])


def script_in(file: str) -> str:
    if file == "-":
        text = decode(sys.stdin.buffer.read(_MAX_SCRIPT_BYTES + 1), "stdin", _MAX_SCRIPT_BYTES)
    else:
        text = read_text(Path(file), most_bytes=_MAX_SCRIPT_BYTES)
    if "srun" not in text and "#SBATCH" not in text:
        raise InputError(f"{excerpt(file, 200)} has no srun and no #SBATCH", "Give a job script.")
    return re.sub(r"\r+\n?", "\n", text)


def _of_desktop(name: str) -> "Topology":
    from lull_pinning import compact

    machines = open_session().view().state.machines
    if name not in machines:
        advice = did_you_mean(name, machines, "'lull status' lists them.")
        raise InputError(f"the pool has no desktop {excerpt(name)}", advice)
    if not (topology := machines[name].topology):
        raise InputError(f"{name} does not describe its CPUs", "Name another desktop.")
    return compact.read(topology, name)


def load(source: Source) -> "Topology":
    from lull_pinning.errors import PinningError
    from lull_pinning.presets import PRESETS, preset
    from lull_pinning.readers import from_text, json_form, sysfs

    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "topology"
    try:
        if not isinstance(source, str | os.PathLike):
            return json_form.from_dict(name, source)
        if source == LOCAL:
            return sysfs.read(name)
        if isinstance(source, str) and source in PRESETS:
            return preset(source)
        if isinstance(source, str) and source.startswith(POOL_PREFIX):
            return _of_desktop(source.removeprefix(POOL_PREFIX))
        if not os.path.exists(name):
            known = [LOCAL, *PRESETS]
            advice = did_you_mean(name, known, f"The names are {', '.join(known)}.")
            raise InputError(f"{excerpt(name, 200)} is neither a file nor a preset", advice)
        return from_text(Path(name).name, read_text(Path(name), most_bytes=_MAX_TOPOLOGY_BYTES))
    except PinningError as error:
        raise InputError(str(error).removesuffix("."), origin=Origin(name)) from error
