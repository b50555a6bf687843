"""The small process from which supervisors are forked, so that none starts an interpreter.

It runs in the desktop's folder, and its standard input is a socket. Each message on that brings
one descriptor: a new supervisor's link to the worker.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import cast

from lull_workers import hooks, runtimes
from lull_workers.base import protocol
from lull_workers.base.protocol import LaunchSpec, Link
from lull_workers.runtimes.interface import Context, Runtime
from lull_workers.runtimes.series import Series, SeriesRuntime
from lull_workers.runtimes.series_parent import SeriesParent
from lull_workers.runtimes.series_relay import SeriesRelay
from lull_workers.supervisor.loop import Supervisor
from lull_workers.supervisor.signals import Signals
from lull_workers.supervisor.worker_link import WorkerLink
from lull_workers.system.linux import syscalls
from lull_workers.system.linux.job_cgroups import JobCgroups
from lull_workers.system.posix import local_socket


def _reap(*_: object) -> None:
    """Reaps supervisors, so that their jobs' CPU time counts as Lull's and not as the owner's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve() -> None:
    signal.signal(signal.SIGCHLD, _reap)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    hooks.preload(hooks.LINUX)
    gc.freeze()  # otherwise garbage collection would copy every page into every supervisor
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as link:
            if os.fork() == 0:
                try:
                    requests.close()
                    _supervise(link)
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)


def _supervise(first_link: socket.socket) -> None:
    """Supervises one attempt after another, since a fresh fork for each would cost a third more."""
    syscalls.adopt_orphans()
    signals = Signals(signal.SIGCHLD)
    first_link.set_inheritable(False)
    first_link.settimeout(1)
    link: socket.socket | None = first_link
    job_cgroups = JobCgroups(None)
    series = Series(SeriesParent(partial(hooks.for_job, table=hooks.LINUX)), SeriesRelay())
    while link and (assigned := _next_attempt(link, signals)):
        spec, journal = assigned
        if not job_cgroups.are(spec.cgroup_paths, spec.denied_devices):
            series.stop()
            job_cgroups.dispose()
            job_cgroups = JobCgroups(spec.cgroup_paths, spec.denied_devices)
        worker = WorkerLink((spec.job, spec.attempt), link, _connect, journal)
        _run(spec, job_cgroups, series, worker, signals)
        os.close(journal)
        link = cast(socket.socket | None, worker.link)
    series.stop()
    job_cgroups.dispose()


def _connect() -> Link:
    return local_socket.connect(local_socket.SOCKET_NAME, timeout_s=1, kind=socket.SOCK_SEQPACKET)


def _run(
    spec: LaunchSpec,
    cgroups: JobCgroups,
    series: Series,
    worker: WorkerLink,
    signals: Signals,
) -> None:
    its_hooks = hooks.for_job(spec, hooks.LINUX)
    runtime: Callable[[Context], Runtime] = partial(SeriesRuntime, series=series)
    if not (its_hooks.leaves_process_alone and _suits_a_series(spec)):
        series.stop()
        runtime = runtimes.for_job(spec, runtimes.LINUX)
    Supervisor(
        spec,
        lambda observer: runtime(Context(spec, observer, its_hooks, cgroups)),
        its_hooks,
        worker,
        signals,
    ).run()


def _suits_a_series(spec: LaunchSpec) -> bool:
    """Without a CPU group, each job must lower the priority of its own session before it starts."""
    has_groups = {"cpu", "freezer"} <= (spec.cgroup_paths or {}).keys()
    return spec.is_short and has_groups and runtimes.is_plain(spec, runtimes.LINUX)


def _next_attempt(link: socket.socket, signals: Signals) -> tuple[LaunchSpec, int] | None:
    """Waits for the next attempt, which comes as its spec, or a file of it, with its journal."""
    while True:
        ready = select.select([link.fileno(), signals.fileno()], [], [])[0]
        if signals.fileno() in ready and signals.take_sigterm():
            return None
        if link.fileno() in ready:
            try:
                message, descriptors, *_ = socket.recv_fds(link, protocol.MAX_MESSAGE_BYTES, 2)
            except OSError:
                return None
            for spec_file in descriptors[1:]:
                with open(spec_file, "rb", buffering=0) as file:
                    message = file.readall()
            if descriptors:
                return protocol.decode_spec(message), descriptors[0]
            if not message:
                return None  # anything else is a late instruction for the last attempt


if __name__ == "__main__":
    serve()
