"""Builds the Apptainer command that runs a job, and reads its status."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

JOBS_STDERR, MOUNTS = 8, 9  # descriptors, as in launch.sh
LAUNCHED = b"lull: launched\n"  # Lull writes this to the status file before each start
_ENTERED = "lull: entered\n"
_EXEC_FAILED = re.compile(r"lull: exec failed (\d+)\n")
# The desktop's shell is mounted here, with its libraries. `LaunchSpec.programs` has their paths.
SHELL_FOLDER = "/.lull"
LOADER, SHELL = f"{SHELL_FOLDER}/loader", f"{SHELL_FOLDER}/sh"
SHELL_COMMAND = (LOADER, "--library-path", SHELL_FOLDER, SHELL, "-c")
# Read now, since the job's user may not be able to read Lull's files.
with open(os.path.join(os.path.dirname(__file__), "launch.sh")) as _file:
    _SCRIPT = _file.read()
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# Apptainer's shell cannot set these, or takes them for orders.
_RESERVED = ("HOME", "UID", "EUID", "GID", "APPEND_PATH", "PREPEND_PATH")
_OWN_BINDS = ("APPTAINER_BIND", "APPTAINER_BINDPATH", "SINGULARITY_BIND", "SINGULARITY_BINDPATH")


class Container(NamedTuple):
    programs: Mapping[str, str]  # as the probe found them
    image: str  # a folder
    work: str  # a folder for the container's /tmp and Apptainer's own files
    mounts: Mapping[str, str]  # the desktop's paths, by their place in the container
    folder: str
    home: str
    runs_entrypoint: bool = False
    has_network: bool = True
    has_gpus: bool = False

    def argv(self, command: Sequence[str]) -> list[str]:
        # A PID namespace would turn the job's signal into an exit code, so there is none.
        options = ["--userns", "--contain", "--no-eval", "--no-umask", "--no-mount", "home,cwd"]
        options += ["--workdir", self.work, "--pwd", self.folder]
        for inside, path in self.programs.items():
            if inside.startswith(SHELL_FOLDER):
                options += ["--mount", f"{_mount(path, inside)},readonly"]
        for inside in sorted(self.mounts):  # so that a folder comes before what lies in it
            options += ["--mount", _mount(self.mounts[inside], inside)]
        options += [] if self.has_network else ["--net", "--network", "none"]
        options += ["--nv"] if self.has_gpus else []
        launch = [
            *SHELL_COMMAND,
            _SCRIPT,
            "sh",
            self.home,
            "run" if self.runs_entrypoint else "exec",
        ]
        quiet = [self.programs["apptainer"], "--silent", "--nocolor"]
        return [*quiet, "exec", *options, self.image, *launch, *command]

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Apptainer's environment. The job's variables reach the job, and do not steer it."""
        return {
            **{
                f"APPTAINERENV_{name}": text
                for name, text in variables.items()
                if _NAME.fullmatch(name) and name not in _RESERVED
            },
            **{name: variables[name] for name in _OWN_BINDS if name in variables},
            "PATH": search_path(self.programs["apptainer"]),
            **dict.fromkeys(("APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR"), self.work),
        }


def search_path(apptainer: str) -> str:
    """Apptainer looks for its tools on PATH, and conda installs them beside it."""
    return f"{os.path.dirname(apptainer)}:/usr/bin:/bin:/usr/sbin:/sbin"


def _mount(source: str, target: str) -> str:
    fields = ("type=bind", f"source={source}", f"destination={target}")
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)  # as CSV


def has_entered(status: str) -> bool:
    """Whether Apptainer has done its work, in every start so far."""
    return status.count(_ENTERED) >= status.count(LAUNCHED.decode())


def failure_in(status: str, program: str) -> str | None:
    """Why the program did not start, going by the status file. None if it did."""
    if not has_entered(status):
        said = " ".join(status.replace(LAUNCHED.decode(), "").replace(_ENTERED, "").split())
        return f"Failed to start the container: {said[-1500:] or 'Apptainer gave no cause'}"
    if failed := _EXEC_FAILED.search(status):
        what = f"'{program[:1000]}'" if program else "the image's own command"
        cause = "it is not there, or its interpreter or loader is not"
        cause = cause if failed[1] == "127" else "it is not an executable program for this machine"
        return f"Failed to execute {what} in the container: {cause}"
    return None
