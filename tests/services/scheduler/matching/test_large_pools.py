"""The matchmaker's shortcuts for large pools give the same matches as a full search."""

import random

import pytest

from lull_events.model import facts, ids, requests
from lull_events.model.access import Principal
from lull_services.scheduler import dispatch
from lull_services.scheduler.matching import offer_index
from lull_services.scheduler.matching.job_classes import JobClass
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.matching.offers import Offer
from lull_services.scheduler.matching.search import Search
from tests.services.in_memory_pool import InMemoryPool, jobs
from tests.services.work import calls_in

STARTS = ("true", "true", 'TARGET.Owner != "u1"', "SlotID != 2", "TARGET.RequestMemory < 900")
RANKS = ("0", "Mips", "-Memory", "Mips * Weight")
DEMANDS = ("true", "Mips > Least", "Mips > Least && Memory > 1500", 'Machine != "m7"')


def choices(matchmaker, job_class, now_ms):
    for name, desktop in matchmaker.desktops.items():
        offer = Offer(desktop, desktop.sample, now_ms)
        match = offer.match(job_class)
        if match and offer.free.covers(match.request) and name not in matchmaker.chooser.reserved:
            yield -match.job_rank, -match.machine_rank, name


@pytest.mark.parametrize("seed", range(6))
def test_each_job_gets_its_best_machine_and_none_waits_beside_one(pool, seed, monkeypatch):
    monkeypatch.setattr(offer_index, "_BLOCK", 16)
    starts = [text for text in STARTS if seed < 3 or "SlotID" not in text]
    rng, state, propose = random.Random(seed), pool.state, Matchmaker.propose

    def random_job_class(job_id):
        cluster, proc = ids.split_id(job_id)
        return JobClass.of(state.clusters[cluster], state.job(cluster, proc))

    def checked(matchmaker, now_ms, time_is_up):
        if matched := propose(matchmaker, now_ms, time_is_up):
            best = min(choices(matchmaker, random_job_class(matched.job), now_ms))
            assert matched.machine in (best[-1], *matchmaker.chooser.reserved)
        else:
            idle = (
                next((j for j in state.jobs_of(c) if j.status == "idle"), None) for c in state.procs
            )
            assert not any(
                any(choices(matchmaker, random_job_class(j.id), now_ms)) for j in idle if j
            )
        return matched

    for number in range(80):
        size = {"Cpus": rng.choice("12"), "Memory": str(rng.randrange(1000, 2000))}
        pool.join(f"m{number}", Start=rng.choice(starts), Mips=str(rng.randrange(9)), **size)
    monkeypatch.setattr(Matchmaker, "propose", checked)
    for number in range(12):
        own = {"Least": str(rng.randrange(8)), "Weight": rng.choice(("1", "-1"))}
        own |= {"Rank": rng.choice(RANKS), "Requirements": rng.choice(DEMANDS)}
        table = jobs(15, RequestMemory=rng.choice(("400", "950")), **own)
        pool.scheduler.handle(Principal("user", f"u{number % 3}"), requests.Submit(table), pool.now)
    pool.settle()
    for _ in range(20):
        pool.finish(rng.choice(pool.running()))
    assert sum(isinstance(logged.fact, facts.JobMatched) for logged in pool.log) > 90


@pytest.mark.parametrize("requirements", ["true", "Memory > 5000"])
def test_clusters_that_suit_no_machine_add_nothing_to_a_submission(requirements):
    def work_beside(clusters):
        pool = InMemoryPool()
        pool.join("desk", Cpus="4")
        for number in range(clusters):
            pool.submit(Requirements=f"Memory > {10_000 + number}")
        pool.submit(Requirements=requirements)
        return calls_in(lambda: pool.submit(Requirements=requirements))

    assert work_beside(300) < work_beside(3) * 1.1


def test_a_freed_slot_that_is_taken_again_starts_no_search_of_the_parked_clusters(monkeypatch):
    pool, searched, best = InMemoryPool(), set(), Search.best
    pool.join("desk", Memory="8000"), pool.join("of-no-use", Memory="100")
    for number in range(30):
        pool.submit(2, Requirements=f"Memory > {1000 + number}")
    monkeypatch.setattr(Search, "best", lambda one, *rest: searched.add(one) or best(one, *rest))
    for expected in ("1.1", "2.0", "2.1"):
        searched.clear()
        pool.finish(*pool.running())
        assert (pool.running(), len(searched)) == ([expected], 1)


def test_a_parked_cluster_starts_on_a_machine_that_joins(pool):
    pool.join("small"), pool.submit(Requirements="Memory > 5000"), pool.wait(1000)
    assert pool.join("large", Memory="8000") == [("1.0", "large")]


def test_ten_times_the_pool_and_the_kinds_take_ten_times_the_work_to_fill():
    def work_to_fill(desktops):
        pool = InMemoryPool()
        for number in range(desktops):
            pool.join(f"m{number}", Cpus="2", Mips=str(number % 2))
        for number in range(desktops // 10):
            request = requests.Submit(jobs(20, Requirements="Mips > 0"))
            pool.scheduler.handle(Principal("user", f"u{number}"), request, pool.now)
        work = calls_in(pool.settle)
        assert len(pool.running()) == desktops
        return work

    assert work_to_fill(1000) < work_to_fill(100) * 10.5


def test_a_large_pool_has_slower_heartbeats_and_a_longer_timeout(pool, monkeypatch):
    monkeypatch.setattr(dispatch, "DESKTOPS_PER_HEARTBEAT", 1)
    pool.join("one"), pool.join("two"), pool.beat("two")
    assert [order.next_ms for _, order in pool.orders] == [10_000]
    assert pool.wait(40_000) == []
    assert len(pool.wait(1)) == 2


def test_an_unconfirmed_start_is_repeated_with_backoff(pool):
    pool.join("desk"), pool.submit()
    assert [second for second in range(1, 20) if pool.wait(1000) or pool.orders] == [3, 6, 12]
