"""Starts a fresh interpreter as each attempt's supervisor, which then calls the worker."""

import contextlib
import logging
import os
import selectors
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from lull_workers.base.protocol import CgroupPaths, Link
from lull_workers.system import local_socket, python
from lull_workers.system.generic.callers import Callers
from lull_workers.system.generic.process_list import all_processes

_SUPERVISOR = "lull_workers.supervisor.standalone"

logger = logging.getLogger(__name__)


class Starter:
    def __init__(
        self,
        selector: selectors.BaseSelector,
        on_call: Callable[[Link], None],
        cgroup_paths: CgroupPaths | None,
    ) -> None:
        listener = local_socket.Listener(local_socket.for_supervisors(Path.cwd()), is_private=True)
        Callers(listener, selector).expects = lambda link, _: on_call(link)

    def next_cgroups(self) -> CgroupPaths | None:
        return None

    def launch(self, spec: bytes, journal: int, cgroup_paths: CgroupPaths | None) -> Link | None:
        """Starts the supervisor in a thread, since an interpreter is slow to start."""
        threading.Thread(target=_start, args=(spec, os.dup(journal)), daemon=True).start()
        return None

    def release(self, link: Link) -> None:
        link.close()

    def stop_idle(self) -> None:
        """Does nothing, since each supervisor ends with its attempt."""

    end_idle = stop_idle


def supervisors_in(folder: Path, module: str = _SUPERVISOR) -> list[psutil.Process]:
    found = []
    for process in all_processes():
        with contextlib.suppress(psutil.Error, OSError):
            if module in process.cmdline() and folder.samefile(process.cwd()):
                found.append(process)
    return found


def _start(spec: bytes, journal: int) -> None:
    """Starts the process. A failure unlocks the journal, as a supervisor's death does."""
    try:
        supervisor = python.start_python(_SUPERVISOR, stdin=subprocess.PIPE, stdout=journal)
    except OSError as error:
        return logger.warning("cannot start a supervisor: %s", error)
    finally:
        os.close(journal)
    with contextlib.suppress(OSError):
        supervisor.communicate(spec)
