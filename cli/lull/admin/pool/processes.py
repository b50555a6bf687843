"""Starts, finds and ends a local pool's processes.

Each has the pool's folder in its environment. Unlike a pid file, that cannot go stale or come to
mean somebody else's process.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import psutil

from lull.admin.pool import redis_files
from lull.admin.pool.layout import KEEPER, PROJECTIONS, REDIS, Folders, Service
from lull_events.store.connection import Connection, NotAllowed, PoolDown
from lull_events.store.log import LogDamaged
from lull_formats.errors import LullError

_FOLDER, _SERVICE = "LULL_POOL_FOLDER", "LULL_POOL_PART"
_MAX_LOG_BYTES = 10 * 2**20

logger = logging.getLogger(__name__)


def start(folders: Folders, service: Service, command: list[str]) -> subprocess.Popen[bytes]:
    log = folders.log(service)
    log.parent.mkdir(exist_ok=True)
    if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
        log.replace(log.with_suffix(".old"))
    if service == REDIS:
        redis_files.repair(folders.redis)
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            cwd=folders.redis if service == REDIS else folders.root,
            env=os.environ
            | {_FOLDER: str(folders.root), _SERVICE: f"{service.role}:{service.name}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _marked(folders: Folders) -> Iterator[tuple[Service, psutil.Process]]:
    """The pool's services, and whatever they have forked, except jobs."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            environment = process.environ()
            if environment.get(_FOLDER) == str(folders.root):
                role, _, name = environment.get(_SERVICE, "").partition(":")
                yield Service(role, name), process


def running(folders: Folders) -> dict[Service, psutil.Process]:
    if sys.platform != "linux":  # only Linux has local pools
        return {}
    found, marked = {}, list(_marked(folders))
    marks = {process.pid: service for service, process in marked}
    for service, process in marked:
        with contextlib.suppress(ProcessLookupError, psutil.Error):
            # A worker's helpers may lead sessions too, as does a job's process before its exec.
            is_helper = any(word.startswith("lull_workers.") for word in process.cmdline())
            # Until its exec, a service that is being started still has the keeper's mark.
            is_fork = marks.get(process.ppid()) == service
            if os.getsid(process.pid) == process.pid and not (is_helper or is_fork):
                found[service] = process
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end(processes: Collection[psutil.Process], grace_s: float) -> None:
    """Sends SIGTERM, waits, and then sends SIGKILL. With no grace, it sends only SIGKILL."""
    if sys.platform == "win32":  # on Windows, SIGTERM kills at once
        gentle, final = (), (signal.SIGTERM,)
    else:
        gentle, final = (signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)
    for signals, wait_s in (*[(gentle, grace_s)] * bool(grace_s), (final, 5)):
        for process in filter(is_alive, processes):
            for number in signals:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        deadline = time.monotonic() + wait_s
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)


def end_all(folders: Folders) -> None:
    """Ends the pool. Workers go first, so that their evictions are recorded, and Redis last."""
    from lull_workers.base.setup import LEAVING_S
    from lull_workers.supervisor.journal import Journal
    from lull_workers.system.linux import confinement

    services = running(folders)
    was_serving = not services.keys().isdisjoint((REDIS, PROJECTIONS))
    end([p for service, p in services.items() if service.role == "worker"], LEAVING_S)
    # Supervisors whose worker had died end their jobs, and leave a note for the next one.
    end([p for service, p in _marked(folders) if service.role == "worker"], grace_s=3)
    for desktop in (folders.root / "desktops").glob("*"):
        for journal in Journal.all_in(desktop):
            journal.kill_leftovers()
        confinement.clean_up(desktop)
    end([p for service, p in _marked(folders) if service not in (KEEPER, REDIS)], grace_s=2)
    if was_serving:
        _erase_environments(folders)
    end([p for service, p in _marked(folders) if service == REDIS], grace_s=10)


def _erase_environments(folders: Folders) -> None:
    """Erases finished jobs' environments, which would stay on disk until the next start."""
    from lull_services.projections import eraser
    from lull_services.storage.folder import ServerFolder

    server = ServerFolder(folders.server)
    try:
        with Connection(server.token()) as redis:
            eraser.erase(server, redis, unread_s=0)
    except (PoolDown, NotAllowed, LogDamaged, FileNotFoundError):
        pass  # the pool has failed to start, and has said why
    except LullError as error:
        logger.warning("finished jobs' environments stay in Redis's files: %s", error)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds an exclusive lock on a folder."""
    if sys.platform != "linux":
        raise OSError("only Linux has local pools")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
