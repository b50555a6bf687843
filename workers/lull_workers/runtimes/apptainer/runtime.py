"""Runs a job's program in a container. The container's processes are the job's, like any other."""

import fcntl
import os
import re
from contextlib import suppress

from lull_events.model.requests import Exited, Outcome, Stopped, Unstartable
from lull_workers.base.protocol import CANNOT_EXECUTE, LaunchSpec
from lull_workers.runtimes.apptainer import command
from lull_workers.runtimes.interface import Capability, Context, Machine
from lull_workers.runtimes.isolated.mounts import make_substitutes
from lull_workers.runtimes.launch import Exec
from lull_workers.runtimes.plain import PlainRuntime
from lull_workers.system.linux import kernel, syscalls
from lull_workers.system.linux.process_tree import send
from lull_workers.transfer.software import cache

_MOST_STATUS_BYTES = 2**20


class ApptainerRuntime(PlainRuntime):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._status = syscalls.memory_file("container")
        fcntl.fcntl(self._status, fcntl.F_SETFL, os.O_APPEND)
        self._was_frozen_while_starting = False

    @classmethod
    def probe(cls, machine: Machine) -> Capability:
        from lull_workers.runtimes.apptainer import support  # supervisors do without its imports

        return support.probe(machine)

    def before_exec(self, call: Exec) -> None:
        super().before_exec(call)
        container, argv, variables = _as_seen_inside(self.spec, call)
        os.write(self._status, command.LAUNCHED)
        call.argv, call.environment = container.argv(argv), container.environment(variables)
        status, call.failures = _moved_up(self._status), _moved_up(call.failures)
        # Apptainer leaves the job's private mounts, and could not find itself if they vanished.
        os.dup2(_moved_up(os.open("/proc/self/ns/mnt", os.O_RDONLY)), command.MOUNTS)
        os.dup2(2, command.JOBS_STDERR)
        os.dup2(status, 2)

    def _read_status(self) -> str:
        return os.pread(self._status, _MOST_STATUS_BYTES, 0).decode(errors="replace")

    def outcome_of(self, code: int) -> Outcome:
        software = self.spec.software
        assert software
        outcome, status = super().outcome_of(code), self._read_status()
        program = self.spec.argv[0] if software.command is None else software.command
        if not (isinstance(outcome, Exited) and (failure := command.failure_in(status, program))):
            return outcome
        if self._was_frozen_while_starting and not command.has_entered(status):
            return Stopped("it was frozen for longer than Apptainer allows a container to start")
        return Unstartable(failure, CANNOT_EXECUTE, 0)

    def thaw(self) -> None:
        self._was_frozen_while_starting |= not command.has_entered(self._read_status())
        super().thaw()

    def ask_to_end(self, signal_number: int) -> None:
        """Leaves out Apptainer's own process, which would pass the signal on a second time."""
        if not (inside := set(filter(_is_the_jobs_own, self.pids()))):
            super().ask_to_end(signal_number)
        for pid in inside:
            send(pid, signal_number)

    def is_program(self, pid: int) -> bool:
        """Only a process inside the container, once Apptainer and Lull's shell have done."""
        is_inside = os.path.exists(f"/proc/{pid}/root{command.SHELL}")
        is_starting = kernel.read(f"/proc/{pid}/cmdline").startswith(command.LOADER.encode())
        return is_inside and _is_the_jobs_own(pid) and not is_starting

    def close(self) -> None:
        super().close()
        os.close(self._status)


def _moved_up(descriptor: int) -> int:
    """A copy that is out of the way of the descriptors that launch.sh expects."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, command.MOUNTS + 1)


def _is_the_jobs_own(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return not file.read(100).startswith(b"Apptainer runtime parent")
    return False


def _as_seen_inside(
    spec: LaunchSpec, call: Exec
) -> tuple[command.Container, list[str], dict[str, str]]:
    """The job's container, and its command and variables with the paths that they have there."""
    software = spec.software
    assert software
    mounts = {spec.scratch: spec.scratch, spec.folder: spec.folder}
    program, *arguments = call.argv
    if software.command is None:
        mounts[program] = program
    elif software.command.startswith("/") or not os.path.isfile(program):
        program = software.command  # the image's
    mounts |= {path: path for path in spec.named_files if os.path.exists(path)}
    mounts = {path: path for path in map(os.path.normpath, mounts)}
    mounts = {path: path for path in mounts if not any(_lies_in(path, other) for other in mounts)}
    if len(spec.masks) > 1:  # each task has a container, and tasks talk through shared memory
        mounts["/dev/shm"] = "/dev/shm"

    temporary = call.environment["TMPDIR"]
    for name in ("container", "home"):
        os.makedirs(f"{temporary}/{name}", exist_ok=True)
    home = call.environment.get("HOME", "/")
    if home.startswith("/") and not any(home == one or _lies_in(home, one) for one in mounts):
        home = f"{temporary}/home"

    def moved(text: str) -> str:
        """With container_target_dir, the job's folder has another path inside."""
        if not software.target_dir:
            return text
        folder = re.escape(os.path.normpath(spec.folder))
        return re.sub(rf"(?<![^:]){folder}(?![^:/])", lambda _: software.target_dir, text)

    if software.target_dir:
        mounts[software.target_dir] = spec.folder
    # Its /tmp and /var/tmp are in the scratch folder already.
    own = set(spec.scratch_mounts) - {"/tmp", "/var/tmp", *mounts}
    mounts |= make_substitutes(temporary, own, mounts)
    container = command.Container(
        spec.programs,
        cache.root_of(software),
        f"{temporary}/container",
        mounts,
        folder=software.target_dir or spec.folder,
        home=moved(home),
        runs_entrypoint=software.runs_entrypoint,
        has_network=software.has_network,
        has_gpus=bool(call.environment.get("_CONDOR_AssignedGPUs")),
    )
    variables = {name: moved(text) for name, text in call.environment.items()}
    return container, [moved(program), *arguments] if program else arguments, variables


def _lies_in(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")
