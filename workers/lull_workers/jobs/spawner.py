"""The small process from which supervisors are forked, so that none starts an interpreter.

It runs in the desktop's folder, and its standard input is a socket. Each message on that brings
three descriptors: the plan, the link to the worker, and the attempt's journal.
"""

import gc
import os
import signal
import socket
import sys

from lull_workers.jobs import protocol
from lull_workers.jobs.supervisor import Supervisor


def serve() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the supervisors
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()  # or collecting would copy every page into every supervisor
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(plan_file: int, link: int, journal: int) -> None:
    try:
        plan = protocol.decode_plan(os.pread(plan_file, os.fstat(plan_file).st_size, 0))
        os.close(plan_file)
        os.set_inheritable(link, False)
        os.set_inheritable(journal, False)
        worker = socket.socket(fileno=link)
        worker.settimeout(1)
        Supervisor(plan, worker, journal).run()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve()
