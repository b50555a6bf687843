"""A venv for each real tool, without Lull. Their pins conflict, so they cannot share one."""

import hashlib
import subprocess
import sys
from pathlib import Path

from tests.programs import PUBLIC, fetching, missing

PINS = Path(__file__).parent / "data" / "tools"


def programs_of(tool):
    """The venv's bin folder. It is installed once for each list of pins and each Python."""
    pins = PINS / f"{tool}.txt"
    digest = hashlib.sha256(pins.read_bytes() + f"{sys.base_prefix}{sys.version}".encode())
    venv = PUBLIC / f"venv-{tool}-{digest.hexdigest()[:12]}"
    pip = ["pip", "--python", venv / "bin/python", "--disable-pip-version-check"]
    steps = (["venv", "--clear", "--without-pip", venv], [*pip, "install", "--no-deps", "-r", pins])
    with fetching():
        for step in () if (venv / "complete").exists() else steps:
            command = [sys.executable, "-m", *step]
            done = subprocess.run(command, capture_output=True, text=True, umask=0o022)
            if done.returncode:
                missing(f"{tool} ({done.stderr.strip()[-300:]})")
        (venv / "complete").touch()
    return venv / "bin"
