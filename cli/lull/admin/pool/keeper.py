"""The keeper of a local pool: python -m lull.admin.pool.keeper FOLDER

It starts the pool's services, and restarts any that dies or a scheduler that hangs. SIGTERM stops
them all, and SIGHUP reloads the layout. The services outlive a keeper, and the next keeper adopts
them.
"""

import contextlib
import fcntl
import logging
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from lull.admin.pool import processes, set_aside
from lull.admin.pool.layout import (
    GUARD,
    ONLY_WHILE_ACTIVE,
    REDIS,
    SCHEDULER,
    VIEWS,
    WEB,
    Folders,
    PoolLayout,
    Service,
)
from lull.admin.pool.timers import Timers
from lull.client.user_folder import KEEPER_LOCK
from lull_services.storage.folder import ServerFolder
from lull_workers.system.linux import syscalls

HUNG_S = 10.0
_FIRST_SIGN_S = 90.0  # a machine that has just booted may be slow to import the scheduler
_MAINTENANCE_S = 10.0
_ERASE_S = 3600.0
_POLL_S = 0.5
_STARTS_BEFORE_PAUSING = 3
_SHORT_LIFE_S = 5.0

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._running = processes.running(folders)
        self._children: dict[Service, tuple[subprocess.Popen[bytes], float]] = {}
        self._failures: dict[Service, int] = {}
        self._start_at: dict[Service, float] = {}
        self._liveness = (0.0, time.monotonic())  # the scheduler's last sign of life, and when seen
        self._maintain_at = time.monotonic() + _MAINTENANCE_S
        self._erase_at = 0.0
        self._timers = Timers(folders)

    def run(self) -> None:
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        syscalls.adopt_orphans()  # a container's first process may not reap orphaned supervisors
        received = {signal.SIGHUP.value}
        while received.isdisjoint({signal.SIGTERM, signal.SIGINT}) and self._folders.root.exists():
            if signal.SIGHUP in received:
                layout = PoolLayout.read(self._folders)
                commands = layout.commands(self._folders)
            self._reap()
            resting = self._stop_those_of_the_other_role() if GUARD in commands else ()
            for service, command in commands.items():
                if service not in resting:
                    self._ensure_running(service, command)
            if SCHEDULER not in resting:
                self._check_scheduler()
            if SCHEDULER in commands and SCHEDULER not in resting:
                self._start_what_is_due()
            if layout.sharing and not layout.is_witness:
                self._maintain()
            self._erase_replaced_folders()
            ready = select.select([signals], [], [], _POLL_S)[0]
            received = set(os.read(signals, 4096)) if ready else set()
        processes.end_all(self._folders)
        self._reap()

    def _stop_those_of_the_other_role(self) -> tuple[Service, ...]:
        """Ends the services that must not run on this one of two servers now, and returns them."""
        if not (REDIS in self._running and processes.is_alive(self._running[REDIS])):
            self._folders.active_marker.unlink(missing_ok=True)  # the next Redis starts closed
        resting = (VIEWS,) if self._folders.active_marker.exists() else ONLY_WHILE_ACTIVE
        processes.end([self._running.pop(s) for s in resting if s in self._running], grace_s=0)
        return resting

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for service, (child, began) in self._children.items():
                    if child.pid == ended[0]:
                        child.returncode = os.waitstatus_to_exitcode(ended[1])
                        self._record_exit(service, child.returncode, time.monotonic() - began)

    def _record_exit(self, service: Service, status: int, lived_s: float) -> None:
        logger.info("%s ended with status %d", service, status)
        failed = status > 0 and lived_s < _SHORT_LIFE_S
        self._failures[service] = self._failures.get(service, 0) + 1 if failed else 0
        if self._failures[service] >= _STARTS_BEFORE_PAUSING:
            self._start_at[service] = time.monotonic() + 2
            with contextlib.suppress(OSError):
                self._folders.failing(service).touch()

    def _ensure_running(self, service: Service, command: list[str]) -> None:
        known = self._running.get(service)
        if (known and processes.is_alive(known)) or time.monotonic() < self._start_at.get(
            service, 0
        ):
            return
        try:
            child = processes.start(self._folders, service, command)
        except OSError as error:
            logger.error("cannot start %s: %s", service, error)
            self._record_exit(service, 1, 0)
            return
        self._running[service] = psutil.Process(child.pid)
        self._children[service] = (child, time.monotonic())
        if service == SCHEDULER:
            self._liveness = (self._last_sign(), time.monotonic() + _FIRST_SIGN_S)

    def _start_what_is_due(self) -> None:
        try:
            for service, command in self._timers.due():
                self._ensure_running(service, command)
        except (OSError, ValueError) as error:
            logger.warning("cannot run the timers: %s", error)

    def _maintain(self) -> None:
        from lull.admin.server import new_server

        if time.monotonic() >= self._maintain_at:
            self._maintain_at = time.monotonic() + _MAINTENANCE_S
            with contextlib.suppress(OSError, psutil.Error, KeyError):
                if new_server.maintain(self._folders):
                    self._running[WEB].terminate()

    def _erase_replaced_folders(self) -> None:
        if time.monotonic() >= self._erase_at:
            self._erase_at = time.monotonic() + _ERASE_S
            try:
                set_aside.erase_expired(self._folders)
            except OSError as error:
                logger.warning("cannot erase the environments in a replaced folder: %s", error)

    def _last_sign(self) -> float:
        with contextlib.suppress(OSError):
            return ServerFolder(self._folders.server).lock_file("scheduler").stat().st_mtime
        return 0.0

    def _check_scheduler(self) -> None:
        with contextlib.suppress(psutil.Error, KeyError):
            if not (touched := self._last_sign()):
                return
            if touched != self._liveness[0]:
                self._liveness = (touched, time.monotonic())
            elif time.monotonic() - self._liveness[1] > HUNG_S:
                logger.warning("the scheduler has hung for %d s, and is killed", HUNG_S)
                self._running[SCHEDULER].kill()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    root = Path(sys.argv[1])
    with (root / KEEPER_LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        Keeper(Folders(root)).run()
