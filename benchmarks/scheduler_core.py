"""The scheduler's core alone, with no Redis, on a pool in which no two desktops are alike.

The desktops have 1, 2 or 4 CPUs, and differ in memory, speed, disk and how long their owner has
been away. They run the shipped OwnerFirst policy. Each job class is a cluster. Each user has 10,
which differ in memory, in the speed and the system that they demand, and in their rank.
"""

import argparse
import gc
import random
import statistics
import sys
import time
from pathlib import Path

from harness import spread
from races.scores import verdict

from lull_events.model import facts, requests
from lull_events.model.access import Principal
from lull_events.model.measures import Sample
from lull_events.model.records import PoolState
from lull_formats.config import DesktopSettings, PoolSettings, desktop_config
from lull_formats.submit import Description, Submitter
from lull_services.scheduler.core import Scheduler
from lull_services.scheduler.part import Now
from lull_services.storage.folder import collect_garbage_seldom

MOST_FILL_S, MOST_REFILL_MS = 10, 5
TIMED_DESKTOPS = 10_000  # those two hold up to this size; a larger pool is filled only once
NOW = Now(1_800_000_000_000, 0)
SYSTEMS = ("Debian", "Debian", "Ubuntu", "Ubuntu", "openSUSE")
RANKS = ("0", "0", "Mips", "Memory")


def settle(scheduler: Scheduler, now: Now = NOW) -> list[facts.JobMatched]:
    matched, more = [], True
    while more:
        more = scheduler.match(now)
        decided = (one.logged.fact for one in scheduler.take_output()[0].facts)
        matched += (fact for fact in decided if isinstance(fact, facts.JobMatched))
    return matched


def join(scheduler: Scheduler, desktops: int, rng: random.Random) -> int:
    """Adds the desktops, and returns their total of CPUs."""
    detected = {"DETECTED_CPUS": "1", "DETECTED_MEMORY": "1"}
    policy, total = DesktopSettings.of(desktop_config("OwnerFirst", [], {}, detected)).ad, 0
    for number in range(desktops):
        total += (cpus := rng.choice((1, 2, 4)))
        own = {
            "Arch": '"X86_64"',
            "OpSys": '"LINUX"',
            "OpSysName": f'"{rng.choice(SYSTEMS)}"',
            "FileSystemDomain": '"site"',
            "HasFileTransfer": "true",
            "Cpus": str(cpus),
            "Memory": str(cpus * rng.randrange(2000, 8000)),
            "Mips": str(rng.randrange(10_000, 40_000)),
        }
        for request in (
            requests.Advertise(policy | own),
            requests.OwnerLeft(rng.uniform(1000, 50_000)),
            requests.Heartbeat("boot", 0, Sample(disk_kb=rng.randrange(10**7, 10**9))),
        ):
            scheduler.handle(Principal("desktop", f"desk{number}"), request, NOW)
    return total


def submit(scheduler: Scheduler, classes: int, jobs: int, rng: random.Random) -> None:
    here = Submitter(Path("/"), {}, "X86_64", "LINUX", "site")
    for number in range(classes):
        system = rng.choice(("true", "true", f'OpSysName == "{rng.choice(SYSTEMS)}"'))
        text = (
            f"executable = /bin/true\nrequest_memory = {512 * (number % 10 + 1)}\n"
            f"requirements = Mips >= {rng.randrange(0, 35_000, 2500)} && {system}\n"
            f"rank = {rng.choice(RANKS)}\nqueue {jobs // classes}"
        )
        ads = Description(text, "job.sub", here).expand(1).ads
        scheduler.handle(Principal("user", f"user{number // 10}"), requests.Submit(ads), NOW)


def measure(desktops: int, classes: int, jobs: int, seed: int) -> tuple[float, list[float], str]:
    rng = random.Random(seed)
    scheduler = Scheduler(PoolState(), {}, PoolSettings(), NOW, lambda user: ())
    gc.collect()  # the previous round's pool
    cpus = join(scheduler, desktops, rng)
    submit(scheduler, classes, jobs, rng)
    began = time.process_time()
    running = settle(scheduler)
    fill_s, refills_ms = time.process_time() - began, []
    for tick, one in enumerate(rng.sample(running, min(len(running), 200)), 1):
        now = Now(NOW.wall_ms + tick, tick)
        ended = requests.Ended(one.job, one.attempt, requests.Exited(0))
        began = time.process_time()
        scheduler.handle(Principal("desktop", one.machine), ended, now)
        settle(scheduler, now)
        refills_ms.append((time.process_time() - began) * 1000)
    return fill_s, refills_ms, f"{len(running):,} of {cpus:,} CPUs taken"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--desktops", type=int, nargs="+", default=[1000, 10_000, 100_000])
    rounds, sizes = vars(parser.parse_args()).values()
    collect_garbage_seldom()  # as the service does
    print(f"CPU time. Median and range of {rounds} rounds, each with 200 refills.")
    met, smaller = True, None
    for desktops in sizes:
        seeds = range(rounds if desktops <= TIMED_DESKTOPS else 1)
        found = [measure(desktops, desktops // 10, desktops * 100, seed) for seed in seeds]
        fills, refills = [one[0] for one in found], [ms for one in found for ms in one[1]]
        jobs = f"{desktops * 100:,} jobs of {desktops // 10:,} kinds"
        print(f"\n{desktops:,} desktops, {jobs}: {found[0][2]}")
        print(f"  Filled in {spread(fills, 2)} s, one slot refilled in {spread(refills, 2)} ms")
        cost_s = statistics.median(fills)
        if desktops <= TIMED_DESKTOPS:
            is_quick = cost_s <= MOST_FILL_S and statistics.median(refills) <= MOST_REFILL_MS
            met &= verdict(is_quick, f"at most {MOST_FILL_S} s and {MOST_REFILL_MS} ms")
        if smaller:
            work, cost = desktops / smaller[0], cost_s / smaller[1]
            met &= verdict(cost <= work, f"{work:g} times the work costs {cost:.1f} times as much")
        smaller = desktops, cost_s
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
