"""lull pin. Simulating needs no pool."""

import contextlib
import os
import shutil
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lull.client import pinning
from lull.client.console import require_linux
from lull.client.session import notify_on_stderr
from lull.commands import pin_verify
from lull.commands.common import json_option, print_json, print_table
from lull_formats.errors import LullError

if TYPE_CHECKING:
    from lull_pinning.picture import Picture
    from lull_pinning.simulation import Placement
    from lull_pinning.topology import Topology

_TASK_COLOURS = (117, 216, 151, 183, 229, 210, 123, 180, 147, 191, 218, 109)

_topology_option = click.option(
    "--topology",
    "source",
    metavar="NAME_OR_FILE",
    default=pinning.LOCAL,
    help="A preset, pool:DESKTOP, hwloc XML, 'lscpu -p' output, or JSON. Default: this machine.",
)
_svg_option = click.option(
    "--svg",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Draw into this file instead; '-' is standard output.",
)


@click.group()
def pin() -> None:
    """Simulate which CPUs tasks are pinned to, and check it."""


@pin.command(context_settings={"ignore_unknown_options": True})
@_topology_option
@_svg_option
@json_option
@click.option(
    "--script", metavar="FILE", help="Take the flags from a job script; '-' is standard input."
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="-- SRUN_FLAGS")
def simulate(
    source: str, svg: str | None, as_json: bool, script: str | None, flags: tuple[str, ...]
) -> None:
    """Show where srun would pin each task. The job is assumed to own whole nodes.

    \b
    lull pin simulate --topology small-2x4x2 -- -n 4 -c 2 --cpu-bind=threads
    """
    from lull_pinning import advice, picture, srun

    _check_outputs(svg, as_json)
    if script is not None and flags:
        raise click.UsageError("Give --script or flags, and not both.")
    machine = pinning.load(source)
    is_quoted_whole = len(flags) == 1 and len(flags[0].split()) > 1
    given = (
        pinning.script_in(script) if script is not None else flags[0] if is_quoted_whole else flags
    )
    command = pinning.command_of(given, machine)
    placement = pinning.place(machine, command.flags)
    remarks = [f"note: {note}" for note in (*command.notes(), *placement.notes)]
    if variables := srun.acting_as_flags(os.environ):
        remarks.append(
            f"note: srun can also take options from {', '.join(variables)} in this environment. "
            "The simulation reads only the flags, so add them there."
        )
    remarks += [f"warning: {text}" for text in advice.warnings(placement, command.flags)]
    if svg:
        _write_svg(svg, picture.of_placement(placement), remarks)
    if as_json:
        nodes = {"task_nodes": placement.task_nodes} if len(placement.nodes) > 1 else {}
        print_json({"masks": [hex(mask) for mask in placement.masks], **nodes})
    elif not svg:
        _print_picture(picture.of_placement(placement))
        _print_tasks(placement)
    sys.stdout.flush()
    for remark in remarks:
        notify_on_stderr(remark)


@pin.command()
@_topology_option
@click.option("--presets", "list_presets", is_flag=True, help="List the presets instead.")
@_svg_option
@json_option
def topology(source: str, list_presets: bool, svg: str | None, as_json: bool) -> None:
    """Show a machine's sockets, NUMA domains, cores and CPUs."""
    from lull_pinning import picture
    from lull_pinning.presets import PRESETS, preset
    from lull_pinning.readers import json_form

    _check_outputs(svg, as_json)
    if list_presets:
        if svg or source != pinning.LOCAL:
            raise click.UsageError("--presets cannot be combined with --svg or --topology.")
        if as_json:
            return print_json(list(PRESETS))
        return print("\n".join(preset(name).summary() for name in PRESETS))
    machine = pinning.load(source)
    if svg:
        _write_svg(svg, picture.of_topology(machine), [])
    if as_json:
        print_json(json_form.to_dict(machine))
    elif not svg:
        _print_picture(picture.of_topology(machine))


@pin.command()
@click.argument("files", nargs=-1, metavar="[TOPOLOGY_FILE]...")
@click.option("--listen", metavar="ADDRESS", default="127.0.0.1", show_default=True)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8642,
    help="Default: 8642. 0 picks a free port.",
)
def serve(files: tuple[str, ...], listen: str, port: int) -> None:
    """Serve the simulator as a web page, until it is interrupted.

    It offers the presets, this machine, and the files given. It needs no pool and no token.
    """
    import uvicorn

    require_linux("serving this page")
    from lull_services.web.pinning import PATH, alone

    app = alone(_offered(files))
    family, host = (socket.AF_INET6, f"[{listen}]") if ":" in listen else (socket.AF_INET, listen)
    try:
        listener = socket.create_server((listen, port), family=family)
    except (OSError, TypeError) as error:
        raise LullError(f"Cannot listen: {error}. Try another --port or --listen.") from None
    print(f"http://{host}:{listener.getsockname()[1]}{PATH}", flush=True)
    with listener, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _offered(files: tuple[str, ...]) -> dict[str, "Topology"]:
    """The machines to offer. A file goes by its base name, unless another file has that too."""
    names = [Path(file).name for file in files]
    given = {
        f"file:{name if names.count(name) == 1 else file}": pinning.load(file)
        for name, file in zip(names, files, strict=True)
    }
    try:
        return {pinning.LOCAL: pinning.load(pinning.LOCAL), **given}
    except LullError as error:
        notify_on_stderr(f"note: this machine is not offered: {error}")
        return given


def _check_outputs(svg: str | None, as_json: bool) -> None:
    if svg == "-" and as_json:
        raise click.UsageError("--json takes standard output. Give --svg a file.")
    if svg and svg != "-" and svg.startswith("-"):
        raise click.UsageError("--svg needs a file's name, or '-' for standard output.")


def _write_svg(file: str, picture: "Picture", remarks: list[str]) -> None:
    from lull_pinning import svg

    if file == "-":
        sys.stdout.write(svg.draw(picture, remarks))
    else:
        pinning.write(Path(file), svg.draw(picture, remarks))


def _print_picture(picture: "Picture") -> None:
    from lull_pinning import terminal

    def paint(text: str, task: int) -> str:
        return click.style(text, fg=16, bg=_TASK_COLOURS[task % len(_TASK_COLOURS)])

    drawing = terminal.draw(picture, shutil.get_terminal_size().columns, paint)
    click.echo(drawing, color=False if "NO_COLOR" in os.environ else None)


def _print_tasks(placement: "Placement") -> None:
    from lull_pinning.masks import members, show_list

    lists = {mask: show_list(members(mask)) for mask in set(placement.masks)}
    rows = (
        (task, placement.task_nodes[task], lists[mask], hex(mask))
        for task, mask in enumerate(placement.masks)
    )
    print()
    print_table(("TASK", "NODE", "CPUS", "MASK"), rows)


pin.add_command(pin_verify.verify)
pin.add_command(pin_verify.reports)
