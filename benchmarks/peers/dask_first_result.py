"""Prints the seconds from asking HTCondor for a dask worker to its first result.

With the argument "no-nanny", the worker runs without the process that would restart it.
"""

import sys
import time

from dask_jobqueue import HTCondorCluster
from distributed import Client

LOOPBACK = "127.0.0.1"

began = time.perf_counter()
with (
    HTCondorCluster(
        cores=1,
        memory="250MB",
        disk="10MB",
        nanny="no-nanny" not in sys.argv,
        scheduler_options={
            "host": LOOPBACK,
            "dashboard": False,
            "dashboard_address": f"{LOOPBACK}:0",
        },
        worker_extra_args=[
            *("--host", LOOPBACK),
            *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
        ],
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(jobs=1)
    client.submit(time.sleep, 0.01).result(timeout=300)
    print(time.perf_counter() - began)
