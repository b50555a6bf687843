"""Prints the seconds that HyperQueue takes for COUNT runs of PROGRAM on SLOTS slots.

It keeps no journal and no job log. It listens on all interfaces, so it needs a network namespace.
"""

import sys
import tempfile
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

program, count, slots = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(slots)) as cluster:
    client = cluster.client()

    def run(tasks: int) -> None:
        job = Job()
        for _ in range(tasks):
            job.program([program], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])

    run(1)  # so that the worker is known to be up
    began = time.perf_counter()
    run(count)
    print(time.perf_counter() - began)
