"""lull run"""

import shlex
import sys

import click

from lull.client.session import open_session
from lull.commands.common import pool_option


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--append",
    "-a",
    multiple=True,
    metavar="COMMAND",
    help="Add a submit command, such as request_cpus=4.",
)
@click.option(
    "--env",
    "environment",
    metavar="FILE_OR_FOLDER",
    help="Run it with this requirements.txt, environment.yml, venv or conda environment.",
)
@pool_option
@click.argument("command", nargs=-1, required=True)
def run(append: tuple[str, ...], environment: str | None, command: tuple[str, ...]) -> int:
    """Run a command in the pool, as if it ran here.

    One word is a shell command; several are a program and its arguments. Output is shown as it
    comes, the exit status is passed on, and Ctrl-C removes the job.
    """
    from lull.submit import run_command

    if sys.platform == "win32":
        from lull_workers.system.windows.command_line import for_the_shell
    else:
        for_the_shell = shlex.join
    line = command[0] if len(command) == 1 else for_the_shell(command)
    return run_command.run(open_session(), line, append, environment)
