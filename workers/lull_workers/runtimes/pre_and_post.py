"""Runs a job's PreCmd before its program, and its PostCmd afterwards.

The process that would have become the program stays above all three. It has the job's rights and
control groups, so the commands are frozen, limited and billed with the job.
"""

import fcntl
import os
import re
import signal
from collections.abc import Callable
from typing import NoReturn

import msgspec

from lull_events.model.reason_codes import Code
from lull_events.model.requests import CommandExited, Exited, Outcome, Unstartable
from lull_workers.base import protocol
from lull_workers.base.protocol import CommandSpec
from lull_workers.runtimes import ranks
from lull_workers.runtimes.interface import Capability, Context, Machine
from lull_workers.runtimes.launch import Exec
from lull_workers.runtimes.plain import PlainRuntime
from lull_workers.system.linux import syscalls
from lull_workers.system.linux.process_tree import send

_outcomes: msgspec.json.Decoder[Outcome] = msgspec.json.Decoder(Outcome)

_PATH = "/usr/local/bin:/usr/bin:/bin"
# Of the job's variables a command gets only the desktop's. Its own environment overrides the first.
_DEFAULTS = re.compile(
    r"HOME|\w+_(THREADS|THREAD_LIMIT|CACHEDIR)|CUBACORES|GOMAXPROCS|PYTHON_CPU_COUNT"
    r"|TF_LOOP_PARALLEL_ITERATIONS"
)
_IMPOSED = re.compile(
    r"(_CONDOR|LULL)_\w+|CONDOR_STARTER_PID|BATCH_SYSTEM|TMPDIR|TMP|TEMP"
    r"|\w+_VISIBLE_DEVICES|ONEAPI_DEVICE_SELECTOR"
)
_FAILED = {"Pre": Code.PreScriptFailed.value, "Post": Code.PostScriptFailed.value}
# Any other code would have the job run again on another machine, although its program has ended.
_UNSTARTED = {"Pre": protocol.CANNOT_EXECUTE, "Post": _FAILED["Post"]}


class _SharedFile:
    """A file in memory that the supervisor shares with the job's processes, until they exec."""

    def __init__(self, name: str) -> None:
        self.descriptor = syscalls.memory_file(name)
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)

    def write(self, data: bytes) -> None:
        os.write(self.descriptor, data)

    def read(self) -> bytes:
        return os.pread(self.descriptor, protocol.MAX_MESSAGE_BYTES, 0)


class PreAndPostRuntime(PlainRuntime):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._exits, self._failure, self._stop = map(_SharedFile, ("exits", "failure", "stop"))

    @classmethod
    def probe(cls, machine: Machine) -> Capability:
        return Capability({"HasPreAndPostCmd": "true"}, {})

    # In the job's process.

    def before_exec(self, call: Exec) -> None:
        """Returns in a child, which becomes the program."""
        super().before_exec(call)
        # Signals to the job are meant for the program or the command that runs at that moment.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.close(call.failures)  # the job has started, so that the owner can freeze its PreCmd
        call.failures = self._failure.descriptor
        if (pre := self.spec.pre) and not self._exits.read():  # once, whatever the restarts
            self._run(pre, call.environment)
        if (program := self._fork(gives_way=True)) == 0:
            return
        code = self._wait_for(program)
        send(-program, signal.SIGKILL)  # what it has left behind
        restarts = self.spec.checkpointing and code == self.spec.checkpointing.exit_code
        if (post := self.spec.post) and not restarts:
            result = f"_CONDOR_MAINJOB_EXIT_{'SIGNAL' if code < 0 else 'CODE'}"
            self._run(post, call.environment | {result: str(abs(code))})
        ranks.end_with(code)

    def _run(self, command: CommandSpec, jobs_variables: dict[str, str]) -> None:
        if (pid := self._fork(gives_way=command.stage == "Pre")) == 0:
            self._become(command, _environment(command, jobs_variables))
        code = self._wait_for(pid)
        exited = Exited(signal=-code) if code < 0 else Exited(exit_code=code)
        report = CommandExited(self.spec.job, self.spec.attempt, command.stage, exited)
        self._exits.write(protocol.encode(report) + b"\n")
        if command.success not in (None, code):
            how = f"died of signal {-code}" if code < 0 else f"exited with {code}"
            reason = f"{command.stage} script failed. {command.argv[0][:1500]} {how}"
            self._fail(Unstartable(reason, _FAILED[command.stage], 0))

    def _fork(self, gives_way: bool) -> int:
        """With `gives_way`, the child ends at once if the job was told to stop before the fork."""
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)
            syscalls.die_with_parent()
            if gives_way and self._stop.read():
                ranks.end_with(-signal.SIGKILL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return pid

    def _become(self, command: CommandSpec, environment: dict[str, str]) -> NoReturn:
        try:
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            os.execve(command.argv[0], command.argv, environment)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = f"{os.strerror(number)} (errno {number})" if number else str(error)
            reason = f"Failed to execute the {command.stage}Cmd '{command.argv[0][:1500]}': {cause}"
            if isinstance(error, FileNotFoundError) and self.spec.transfer:
                reason += ". Send it in transfer_input_files, and name it as it arrives"
            self._fail(Unstartable(reason, _UNSTARTED[command.stage], number))

    def _wait_for(self, pid: int) -> int:
        """The child's exit code. If it could not start, this process ends too."""
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if self._failure.read():
            ranks.end_with(-signal.SIGKILL)  # which is no checkpoint's exit code
        return code

    def _fail(self, outcome: Outcome) -> NoReturn:
        self._failure.write(protocol.encode(outcome))
        ranks.end_with(-signal.SIGKILL)

    # In the supervisor.

    def prepare_to_stop(self, reason: str, with_image: bool) -> None:
        self._stop.write(b"stop")
        super().prepare_to_stop(reason, with_image)

    def outcome_of(self, code: int) -> Outcome:
        outcome = super().outcome_of(code)
        if isinstance(outcome, Exited) and (failure := self._failure.read()):
            return _outcomes.decode(failure)
        return outcome

    def finish(self, wait: Callable[[int], bool], was_interrupted: bool) -> Unstartable | None:
        lost_output = super().finish(wait, was_interrupted)
        for line in self._exits.read().splitlines():
            self.observer.send_update(msgspec.json.decode(line, type=CommandExited))
        return lost_output

    def close(self) -> None:
        super().close()
        for shared in (self._exits, self._failure, self._stop):
            os.close(shared.descriptor)


def _environment(command: CommandSpec, jobs_variables: dict[str, str]) -> dict[str, str]:
    def only(names: re.Pattern[str]) -> dict[str, str]:
        return {name: text for name, text in jobs_variables.items() if names.fullmatch(name)}

    return {"PATH": _PATH} | only(_DEFAULTS) | command.environment | only(_IMPOSED)
