"""What the scheduler tells of a shared pool's owners, and whose desktops it gives chores to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull_events.model import agents, coarse, facts, job_status, keys, requests
from lull_events.model.measures import Energy, Sample, Usage
from lull_events.model.members import Terms
from lull_events.model.workflows import FREE, OWN, RELUCTANT, SUBMITTED_HERE, HomeWanted
from tests.services.in_memory_pool import EPOCH_MS, InMemoryPool, jobs
from tests.services.scheduler.test_workflows import begin, chores, graph_of

WANTED = HomeWanted("nfs", "ada", "one")


@pytest.fixture
def pool():
    """The step of the clock begins as the test does."""
    assert EPOCH_MS // 1000 % coarse.STEP_S == 0
    pool = InMemoryPool()
    enrolments = [facts.MachineJoined(name, "0" * 64, Terms()) for name in ("one", "two", "three")]
    enrolments.append(facts.MachineJoined("guest", "0" * 64, Terms(guest=True)))
    enrolments.append(facts.UserVouchedFor("ada", "one", "0" * 64, 1000))
    first = len(pool.log) + 1
    pool.log += [facts.Logged(at, EPOCH_MS, fact) for at, fact in enumerate(enrolments, first)]
    pool.restart()
    return pool


@given(st.integers(0, 10**6), st.integers(10**9, 2 * 10**9))
def test_coarse_idle_time_is_never_too_long_and_changes_only_with_the_clocks_step(true_s, now_s):
    seen_s = coarse.idle_s(true_s, now_s)
    assert max(true_s - 2 * coarse.STEP_S, 0) <= seen_s <= true_s and seen_s % coarse.STEP_S == 0
    assert (now_s + 1) % coarse.STEP_S == 0 or coarse.idle_s(true_s + 1, now_s + 1) == seen_s


@pytest.mark.parametrize("desktops", [1, 40])  # many are sifted clause by clause
def test_the_policy_judges_by_the_true_idle_time_and_jobs_by_the_coarse_one(pool, desktops):
    pool.sample = Sample(load=0.27)
    for number in range(1, desktops):
        pool.join(f"other{number}", Start="Owner == 0")
    pool.join("one", Start="KeyboardIdle > 700 && LoadAvg > 0.2", Cpus="KeyboardIdle > 700 ? 4 : 0")
    pool.send("desktop:one", requests.OwnerLeft(731))
    known = pool.batch.samples["one"].availability
    assert (known.idle_s, known.is_kept, known.cpus) == (600, False, 4)
    assert (pool.batch.samples["one"].load, pool.batch.exact_samples["one"].load) == (0, 0.27)
    assert pool.submit(Requirements="KeyboardIdle > 600") == []
    assert pool.submit(Requirements="KeyboardIdle == 600 && TARGET.Cpus == 4 && LoadAvg == 0")
    assert pool.submit(RequestMemory="TARGET.KeyboardIdle") and pool.facts[-1].memory_mb == 600


def test_why_does_not_change_when_the_owner_leaves(pool):
    pool.join("one", Start="KeyboardIdle > 900")
    pool.submit()
    pool.send("user:bob", requests.Why("1.0", key="a"))
    while_there = pool.answer.report
    pool.send("desktop:one", requests.OwnerLeft(11))
    pool.send("user:bob", requests.Why("1.0", key="b"))
    assert pool.answer.report == while_there and "owner" in while_there.causes[0].text


def test_the_queue_does_not_date_a_pause(pool):
    pool.join("one")
    pool.submit()
    pool.report("1.0", requests.Started)
    pool.clock_ms += 317_000
    pool.report("1.0", requests.Paused, 1)
    shown = coarse.job(pool.state.jobs["1.0"], pool.state)
    moments = {shown.changed_ms, shown.attempt.paused_since_ms, shown.stats.status_since_ms}
    assert moments == {EPOCH_MS + 300_000}


def test_the_queue_does_not_say_why_a_job_is_frozen(pool):
    pool.join("one")
    pool.submit()
    pool.report("1.0", requests.Started)
    pool.send("desktop:one", requests.Paused("1.0", 1, 1, reason="owner pause"))
    shown = coarse.job(pool.state.jobs["1.0"], pool.state)
    assert "owner pause" not in repr(shown)
    assert job_status.summary(pool.state.clusters[1], shown) == "is frozen on one."
    assert pool.why("1.0", "user:ada").summary.endswith("the owner has paused the machine.")


def test_a_jobs_usage_does_not_date_a_pause(pool):
    def seen():
        pool.sample = Sample(attempts=(("1.0", 1, used),))
        pool.beat("one", ("1.0", 1))
        assert pool.batch.exact_samples["one"].attempts[0][2] == used
        return pool.batch.samples["one"].attempts[0][2]

    times = {"wall_ms": 617_000, "user_cpu_ms": 611_000, "gpu_busy_ms": 317_000}
    used = Usage(**times, system_cpu_ms=6000, peak_memory_kb=7, energy=Energy(stated_mj=700))
    pool.join("one")
    pool.submit()
    pool.report("1.0", requests.Started)
    assert seen() == Usage(**times, system_cpu_ms=6000, peak_memory_kb=7)
    pool.report("1.0", requests.Paused, 1)
    assert seen() == Usage(600_000, 600_000, peak_memory_kb=7, gpu_busy_ms=300_000)


def test_only_its_users_agent_is_the_home_of_a_workflow_from_a_laptop(pool):
    domain = agents.domain_for("laptop", b"abcd")
    own = agents.name_of("ada", domain)
    plan = requests.WorkflowSpec(graph_of(1), ['{"file": "a.sub"}'])
    ads = jobs(FileSystemDomain=f'"{domain}"', DAGFile='"/x.dag"', Out='"x.out"')
    pool.send("user:ada", requests.Submit(ads, plan=plan))
    assert pool.batch.home_messages == [(keys.chores(own), HomeWanted())]
    assert f"its user's agent on {domain}" in pool.why("1.0").causes[0].text
    offer = (HomeWanted(domain, "ada"), SUBMITTED_HERE)
    for other in ("user:bob", "desktop:one"):
        assert pool.send(other, requests.AtHome(domain, offer=offer)) == []
    assert pool.send("user:ada", requests.AtHome(domain)) == [facts.WorkflowHomed(1, own)]
    (chore,) = chores(pool, own)
    done = requests.ChoreDone(chore, jobs=requests.Submit(jobs()))
    assert pool.send("user:bob", done) == []
    pool.send("user:ada", done)
    assert pool.state.clusters[2].owner == "ada"


def test_a_user_cannot_pass_for_a_machine_of_their_name(pool):
    begin(pool, graph_of(1))
    pool.send("desktop:one", requests.AtHome("nfs", offer=(HomeWanted("nfs", "ada"), 0)))
    (chore,) = chores(pool, "one")
    assert pool.send("user:one", requests.ChoreDone(chore, jobs=requests.Submit(jobs()))) == []
    assert pool.send("user:one", requests.AtHome("nfs", declined=[1])) == []


def asked(pool):
    return [key for key, item in pool.batch.home_messages if item == WANTED]


def offer(pool, name, rank):
    return pool.send(f"desktop:{name}", requests.AtHome("nfs", offer=(WANTED, rank)))


def test_the_submitting_machine_is_taken_at_once_and_may_hand_the_workflow_back(pool):
    begin(pool, graph_of(1), attributes={"DAGSubmitHost": '"one"'})
    assert asked(pool) == [keys.chores("one")]
    assert pool.send("desktop:two", requests.AtHome("nfs")) == []  # which is no offer
    assert offer(pool, "one", SUBMITTED_HERE) == [facts.WorkflowHomed(1, "one")]
    assert chores(pool, "one")
    assert pool.send("desktop:two", requests.AtHome("nfs", declined=[1])) == []
    assert pool.send("desktop:one", requests.AtHome("nfs", declined=[1])) == [
        facts.WorkflowHomed(1, "")
    ]
    assert asked(pool) == [keys.chores("one")]


def test_otherwise_the_best_offer_wins_and_no_guest_is_asked(pool):
    begin(pool, graph_of(1), attributes={"DAGSubmitHost": '"one"'})
    pool.wait(1000)
    assert asked(pool) == [keys.chores(name) for name in ("one", "two", "three")]
    for name, rank in (("one", RELUCTANT), ("two", FREE), ("three", OWN)):
        assert offer(pool, name, rank) == []
    assert pool.wait(1000) == [facts.WorkflowHomed(1, "three")]


def test_only_a_managed_machine_bills_chores(pool):
    pool.unix_groups = {"ada": ["lab"]}
    ran = requests.ChoresRan(7, 1, "ada", "", "x.dag", Usage(2000))
    assert pool.send("desktop:guest", ran) == []
    billed = facts.ChoresBilled(7, "ada", "lab", "x.dag", "two", EPOCH_MS - 2000, Usage(2000))
    assert pool.send("desktop:two", ran) == [billed]
