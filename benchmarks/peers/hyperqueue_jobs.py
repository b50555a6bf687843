"""Prints the seconds that HyperQueue takes for COUNT runs of PROGRAM on SLOTS slots.

It keeps no journal and no job log. It listens on all interfaces, so it needs a network namespace.
"""

import sys
import tempfile
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

program, count, slots = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(slots)) as cluster:
    client = cluster.client()

    def seconds_for(count: int) -> float:
        """Its client looks for the end only once a second, so a last task notes the time."""
        job, stamp = Job(), Path(folder, "ended")
        tasks = [job.program([program], stdout=None, stderr=None) for _ in range(count)]
        job.program(["date", "+%s.%N"], stdout=str(stamp), stderr=None, deps=tasks)
        began = time.time()
        client.wait_for_jobs([client.submit(job)])
        return float(stamp.read_text()) - began

    seconds_for(1)  # so that the worker is known to be up
    print(seconds_for(count))
