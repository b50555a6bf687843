"""How soon a pool schedules again, how soon it shuts out a flood, and whether it grows with age.

A restart is timed from kill -9 until the log has the start of a job that was released after it.
"""

import argparse
import contextlib
import os
import platform
import re
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import stand_in
from harness import running_pool, spread
from msgspec.structs import replace

import lull
from lull.admin.pool import processes, setup
from lull.admin.pool.layout import (
    LOOPBACK,
    PROJECTIONS,
    REDIS,
    SCHEDULER,
    SERVER,
    Folders,
    PoolLayout,
    Service,
)
from lull.client.user_folder import UserFolder
from lull_events.model import facts, keys, requests
from lull_events.model.access import Principal
from lull_events.model.members import digest_of
from lull_events.store import feed, log, views
from lull_events.store.connection import Connection, NotAllowed, PoolDown
from lull_services.scheduler.io.service import FACTS_PER_SNAPSHOT
from lull_services.storage.folder import ServerFolder
from lull_services.storage.snapshots import KEPT, Snapshots

MOST_AFTER_KILL_S = 5
MOST_FLOOD_S = 2
MOST_RESTART_S = 3
JOBS_UNTIL_LEVEL = KEPT * FACTS_PER_SNAPSHOT // 3  # Redis keeps the log since the oldest snapshot
MOST_GROWTH = 1.5  # from then on; that part of the log varies by as much
STAND_INS, CPUS_EACH = 50, 8
JOBS_PER_CLUSTER = 10_000
PATIENCE_S = 120
_JOB = {"executable": "/bin/true", "should_transfer_files": "NO"}


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(PoolDown, NotAllowed):
            if holds():
                return
        time.sleep(0.01)
    sys.exit(f"The pool has stood still for {PATIENCE_S} s, so there is no figure.")


class Size(NamedTuple):
    redis_mb: float
    keys: int  # without the answers to requests, which expire after a day
    scheduler_mb: float
    snapshot_kb: float


class Server:
    def __init__(self, name: str) -> None:
        self.pool = lull.connect(name)
        self.folders = Folders(UserFolder(Path(os.environ["LULL_HOME"])).folder(name))
        plan = PoolLayout.read(self.folders)
        self.admin = plan.token(setup.administrator())
        self.redis = Connection(plan.token(SERVER), timeout_s=30)

    def restart_s(self, parts: Collection[Service]) -> float:
        held = self.pool.submit(_JOB | {"hold": "true"})
        self.settle()
        release = requests.encode(requests.Release([str(held.id)]))
        running, position = processes.running(self.folders), log.head(self.redis)

        def has_started() -> bool:
            entries = self.redis.read_stream(keys.LOG, position, log.PAGE)
            return any(isinstance(facts.decode(f[1]).fact, facts.JobStarted) for _, f in entries)

        began = time.perf_counter()
        processes.end([running[part] for part in parts], grace_s=0)
        inbox = self.admin.principal.inbox
        wait_until(lambda: self.redis.call("XADD", inbox, "*", requests.VERSION, release))
        wait_until(has_started)
        taken_s = time.perf_counter() - began
        wait_until(lambda: not self.redis.call("EXISTS", keys.PROCS))
        return taken_s

    def flood_s(self) -> float:
        who = Principal("user", f"flooder-{secrets.token_hex(4)}")
        token = replace(self.admin, principal=who, secret=secrets.token_hex(24))
        with Connection(self.admin) as admin:
            feed.ask(admin, requests.AddUser(who.name, digest_of(token.secret)), print)
        question = ("XADD", who.inbox, "*", requests.VERSION, requests.encode(requests.Why("1.0")))
        with Connection(token) as flooder:
            flooder.call("PING")
            began = time.perf_counter()
            with contextlib.suppress(NotAllowed):
                while time.perf_counter() < began + PATIENCE_S:
                    with contextlib.suppress(PoolDown):
                        flooder.pipeline([question] * 1000)
        wait_until(lambda: not self.redis.call("EXISTS", who.inbox))
        return time.perf_counter() - began

    def settle(self) -> None:
        """Until every view has caught up."""
        head = log.head(self.redis)
        for key in map(keys.progress, keys.REPLAYABLE_VIEWS):
            wait_until(lambda key=key: (views.stored_progress(self.redis, key) or 0) >= head)

    def finish(self, jobs: int) -> None:
        for done in range(0, jobs, JOBS_PER_CLUSTER):
            self.pool.submit(_JOB, min(JOBS_PER_CLUSTER, jobs - done))
            self.settle()
            wait_until(lambda: not self.redis.call("EXISTS", keys.PROCS))

    def size(self) -> Size:
        self.settle()
        snapshots = Snapshots.of(server := ServerFolder(self.folders.server))
        wait_until(lambda: snapshots.archive.end() + 1 >= min(snapshots.positions(), default=0))
        time.sleep(1)  # for the trimming that follows
        used = int(self.redis.call("INFO", "memory").partition(b"used_memory:")[2].split()[0])
        scheduler = processes.running(self.folders)[SCHEDULER].memory_info().rss
        snapshot = max((path.stat().st_size for path in server.snapshots.glob("*")), default=0)
        counts = re.search(rb"keys=(\d+),expires=(\d+)", self.redis.call("INFO", "keyspace"))
        assert counts
        return Size(
            used / 2**20, int(counts[1]) - int(counts[2]), scheduler / 2**20, snapshot / 2**10
        )


