"""Calls the engine: directly where Lull is installed, and otherwise in a helper process."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
import warnings
from importlib import import_module
from typing import Any

from .errors import HTCondorException

PICKLE_PROTOCOL = 4  # which every Python 3 in use can read
_IS_IN_LULL = __name__.startswith("lull.")

_python = sys.executable


def use_python(path: str) -> None:
    """Names the Python that has Lull, for the helper."""
    global _python
    _python = path


def call(function: str, *arguments: object) -> Any:
    """Calls a function of the engine, named as "module.function"."""
    answer = import_module("lull.htcondor2.engine").answer if _IS_IN_LULL else _helpers.answer
    failure, result = answer(function, arguments)
    if failure:
        raise HTCondorException(result, failure)
    return result


def warn(texts: list[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)


class _Helper:
    def __init__(self) -> None:
        # It must outlive a Ctrl-C, after which the program will want to remove its jobs.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        command = [_python, "-E", "-P", "-m", "lull.htcondor2.engine"]
        # Without buffers, a forked child has no half of a request to flush.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **apart
        )

    def ask(self, request: bytes) -> Any:
        assert self.process.stdin and self.process.stdout
        unsent = memoryview(request)
        while unsent:
            unsent = unsent[self.process.stdin.write(unsent) :]
        with open(self.process.stdout.fileno(), "rb", closefd=False) as replies:
            return pickle.load(replies)

    def close(self) -> None:
        """The helper ends once it has done what it was asked."""
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            pipe.close()


class _Helpers:
    """One helper serves all threads. A signal's handler that interrupts a call gets another."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[_Helper] = []

    def answer(self, function: str, arguments: tuple[object, ...]) -> Any:
        folder = None
        with contextlib.suppress(OSError):  # if it has been deleted
            folder = os.getcwd()
        request = pickle.dumps((function, arguments, folder, dict(os.environ)), PICKLE_PROTOCOL)
        with self._lock:
            try:
                return self._ask(request)
            except (EOFError, pickle.UnpicklingError, BrokenPipeError, FileNotFoundError) as error:
                return (
                    "refused",
                    f"Lull's helper in {_python} has ended or did not start: {error!r}",
                )

    def _ask(self, request: bytes) -> Any:
        while self._idle and self._idle[-1].process.poll() is not None:
            self._idle.pop().close()
        helper = self._idle.pop() if self._idle else _Helper()
        try:
            reply = helper.ask(request)
        except BaseException:  # its reply would be taken for that of the next call
            helper.close()
            raise
        self._idle.append(helper)
        return reply

    def forget(self) -> None:
        """Leaves the helpers to the parent of this forked process."""
        self._lock = threading.RLock()
        while self._idle:
            helper = self._idle.pop()
            helper.close()
            helper.process.poll()  # which finds that it is not ours to wait for

    def stop(self) -> None:
        while self._idle:
            helper = self._idle.pop()
            helper.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                helper.process.wait(5)


_helpers = _Helpers()
atexit.register(_helpers.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helpers.forget)
