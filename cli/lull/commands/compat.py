"""lull compat"""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import click

from lull.client.compat import switched_on
from lull.commands.common import pool_option
from lull_formats.errors import LullError


@click.command(context_settings={"allow_interspersed_args": False})
@pool_option
@click.argument("command", nargs=-1, required=True)
def compat(command: tuple[str, ...]) -> int:
    """Run a program that was written for HTCondor's Python bindings.

    In it and in the processes that it starts, 'import htcondor2', 'htcondor', 'classad2' and
    'classad' lead to Lull, even in another venv that has the real package.
    """
    environ = switched_on(os.environ)
    if not shutil.which("condor_submit"):
        folders = [*os.get_exec_path(), sysconfig.get_path("scripts")]
        environ["PATH"] = os.pathsep.join(folders)
    if not (program := shutil.which(command[0], path=environ.get("PATH"))):
        raise LullError(f"{command[0]} is not a program. For a script, put 'python' before it.")
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # the program gets Ctrl-C too, and decides
        return subprocess.call([program, *command[1:]], env=environ)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, which the program would inherit
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(program, command, environ)
