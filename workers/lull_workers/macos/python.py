"""Starting another of Lull's processes, which may outlive this one."""

import subprocess
import sys
from typing import Any


def start_python(module: str, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", module, *words]
    return subprocess.Popen(command, start_new_session=True, **options)
