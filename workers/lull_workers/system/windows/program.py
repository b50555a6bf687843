"""A job's program, started in a Job Object under the jobs' account."""

import contextlib
import msvcrt
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from functools import cached_property

import win32api
import win32con
import win32event
import win32process
import win32profile
import win32security
import winerror

from lull_events.model.requests import Exited
from lull_workers.base.protocol import CANNOT_EXECUTE, LaunchSpec
from lull_workers.system.generic import job_marker
from lull_workers.system.generic.program import Streams, trying_to
from lull_workers.system.windows import accounts, integrity, rights
from lull_workers.system.windows.api import Handle, os_errors
from lull_workers.system.windows.command_line import command_line, environment, located
from lull_workers.system.windows.job_object import JobObject

_FLAGS = (
    win32con.CREATE_SUSPENDED
    | win32con.CREATE_NEW_PROCESS_GROUP
    | win32con.CREATE_UNICODE_ENVIRONMENT
)
# Windows limits what a job has reserved, which may be far more than what it holds.
_RESERVE_FACTOR, _RESERVE_MB = 2, 512
_NOT_A_PROGRAM = (winerror.ERROR_BAD_EXE_FORMAT, winerror.ERROR_EXE_MACHINE_TYPE_MISMATCH)
_ADVICE = "Windows starts .exe, .bat and .cmd files. For a script, name its interpreter"


class Job(JobObject):
    def __init__(self, spec: LaunchSpec) -> None:
        super().__init__()
        self._spec = spec
        self._process: Handle = None
        self._pid = 0

    @cached_property
    @os_errors()
    def _tokens(self) -> tuple[Handle, Handle]:
        """The job's token, and a copy from before it was lowered, to open its program with."""
        logon = accounts.log_on(self._spec.account, self._spec.job)
        opener = win32security.DuplicateToken(logon, win32security.SecurityImpersonation)
        return integrity.lower(logon), opener

    @property
    def _token(self) -> Handle:
        return self._tokens[0]

    @cached_property
    def _desktop(self) -> integrity.Desktop:
        return rights.desktop_for(self._spec.account or "", self._spec.job)

    def as_its_user(self) -> contextlib.AbstractContextManager[None]:
        return accounts.acting_as(self._token)

    def start(self, streams: Streams, variables: dict[str, str]) -> int:
        spec = self._spec
        with trying_to("make room for the job"), os_errors():
            self.set_limits(spec.cpus, _reservable_bytes(spec.memory_mb))
            usual = win32profile.CreateEnvironmentBlock(self._token, False)
            desktop = self._desktop
        startup = win32process.STARTUPINFO()
        startup.dwFlags = win32con.STARTF_USESTDHANDLES
        startup.lpDesktop = desktop.name
        handles = [msvcrt.get_osfhandle(stream.fileno()) for stream in streams]
        startup.hStdInput, startup.hStdOutput, startup.hStdError = handles
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        with trying_to(f"execute '{spec.argv[0]}'", CANNOT_EXECUTE):
            shell = os.path.join(win32api.GetSystemDirectory(), "cmd.exe")
            program, line, own = command_line([self._found(usual), *spec.argv[1:]], shell)
            own[job_marker.VARIABLE] = str(spec.mark)
            variables = environment(usual, variables, own)
            with _advising(), accounts.acting_as(self._tokens[1]), os_errors():
                self._process, thread, self._pid, _ = win32process.CreateProcessAsUser(
                    *(self._token, program, line, None, None, True, _FLAGS),
                    *(variables, spec.folder, startup),
                )
        with trying_to("put the job in a Job Object"), os_errors():
            self.add(self._process)
            win32process.SetPriorityClass(self._process, win32con.IDLE_PRIORITY_CLASS)
            win32process.ResumeThread(thread)
        return int(self._pid)

    def _found(self, usual: dict[str, str]) -> str:
        """Finds the program by the machine's variables, whatever the job has set in its own."""
        with self.as_its_user():
            return located(self._spec.argv[0], self._spec.folder, usual, os.path.isfile)

    def limit_memory(self, limit_mb: int) -> None:
        with contextlib.suppress(OSError), os_errors():
            self._limit(JobMemoryLimit=_reservable_bytes(limit_mb))

    def wait(self) -> Exited:
        win32event.WaitForSingleObject(self._process, win32event.INFINITE)
        return Exited(exit_code=win32process.GetExitCodeProcess(self._process) % 2**32)

    def ask_to_end(self, number: int) -> None:
        """Sends Ctrl-Break, the only signal that Windows has."""
        with contextlib.suppress(OSError), os_errors():
            win32api.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self._pid)


def _reservable_bytes(limit_mb: int) -> int:
    return (limit_mb * _RESERVE_FACTOR + _RESERVE_MB) * 2**20


@contextlib.contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.winerror in _NOT_A_PROGRAM:
            error.strerror = f"it is no program for this machine. {_ADVICE}"
        raise


@contextlib.contextmanager
def kill_helpers_at_exit() -> Iterator[None]:
    """Wraps a supervisor's whole run, so that all that it starts ends with it."""
    everything = JobObject()
    everything.add(win32api.GetCurrentProcess())
    msvcrt.setmode(sys.stdout.fileno(), os.O_BINARY)
    for stream in (0, 1, 2):  # the journal among them
        with contextlib.suppress(OSError):
            os.set_inheritable(stream, False)
    for number in (signal.SIGINT, signal.SIGBREAK):  # it shares its console with the job
        signal.signal(number, signal.SIG_IGN)
    try:
        yield
    except BaseException:
        traceback.print_exc()
    os._exit(0)
