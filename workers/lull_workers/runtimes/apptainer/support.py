"""Finds out by trial whether this machine can run containers, for its ad."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from lull_formats.classad import quote
from lull_workers.runtimes.apptainer import command
from lull_workers.runtimes.interface import Capability, Machine

_LIMIT_S = 60
_NOBODY = 65534
_TRIAL_CODE = 37
# HTCondor's names. Every kind of image is run as a folder, so one trial shows them all.
_ABILITIES = (
    *("HasContainer", "HasSingularity", "HasDocker"),
    *("HasSIF", "HasSandboxImage", "HasDockerURL"),
)


def probe(machine: Machine) -> Capability:
    if not (name := machine.settings.apptainer):
        return _unable("APPTAINER is set to nothing")
    if not (apptainer := shutil.which(name)):
        return _unable(f"there is no program {name}. Install Apptainer, or set APPTAINER")
    try:
        programs = {"apptainer": os.path.abspath(apptainer), **_shell_files()}
        trouble = _trial(programs, None if machine.runs_as == "worker" else _NOBODY)
        version = subprocess.run([apptainer, "--version"], capture_output=True, timeout=_LIMIT_S)
    except (OSError, subprocess.SubprocessError) as error:
        trouble = str(error)
    if trouble:
        return _unable(f"in a trial: {trouble}")
    attributes = dict.fromkeys(_ABILITIES, "true")
    attributes["SingularityVersion"] = quote(version.stdout.decode(errors="replace").strip())
    return Capability(attributes, programs)


def _unable(trouble: str) -> Capability:
    return Capability({"HasContainer": "false", "ContainerTrouble": quote(trouble[:500])}, {})


def _shell_files() -> dict[str, str]:
    """This machine's shell and its libraries, by their paths in a container."""
    listed = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    files = {command.SHELL: "/bin/sh"}
    for name, path in re.findall(r"(?m)^\s*(?:(\S+) => )?(/\S+)", listed):
        is_loader = not name or name.startswith("/")
        files[command.LOADER if is_loader else f"{command.SHELL_FOLDER}/{name}"] = path
    return files


def _trial(programs: dict[str, str], user: int | None) -> str | None:
    """Starts an empty image, with no more rights than a job has."""
    with tempfile.TemporaryDirectory(prefix="lull-trial-") as folder:
        image, work = Path(folder, "image"), Path(folder, "work")
        for path in (work, *(image / name for name in ("dev", "proc", "sys", "tmp", "var/tmp"))):
            path.mkdir(parents=True)
        for path in (Path(folder), *Path(folder).rglob("*")) if user else ():
            os.chown(path, _NOBODY, _NOBODY)
        container = command.Container(programs, str(image), str(work), {}, "/", "/")
        argv = container.argv([*command.SHELL_COMMAND, f"exit {_TRIAL_CODE}"])
        done = subprocess.run(
            ["/bin/sh", "-c", f'exec "$@" {command.JOBS_STDERR}>&2', "sh", *argv],
            env=container.environment({}),
            cwd=folder,
            user=user,
            group=user,
            extra_groups=[] if user else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LIMIT_S,
        )
    if done.returncode == _TRIAL_CODE:
        return None
    status = (command.LAUNCHED + done.stderr).decode(errors="replace")
    return command.failure_in(status, "sh") or f"the container exited with {done.returncode}"
