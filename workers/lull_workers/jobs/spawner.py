"""The small process from which supervisors are forked, so that none starts an interpreter.

It runs in the desktop's folder, and its standard input is a socket. Each message on that brings
one descriptor: a new supervisor's link to the worker.
"""

import contextlib
import gc
import os
import signal
import socket
import sys

from lull_workers.jobs.supervisor import supervise


def _reap(*_: object) -> None:
    """If the kernel did it, their jobs' CPU time would vanish, and seem to be the owner's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve() -> None:
    signal.signal(signal.SIGCHLD, _reap)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()  # or collecting would copy every page into every supervisor
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as link:
            if os.fork() == 0:
                try:
                    requests.close()
                    supervise(link)
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)


if __name__ == "__main__":
    serve()
