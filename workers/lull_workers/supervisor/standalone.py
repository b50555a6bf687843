"""python -m lull_workers.supervisor.standalone < SPEC >> JOURNAL

The supervisor of one attempt on Windows or macOS. It runs in the desktop's folder.
"""

import sys
from contextlib import suppress
from pathlib import Path

from lull_workers import hooks, runtimes
from lull_workers.base import protocol
from lull_workers.base.chirp_messages import ADDRESS_VARIABLE
from lull_workers.base.protocol import LaunchSpec, Link
from lull_workers.runtimes.interface import Context
from lull_workers.supervisor.loop import Supervisor
from lull_workers.supervisor.signals import Signals
from lull_workers.supervisor.worker_link import WorkerLink
from lull_workers.system import IS_LINUX, addresses, local_socket, program
from lull_workers.system.generic.channel import Channel
from lull_workers.system.linux.job_cgroups import JobCgroups


def _connect() -> Link:
    return Channel(local_socket.connect(local_socket.for_supervisors(Path.cwd()), 1.0))


def supervise(spec: LaunchSpec, journal: int) -> None:
    worker = WorkerLink((spec.job, spec.attempt), None, _connect, journal)
    if not IS_LINUX:  # there the address begins with a NUL, and condor_chirp finds it by itself
        spec.environment[ADDRESS_VARIABLE] = addresses.address_of("chirp", Path.cwd())
    its_hooks = hooks.for_job(spec, hooks.GENERIC)
    runtime = runtimes.for_job(spec, runtimes.GENERIC)
    Supervisor(
        spec,
        lambda observer: runtime(Context(spec, observer, its_hooks, JobCgroups(None))),
        its_hooks,
        worker,
        Signals(),
    ).run()
    # Closing first, with instructions unread, could discard the last message.
    with suppress(OSError):
        while worker.link and worker.link.recv(protocol.MAX_MESSAGE_BYTES):
            pass


if __name__ == "__main__":
    with program.kill_helpers_at_exit():
        supervise(protocol.decode_spec(sys.stdin.buffer.read()), sys.stdout.fileno())
