"""How Lull starts another of its own programs."""

import sys
from typing import Literal

Helper = Literal["transfer", "checkpoint", "software", "remove-tree"]


def command_for(module: str, *words: str) -> list[str]:
    """The command that runs a module. -P keeps the working folder off the import path."""
    return [sys.executable, "-P", "-m", module, *words]


def helper_command(helper: Helper, task: str) -> list[str]:
    return command_for("lull_workers.helper", helper, task)
