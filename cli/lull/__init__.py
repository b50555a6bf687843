"""Lull's Python client. What this module exports is the whole public surface.

pool = lull.connect()
cluster = pool.submit({"executable": "sim", "arguments": "$(Process)"}, count=100)
for job in cluster.wait(timeout=600):
    print(job.id, job.exit_code)
"""

# The package's folders, each of which imports only those below it:
#
#   commands/         the `lull` command, with a module for each command or group of commands
#   demo/             `lull demo`
#   htcondor2/        HTCondor's Python bindings
#   condor/, pbs/     the commands that imitate HTCondor's, and the PBS accounting reports
#   admin/            starting, backing up, joining and checking a pool
#   rerun_helper.py   the process that reruns a cluster's failures for a page, as its user
#   workflow_runner/  the process that runs a workflow's scripts and submit files as its user
#   executor/         `Executor`, which runs Python functions
#   api.py            `connect` and `Pool`
#   submit/           from submit files and DAG files to requests
#   client/           the session with a pool: queries, actions, waiting and output

from typing import TYPE_CHECKING

from lull.api import Pool, connect
from lull.client.expressions import evaluate
from lull.client.pinning import simulate_pinning
from lull.client.records import Job, Machine
from lull.client.session import Refused
from lull.client.watch import WaitTimeout
from lull.submit.cluster import Cluster
from lull_events.model.node_status import NodeStatus, NodeTry
from lull_events.store.connection import NotAllowed, PoolDown
from lull_formats.classad import ERROR, UNDEFINED
from lull_formats.errors import InputError, LullError

if TYPE_CHECKING:
    from lull.executor import CallFailed, Executor

__all__ = [
    "ERROR",
    "UNDEFINED",
    "CallFailed",
    "Cluster",
    "Executor",
    "InputError",
    "Job",
    "LullError",
    "Machine",
    "NodeStatus",
    "NodeTry",
    "NotAllowed",
    "Pool",
    "PoolDown",
    "Refused",
    "WaitTimeout",
    "connect",
    "evaluate",
    "simulate_pinning",
]


def __getattr__(name: str) -> object:
    """Imports the executor when it is first used, since every command imports this module."""
    if name not in ("CallFailed", "Executor"):
        raise AttributeError(f"module 'lull' has no attribute '{name}'")
    from lull import executor

    return getattr(executor, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
