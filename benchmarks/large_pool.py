"""A long queue on a real desktop, and many stand-in desktops on a real server, over TLS."""

import argparse
import os
import statistics
import sys
import time

import small_requests
import stand_in
from harness import running_pool, spread
from recovery import Server, shared_pool, wait_until

from lull.admin.pool import processes
from lull_events.model import keys
from lull_events.model.orders import HEARTBEAT_MS
from lull_events.store import log
from lull_services.scheduler.dispatch import DESKTOPS_PER_HEARTBEAT

LEAST_SHARE_OF_RATE = 0.8
LEAST_STARTS_PER_S = 500
MOST_IDLE_PERCENT = 15
FACTS_PER_JOB = 3
_JOB = {"executable": "/bin/true", "should_transfer_files": "NO"}


def rate_with(queued: int, jobs: int = 700) -> float:
    """Jobs a second on 2 slots, over the first so many."""
    with running_pool("NUM_CPUS = 2") as pool:
        redis = Server("local").redis
        cluster = pool.submit(_JOB | {"log": "jobs.log"}, queued)
        wait_until(lambda: os.path.getsize("jobs.log") > len(cluster) * 50)  # every submission
        moments = []
        first = log.head(redis) + 100 * FACTS_PER_JOB
        for position in (first, first + jobs * FACTS_PER_JOB):
            while log.head(redis) < position:
                time.sleep(0.02)
            moments.append(time.perf_counter())
    return jobs / (moments[1] - moments[0])


def long_queue(sizes: list[int], rounds: int) -> bool:
    rates = [[rate_with(size) for size in (1000, *sizes)] for _ in range(rounds)]
    print(f"Jobs a second with 1,000 queued: {spread([one[0] for one in rates], 0)}")
    for column, size in enumerate(sizes, 1):
        shares = [one[column] / one[0] for one in rates]
        print(f"  with {size:,}: {spread(shares, 2)} of that, at least {LEAST_SHARE_OF_RATE}")
    return statistics.median(shares) >= LEAST_SHARE_OF_RATE


def cpu_s(server: Server) -> dict[str, float]:
    running = processes.running(server.folders).items()
    return {part.role: sum(process.cpu_times()[:2]) for part, process in running}


def many_desktops(count: int, rounds: int, jobs: int, idle_s: int) -> bool:
    with shared_pool() as server:
        user = small_requests.new_user(server.admin, "ada")
        idle_ms = small_requests.on_an_idle_pool(user)
        tokens = stand_in.enrol(server.admin, count)
        with stand_in.playing(dict.fromkeys(tokens, stand_in.plain_ad(2))):
            for joined in (*range(0, count, 1000), count):
                wait_until(lambda joined=joined: server.redis.call("HLEN", keys.SAMPLES) >= joined)
            rates, before = [], cpu_s(server)
            for _ in range(rounds):
                began = time.perf_counter()
                server.finish(jobs)
                rates.append(jobs / (time.perf_counter() - began))
            busy = {
                role: (s - before[role]) * 1000 / jobs / rounds for role, s in cpu_s(server).items()
            }
            with small_requests.timed(user) as waits:
                cluster = server.pool.submit(_JOB, jobs).id
                server.settle()
                wait_until(
                    lambda cluster=cluster: not server.redis.call("HEXISTS", keys.PROCS, cluster)
                )
            server.settle()
            time.sleep(5)
            before = cpu_s(server)
            time.sleep(idle_s)
            idle = {role: (s - before[role]) * 100 / idle_s for role, s in cpu_s(server).items()}
            listed = len(server.pool.machines())
    if listed != count:
        sys.exit(f"Only {listed} of {count} desktops were still listed, so there is no figure.")
    is_prompt = small_requests.report(f"{count:,} stand-in desktops at work", waits, idle_ms)
    print(f"  Starts a second: {spread(rates, 0)}, at least {LEAST_STARTS_PER_S}")
    print(f"    CPU ms for each: {', '.join(f'{role} {ms:.2f}' for role, ms in busy.items())}")
    print(f"  The idle server: {sum(idle.values()):.1f}% of a core, under {MOST_IDLE_PERCENT}")
    print(f"    {', '.join(f'{role} {percent:.1f}' for role, percent in idle.items())}")
    beats_per_s = min(count, DESKTOPS_PER_HEARTBEAT) * 1000 / HEARTBEAT_MS
    each = (f"{role} {percent * 10 / beats_per_s:.2f}" for role, percent in idle.items())
    print(f"    CPU ms for each of {beats_per_s:.0f} heartbeats a second: {', '.join(each)}\n")
    is_quick = statistics.median(rates) >= LEAST_STARTS_PER_S
    return is_prompt and is_quick and sum(idle.values()) < MOST_IDLE_PERCENT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--queued", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--desktops", type=int, nargs="*", default=[10_000])
    parser.add_argument("--jobs", type=int, default=10_000, help="in each round of the starts")
    parser.add_argument("--idle", type=int, default=30, help="seconds")
    given = parser.parse_args()
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}.")
    print(f"Median and range of {given.rounds} rounds.")
    met = [long_queue(given.queued, given.rounds)] if given.queued else []
    met += (many_desktops(count, given.rounds, given.jobs, given.idle) for count in given.desktops)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
