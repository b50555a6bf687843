"""Estimates pi in twenty jobs. Run it in an empty folder, with a pool up."""

import sys
from pathlib import Path

import lull

THROWS = 200_000
THROW_DARTS = f"""
import random, sys
random.seed(sys.argv[1])
print(sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range({THROWS})))
"""

cluster = lull.connect().submit(
    {
        "executable": sys.executable,
        "arguments": ["-c", THROW_DARTS, "$(Process)"],
        "output": "hits.$(Process)",
    },
    count=20,
)
jobs = cluster.wait(timeout=600)
hits = sum(int(Path(f"hits.{job.proc}").read_text()) for job in jobs)
print(f"pi is about {4 * hits / (THROWS * len(jobs)):.3f}")
