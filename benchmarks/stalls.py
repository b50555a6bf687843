"""The longest wait of a small request behind another user's large ones.

Each wait is counted until every view has caught up with the large request.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import small_requests
import stand_in
from recovery import shared_pool, wait_until

from lull.client import actions
from lull.client.session import Session
from lull_events.model import keys, requests
from lull_formats.table import Table

DESKTOPS = 100
# No stand-in takes these. Nobody writes the job log, so its events stay in Redis.
_JOB = {
    "Cmd": '"/bin/true"',
    "Requirements": "TARGET.Memory > 1000000",
    "UserLog": '"/tmp/jobs.log"',
    "FileSystemDomain": '"site"',
}
Case = tuple[str, Callable[[], object]]


def changes(session: Session, what: str, targets: list[str]) -> Iterator[Case]:
    for name, request in (
        ("Hold", requests.Hold),
        ("Edit", partial(requests.Edit, attributes={"RequestMemory": "256"})),
        ("Release", requests.Release),
        ("Removal", requests.Remove),
    ):
        yield f"{name} of {what}", partial(actions.demand_in_parts, session, request, targets)


def many_jobs(session: Session, jobs: int) -> Iterator[Case]:
    def submit(count: int, **columns: list[str | None]) -> str:
        return str(session.demand(requests.Submit(Table(count, _JOB, columns)))[0].cluster)

    items: list[str | None] = [f'"{n * 7919 % jobs}.dat"' for n in range(jobs)]
    yield from changes(session, f"{jobs:,} distinct items", [submit(jobs, Args=items)])
    clusters = [submit(max(jobs // 1000, 1)) for _ in range(1000)]
    yield from changes(session, f"{jobs:,} jobs in 1,000 clusters", clusters)
    cluster = submit(jobs // 10)
    scattered = [f"{cluster}.{proc}" for proc in range(0, jobs // 10, 2)]
    yield from changes(session, f"every other of {jobs // 10:,} jobs", scattered)
    session.demand(requests.Remove([cluster]))


def slow_expressions(session: Session) -> Iterator[Case]:
    def queue_for_a_while(attributes: dict[str, str]) -> None:
        cluster = session.demand(requests.Submit(Table(10, _JOB | attributes)))[0].cluster
        session.demand(requests.Why(f"{cluster}.0"))
        time.sleep(2)
        session.demand(requests.Remove([str(cluster)]))

    # Each takes most of the steps that one evaluation may, and they fill most of an ad.
    long = " || ".join(f"Memory == {n}" for n in range(10**5, 10**5 + 2500))
    for title, attributes in {
        "Long expressions": {"Requirements": long, "Rank": long.replace("==", "<")},
        "Slow patterns": {"Requirements": f'regexp("(a|aa)+$", strcat("{"a" * 60}!", Name))'},
        "A slow periodic rule": {"PeriodicHold": long.replace("Memory", "ProcId")},
    }.items():
        yield title, partial(queue_for_a_while, attributes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="0 for expressions only")
    jobs = parser.parse_args().jobs
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}.")
    with shared_pool() as server:
        small, large = (small_requests.new_user(server.admin, name) for name in ("ada", "bob"))
        session, met = Session(large, notify=lambda notice: None), []
        desktops = stand_in.enrol(server.admin, DESKTOPS)
        with stand_in.playing(dict.fromkeys(desktops, stand_in.plain_ad(2))):
            wait_until(lambda: server.redis.call("HLEN", keys.SAMPLES) == DESKTOPS)
            server.settle()
            idle_ms = small_requests.on_an_idle_pool(small)
            for cases in (many_jobs(session, jobs) if jobs else (), slow_expressions(session)):
                for title, work in cases:
                    server.settle()
                    with small_requests.timed(small) as waits:
                        began = time.perf_counter()
                        work()
                        taken_s = time.perf_counter() - began
                        server.settle()
                    met.append(small_requests.report(f"{title}, {taken_s:.2f} s", waits, idle_ms))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