@contextlib.contextmanager
def shared_pool() -> Iterator[Server]:
    """With TLS and the guard against floods, which a pool of `lull up` has no need of."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LULL_HOME"] = f"{folder}/home"
        command = [sys.executable, "-m", "lull"]
        with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as two:
            ports = [f"--port={one.getsockname()[1]}", f"--web-port={two.getsockname()[1]}"]
        try:
            init = ["init", "--host", LOOPBACK, "--listen", LOOPBACK, *ports]
            for words in (init, ["run", "--detach"]):
                subprocess.run([*command, "server", *words], check=True, stdout=subprocess.DEVNULL)
            yield Server(stand_in.POOL)
        finally:
            subprocess.run([*command, "--pool", stand_in.POOL, "down"], stdout=subprocess.DEVNULL)


def report(title: str, figures: list[float], most_s: float) -> bool:
    met = statistics.median(figures) <= most_s
    print(f"{title}: {spread(figures, 2)} s, at most {most_s}: {'met' if met else 'MISSED'}")
    return met


def grow_old(server: Server, stages: list[int], rounds: int) -> Iterator[bool]:
    sizes = []
    for done, jobs in zip([0, *stages], stages, strict=False):
        began = time.perf_counter()
        server.finish(jobs - done)
        rate, size = (jobs - done) / (time.perf_counter() - began), server.size()
        print(
            f"\nAfter {jobs:,} jobs ({rate:,.0f} a second): Redis {size.redis_mb:.1f} MB in "
            f"{size.keys} lasting keys, scheduler {size.scheduler_mb:.0f} MB, "
            f"snapshot {size.snapshot_kb:.0f} kB"
        )
        if jobs >= JOBS_UNTIL_LEVEL:
            sizes.append(size)
        for title, parts in {
            "  restart of the scheduler": [SCHEDULER],
            "  with Redis and the projections": [SCHEDULER, REDIS, PROJECTIONS],
        }.items():
            yield report(title, [server.restart_s(parts) for _ in range(rounds)], MOST_RESTART_S)
    if len(sizes) > 1:
        growth = max(last / first for first, last in zip(sizes[0], sizes[-1], strict=True))
        met = growth <= MOST_GROWTH
        print(f"\nMost growth: {growth:.2f} times, at most {MOST_GROWTH}: ", end="")
        print("met" if met else "MISSED")
        yield met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    stages = [10_000, 100_000, 1_000_000]
    parser.add_argument("--jobs", type=int, nargs="+", default=stages, help="to measure after")
    rounds, stages = vars(parser.parse_args()).values()

    print(
        f"{os.cpu_count()} CPUs, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
    print(f"Median and range of {rounds} rounds.\n")
    with running_pool("NUM_CPUS = 2"):
        server = Server("local")
        figures = [server.restart_s([SCHEDULER]) for _ in range(rounds)]
        met = [report("From kill -9 of the scheduler to a start", figures, MOST_AFTER_KILL_S)]
    with shared_pool() as server:
        figures = [server.flood_s() for _ in range(rounds)]
        met.append(report("From a flood's start to its end", figures, MOST_FLOOD_S))
    with shared_pool() as server:
        tokens = stand_in.enrol(server.admin, STAND_INS)
        with stand_in.playing(dict.fromkeys(tokens, stand_in.plain_ad(CPUS_EACH))):
            met += grow_old(server, sorted(set(stages)), rounds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
