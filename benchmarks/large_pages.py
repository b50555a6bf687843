"""The time of the status page's lists, with a million jobs in the queue and in the history."""

import json
import random
import sqlite3
import subprocess
import sys
import time
import urllib.request
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from harness import running_pool, spread

from lull.client.user_folder import UserFolder
from lull_events.model import facts
from lull_events.model.measures import Usage
from lull_events.model.records import ClusterRecord, JobRecord
from lull_formats.table import Table
from lull_services.projections.history import History
from lull_services.state.apply import Change, Step
from lull_services.storage.folder import ServerFolder

LARGE = 1000  # the number of the large finished cluster


def finished(jobs: int, singles: int) -> Iterator[Step]:
    """One large cluster and many of one job, on 1000 machines. Every tenth job fails."""
    dice = random.Random(0)
    for number, count in enumerate([jobs, *[1] * singles], LARGE):
        ads = Table(count, {"Cmd": f'"/bin/sim{number % 50}"'})
        cluster = ClusterRecord(number, f"user{number % 200}", 0, ads)
        yield Step(facts.Logged(0, 0, facts.JobsSubmitted(number, cluster.owner, ads)), cluster)
        for proc in range(count):
            ms = dice.randrange(10**7)
            job = JobRecord(
                f"{number}.{proc}",
                0,
                fate="completed",
                starts=1,
                last_place=(f"node{dice.randrange(1000)}", 1),
                occupied_ms=ms,
                usage=Usage(ms, ms, peak_memory_kb=dice.randrange(10**6)),
                exit_code=dice.choice([0] * 18 + [1, 2]),
            )
            end = facts.JobCompleted(job.id, 1, "", job.usage)
            yield Step(facts.Logged(0, 0, end), cluster, (Change(job, job),))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--singles", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with running_pool("START = False") as pool:
        queued = pool.submit({"executable": "/bin/true"}, count=given.jobs).id
        pool.history()  # after which the projection writes nothing beside this process
        path = ServerFolder(UserFolder.default().folder() / "server").history
        steps = finished(given.jobs, given.singles)
        with closing(sqlite3.connect(path, timeout=60)) as database:
            while page := list(islice(steps, 20_000)):
                with database:
                    History(path).record(database, page)
        info = json.loads(subprocess.check_output([sys.executable, "-m", "lull", "info", "--json"]))
        host, _, token = info["web_url"].partition("/?")
        for address in (
            *(f"/clusters/{queued}?", f"/clusters/{LARGE}?", f"/jobs/{LARGE}.5?", "/jobs?"),
            *("/jobs?state=failed&", "/jobs?q=sim7&", "/jobs?q=slot1@node7&", "/jobs?q=node&"),
            *("/jobs?state=finished&page=999999&", "/jobs?q=node7&page=999999&"),
        ):
            times_s = []
            for _ in range(given.rounds):
                began = time.perf_counter()
                with urllib.request.urlopen(f"{host}{address}{token}") as response:
                    assert b"No such jobs" not in response.read()
                times_s.append(time.perf_counter() - began)
            print(f"{address[:-1]}: {spread(times_s, 2)} s")


if __name__ == "__main__":
    main()
