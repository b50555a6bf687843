"""How Lull starts another of its own programs."""

import os
import sys
from typing import Literal

Helper = Literal["transfer", "checkpoint", "software", "remove-tree"]

_CODE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def command_for(module: str, *words: str) -> list[str]:
    """The command that runs a module. -P keeps the working folder off the import path."""
    return [sys.executable, "-P", "-m", module, *words]


def module_of(command: list[str]) -> str:
    """The module that a command from `command_for` runs."""
    return command[command.index("-m") + 1]


def helper_command(helper: Helper, task: str) -> list[str]:
    """A helper's command. Debian's package keeps old releases, so there it is the caller's own."""
    python, *rest = command_for("lull_workers.helper", helper, task)
    is_release = os.path.basename(_CODE).startswith("lull-release.")  # see debian/switch-release
    return [python, *[f"-Xlull_release={_CODE}"] * is_release, *rest]
