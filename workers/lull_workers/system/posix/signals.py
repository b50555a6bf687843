"""The signals that tell a worker to leave, to read its settings again, or to restart."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from lull_workers.base.control_messages import WorkerSignal

_SIGNALS = {
    "leave": (signal.SIGTERM, signal.SIGINT),
    "reconfigure": (signal.SIGHUP,),
    "restart": (signal.SIGUSR1,),
}


def on_signal(request: WorkerSignal, handler: Callable[[], None]) -> None:
    """Sets the handler, which may be called at any moment."""
    for number in _SIGNALS[request]:
        signal.signal(number, lambda *_: handler())


def send(request: WorkerSignal, folder: Path, pid: int) -> None:
    os.kill(pid, _SIGNALS[request][0])


def restart() -> NoReturn:
    """Replaces the worker by the version that is installed now, which adopts the jobs."""
    # Until it has set its handlers, another such request would kill it.
    for number in (*_SIGNALS["reconfigure"], *_SIGNALS["restart"]):
        signal.signal(number, signal.SIG_IGN)
    os.execv(sys.executable, sys.orig_argv)
