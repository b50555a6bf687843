"""Starting another of Lull's processes, which may outlive this one."""

import os
import subprocess
from typing import Any

from lull_workers.base.entry_points import command_for


def start_python(module: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
    command = command_for(module, *words)
    options.setdefault("env", os.environ)  # without what was set only for a C library
    return subprocess.Popen(command, start_new_session=True, **options)
