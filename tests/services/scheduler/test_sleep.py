"""Which desktops the scheduler lets sleep, and which it wakes."""

import pytest

from lull_events.model import ads, facts, orders, requests
from lull_events.model.accounts import Share
from lull_events.model.measures import Sample, Usage
from lull_formats.config.hours import hours_as_condition
from lull_formats.config.queue_sizes import QueueSizes
from lull_formats.config.shares import Group, ShareSettings
from lull_services.scheduler.sleep.wakeups import NO_NEIGHBOUR, RETRY_MS
from tests.services.in_memory_pool import EPOCH_MS, machine
from tests.services.scheduler.matching.test_slotless_jobs import HOME, LOCAL
from tests.services.scheduler.test_workflows import begin, graph_of


def address_of(name):
    return ":".join(f"{byte:02X}" for byte in name.encode().ljust(6)[:6])


def join(pool, name, away_s=3600, subnet="10.0.0.0/24", **attributes):
    network = {"Subnet": f'"{subnet}"', "HardwareAddress": f'"{address_of(name)}"'}
    ad = requests.Advertise(machine(**network | attributes))
    presence = requests.OwnerLeft(away_s) if away_s else requests.OwnerArrived()
    pool.send(f"desktop:{name}", ad, presence, pool.heartbeat())


def refusal(pool, name, state="S3", **sample):
    pool.send(f"desktop:{name}", requests.AskToSleep(7, state, **{"disk_kb": 10**6} | sample))
    [answer] = [order for to, order in pool.orders if to == name]
    assert answer.asked_ms == 7
    assert pool.state.machines[name].online == bool(answer.refusal)
    return answer.refusal


def asleep(pool, name, state="S3", **attributes):
    join(pool, name, **attributes)
    assert refusal(pool, name, state) == ""


def come_back(pool, name):
    pool.send(f"desktop:{name}", requests.Advertise(pool.state.machines[name].ad), pool.heartbeat())


def run(pool, seconds, **beat):
    """Only the desktops that are online send heartbeats. Notes the packets in `pool.packets`."""
    before, pool.packets = len(pool.log), []
    for _ in range(seconds // 2):
        for name, jobs in pool.state.jobs_by_machine().items():
            if pool.state.machines[name].online:
                attempts = [(job.id, job.attempt.number) for job in jobs]
                moving = attempts if beat.get("relocatable") else []
                sent = requests.Heartbeat("boot", pool.clock_ms, Sample(), attempts, moving)
                pool.send(f"desktop:{name}", sent)
        pool.wait(2000)
        sent = ((to, one) for to, one in pool.orders if isinstance(one, orders.SendWakePacket))
        pool.packets += [(to, order.hardware_address) for to, order in sent]
    return [logged.fact for logged in pool.log[before:]]


def submit_singly(pool, count, **attributes):
    """Each is unlike the others, and so is worth a slot at once."""
    for _ in range(count):
        pool.submit(Rank=str(len(pool.log)), **attributes)


def waking(pool):
    run(pool, 2)
    return {
        name for name, one in pool.state.machines.items() if one.asleep and one.asleep.is_waking
    }


@pytest.fixture
def office(pool):
    """With one desktop that stays awake, and takes no jobs."""
    join(pool, "keeper", Start="false")
    return pool


def test_a_desktop_that_sleeps_stays_in_the_pool_also_over_a_restart(office):
    asleep(office, "a")
    assert run(office, 120) == [] and office.restart() == []
    ad = ads.machine_ad(office.state.machines["a"], Sample(), [], office.now.wall_ms)
    shown = [ad[name] for name in ("State", "Activity", "Offline", "HibernationState", "TakesJobs")]
    assert shown == ['"Unclaimed"', '"Asleep"', "true", '"S3"', "false"]
    assert office.submit() == [] and office.answer.warnings == []
    assert waking(office) == {"a"} and office.packets == [("keeper", address_of("a"))]
    assert "1 of 2 machines: the machine is being woken" in str(office.why("1.0").causes)
    come_back(office, "a")
    assert office.matches == [("1.0", "a")] and office.state.machines["a"].asleep is None


def test_one_unattended_desktop_stays_awake_on_each_subnet(pool):
    join(pool, "a"), join(pool, "b", away_s=0), join(pool, "far", subnet="10.0.1.0/24")
    assert "stays awake, to wake the others" in refusal(pool, "a")
    join(pool, "b", away_s=60)
    assert refusal(pool, "a") and refusal(pool, "far")
    join(pool, "b", away_s=1000)
    assert not refusal(pool, "a") and refusal(pool, "b")


def test_two_that_ask_in_one_batch_do_not_both_sleep(pool):
    join(pool, "a"), join(pool, "b")
    for name in "ab":
        sender = type(pool.batch.answers[0][0])("desktop", name)
        pool.scheduler.handle(sender, requests.AskToSleep(1, "S3"), pool.now)
    assert [type(fact) for fact in pool.settle()] == [facts.MachineAsleep]


def test_a_desktop_with_work_or_a_duty_stays_awake(office):
    join(office, "a", FileSystemDomain='"own"'), office.submit()
    assert refusal(office, "a") == "it has work"
    office.finish("1.0")
    office.submit(Requirements="false", FileSystemDomain='"own"')
    assert "write the logs" in refusal(office, "a")
    office.send("user:ada", requests.Remove(["2"]))
    office.send("admin:root", requests.Drain("a"))
    assert refusal(office, "a") == "it is drained"
    join(office, "b", HardwareAddress='"not one"')
    assert "no address" in refusal(office, "b")


def test_only_as_many_as_are_needed_wake_and_the_most_efficient_first(office):
    for name, cpus, mips, watts in (("a", 2, 100, 100), ("b", 2, 100, 50), ("c", 4, 100, 150)):
        asleep(office, name, Cpus=str(cpus), Mips=str(mips), PowerBusyWatts=f"{watts}.0")
    asleep(office, "fast", Mips="900"), asleep(office, "slow", Mips="10")
    woken = []
    for _ in range(10):
        before = waking(office)
        submit_singly(office, 1)
        woken.append("".join(waking(office) - before))
    assert woken == ["b", "", "c", "", "", "", "a", "", "fast", "slow"]


def test_only_a_desktop_that_could_run_the_job_wakes(office):
    asleep(office, "small"), asleep(office, "large", Memory="8000")
    asleep(office, "picky", Memory="9000", Mips="99", Start='TARGET.Owner == "bob"')
    office.submit(RequestMemory="20000"), office.submit(RequestDisk=str(10**7))
    assert waking(office) == set()
    office.submit(3, RequestMemory="2000")
    assert waking(office) == {"large"}


def test_jobs_that_could_not_start_anyway_wake_nothing(pool):
    pool.limits = {"licence_limit": 2}
    pool.restart(), join(pool, "keeper", Start="false")
    for name in "abcdefgh":
        asleep(pool, name)
    submit_singly(pool, 5, ConcurrencyLimits='"licence"')
    assert len(waking(pool)) == 2
    pool.send("admin:root", requests.SetShare("user", "bob", Share(ceiling=1)))
    submit_singly(pool, 5, user="bob")
    assert len(waking(pool)) == 3
    pool.submit(5, DeferralTime=str(EPOCH_MS // 1000 + 3600)), pool.submit(5, JobStatus="5")
    assert len(waking(pool)) == 3
    submit_singly(pool, 2, user="cy")
    for request in (requests.Hold(["13"]), requests.Release(["13"])):  # it is now queued twice
        pool.send("user:cy", request)
    assert len(waking(pool)) == 5
    pool.sizes = QueueSizes(running=6)
    pool.restart(), submit_singly(pool, 9, user="dee")
    assert len(waking(pool)) == 6


def test_a_quota_is_a_part_of_the_sleeping_desktops_too(pool):
    pool.shares = ShareSettings(groups={"physics": Group(fraction=0.5, members=("*",))})
    pool.restart(), join(pool, "keeper", Start="false")
    for name in "abcdefg":
        asleep(pool, name)
    submit_singly(pool, 20, AcctGroup='"physics"')
    assert len(waking(pool)) == 4


def test_a_desktop_wakes_when_its_allowed_hours_begin(office):
    join(office, "a", InAllowedHours=hours_as_condition("Mon-Sun 10:02-11:00"))
    assert not refusal(office, "a", utc_offset_s=7200)  # where it is 10:00 now
    office.restart(), office.submit()
    assert run(office, 110) == []
    assert [type(fact) for fact in run(office, 80)] == [facts.MachineWaking]


def test_short_jobs_wake_a_desktop_only_for_minutes_of_work(pool):
    join(pool, "keeper")
    for name in "abcde":
        asleep(pool, name)
    pool.submit(100)
    assert waking(pool) == set()  # its first job has yet to show how long they take
    pool.report("1.0", requests.Ended, requests.Exited(0), Usage(wall_ms=2000))
    assert waking(pool) == set()  # 98 of 2 s, of which the keeper does 59 in two minutes
    pool.report("1.1", requests.Ended, requests.Exited(0), Usage(wall_ms=6000))
    assert len(waking(pool)) == 2  # 97 of 4 s, or 30 for a slot


def test_one_quick_failure_does_not_make_long_jobs_look_short(pool):
    join(pool, "keeper"), asleep(pool, "a"), asleep(pool, "b")
    pool.submit(4)
    pool.report("1.0", requests.Ended, requests.Exited(1), Usage(wall_ms=10))
    run(pool, 120)
    assert waking(pool) == {"a", "b"}


def test_a_woken_desktop_is_waited_for_while_its_load_settles(office):
    asleep(office, "a", Mips="9", Start="LoadAvg < 1"), asleep(office, "b")
    office.submit()
    assert waking(office) == {"a"}
    office.sample = Sample(load=2)
    come_back(office, "a")
    for _ in range(23):
        assert office.wait(5000) == [] and office.beat("a") == office.beat("keeper") == []
    assert refusal(office, "a") == "it has only just woken"
    assert office.wait(6000) == [facts.MachineWaking("b", "job 1.0 waits for it")]


def test_one_that_does_not_wake_is_passed_over_and_reported(office):
    join(office, "other", Start="false"), asleep(office, "a", Mips="9"), asleep(office, "b")
    office.submit()
    assert run(office, 94) == [
        facts.MachineWaking("a", "job 1.0 waits for it"),
        facts.MachineWakeFailed("a", "it did not wake within 90 s"),
        facts.MachineWaking("b", "job 1.0 waits for it"),
    ]
    senders = [to for to, address in office.packets if address == address_of("a")]
    assert senders == ["keeper", "other"] * 4 + ["keeper"]
    come_back(office, "b"), office.submit()
    office.restart()
    assert waking(office) == set()
    assert "is passed over since it did not wake" in str(office.why("2.0").causes)
    office.clock_ms += RETRY_MS
    assert waking(office) == {"a"}


def test_one_that_no_neighbour_can_wake_is_reported_until_one_can(office):
    asleep(office, "a"), join(office, "far", subnet="10.0.1.0/24", Start="false")
    office.send("desktop:keeper", requests.Leaving()), office.submit()
    assert run(office, 10) == [facts.MachineWakeFailed("a", NO_NEIGHBOUR)] and office.packets == []
    office.send("user:ada", requests.Wake("a"))
    assert "no desktop on the subnet of a is awake" in office.answer.message
    come_back(office, "keeper")
    assert waking(office) == {"a"}


def test_a_neighbours_absence_marks_only_the_needed_desktop_and_only_while_it_lasts(office):
    asleep(office, "a", Mips="9"), asleep(office, "b")
    office.send("desktop:keeper", requests.Leaving()), office.submit()
    assert run(office, 10) == [facts.MachineWakeFailed("a", NO_NEIGHBOUR)]
    office.send("user:ada", requests.Remove(["1"])), come_back(office, "keeper")
    assert run(office, 4) == [facts.MachineWakeable("a")]
    assert office.state.machines["a"].asleep.trouble == ""
    office.submit()
    assert waking(office) == {"a"}


def test_a_failure_to_wake_outlasts_a_neighbours_absence(office):
    asleep(office, "a"), office.submit(), run(office, 94)
    office.send("desktop:keeper", requests.Leaving())
    office.clock_ms += RETRY_MS
    run(office, 4), office.send("user:ada", requests.Remove(["1"])), come_back(office, "keeper")
    run(office, 4)
    assert office.state.machines["a"].asleep.trouble == "it did not wake within 90 s"


def test_a_user_may_wake_only_what_the_pool_has_let_sleep(office):
    asleep(office, "a"), join(office, "off"), office.send("desktop:off", requests.Leaving())
    woken = facts.MachineWaking("a", "on request (by user ada)")
    assert office.send("user:ada", requests.Wake("a"), requests.Wake("a")) == [woken]
    assert waking(office) == {"a"} and office.packets == [("keeper", address_of("a"))]
    for name, problem in (("off", "wrong_state"), ("nobody", "not_found")):
        assert office.send("user:ada", requests.Wake(name)) == []
        assert office.answer.problem == problem


def test_a_frozen_job_that_wants_to_move_wakes_one_desktop(office):
    join(office, "desk"), office.submit()
    office.report("1.0", requests.Started), office.report("1.0", requests.Paused, 1)
    asleep(office, "a"), asleep(office, "b")
    assert run(office, 10) == []
    assert [type(fact) for fact in run(office, 10, relocatable=True)] == [facts.MachineWaking]


def test_a_local_job_wakes_its_submit_machine(office):
    asleep(office, "home", **HOME), asleep(office, "b")
    office.submit(**LOCAL)
    assert waking(office) == {"home"}


def test_many_jobs_that_suit_no_desktop_do_not_keep_a_new_one_waiting(office):
    asleep(office, "a")
    for number in range(50):
        office.submit(Requirements=f"TARGET.Mips > {number}")
    run(office, 62), office.submit()
    office.clock_ms += 60_000
    office.beat("keeper")
    assert office.facts == [facts.MachineWaking("a", "job 51.0 waits for it")]
    office.clock_ms += 2000
    steps = iter(range(10**6))
    office.scheduler.match(office.now, lambda: next(steps) > 20)
    assert next(steps) < 40  # it stopped when its time was up


def test_a_new_cluster_wakes_one_desktop_until_its_jobs_prove_long(office):
    for name in "abcd":
        asleep(office, name, Cpus="2", Mips=str(ord(name)))
    office.submit(6)
    assert waking(office) == {"d"}
    come_back(office, "d")
    assert waking(office) == set()
    run(office, 10)
    assert waking(office) == {"b", "c"}


@pytest.mark.parametrize("are_long", [False, True])
def test_a_loop_of_submissions_wakes_as_one_cluster_does(office, are_long):
    for name in "abcd":
        asleep(office, name, Cpus="2", Mips=str(ord(name)))
    for _ in range(6):
        office.submit()
    assert waking(office) == {"d"}
    come_back(office, "d")
    for number in range(0 if are_long else 4):
        assert waking(office) == set()
        office.finish(f"{number + 1}.0")
    run(office, 12)
    assert waking(office) == ({"b", "c"} if are_long else set())


@pytest.mark.parametrize(("count", "woken"), [(50, 1), (200, 3)])
def test_a_loop_of_short_jobs_gets_a_slot_for_each_two_minutes_of_work(office, count, woken):
    join(office, "busy"), office.submit(), run(office, 20)  # its long job says nothing of theirs
    for name in "abcdefgh":
        asleep(office, name)
    for number in range(count):
        office.submit(Cmd=f'"/bin/{number}"')
    seen = set()
    while len(office.state.clusters) > 1:
        seen |= (now := waking(office))
        for job in [one.id for one in office.state.jobs.values() if one.attempt][1:]:
            office.finish(job)
        for name in now:
            come_back(office, name)
    assert len(seen) == woken


def test_a_users_short_jobs_do_not_delay_one_that_needs_another_desktop(pool):
    join(pool, "keeper"), asleep(pool, "big", Memory="9000", Start="TARGET.RequestMemory > 2000")
    pool.submit(500), pool.submit(RequestMemory="8000")
    assert waking(pool) == {"big"}


def test_jobs_with_a_start_delay_wake_one_desktop_at_a_time(pool):
    join(pool, "keeper"), asleep(pool, "a"), asleep(pool, "b")
    pool.submit(3, NextJobStartDelay="20")
    run(pool, 30)
    assert len(waking(pool)) == 1


def test_a_job_that_a_broken_desktop_cannot_start_wakes_a_healthy_one(pool):
    join(pool, "broken"), asleep(pool, "a"), pool.submit()
    pool.report("1.0", requests.Ended, requests.Unstartable("Cannot access the folder", 14, 2))
    assert pool.state.jobs["1.0"].status == "idle" and waking(pool) == {"a"}
    come_back(pool, "a")
    assert pool.matches == [("1.0", "a")]


def test_a_desktop_that_has_booted_is_waited_for_until_its_idle_time_is_enough(office):
    for name, mips in (("a", "9"), ("b", "1")):
        asleep(office, name, "S5", Mips=mips, Start="KeyboardIdle >= 300")
    office.submit()
    assert waking(office) == {"a"}
    join(office, "a", away_s=1, Mips="9", Start="KeyboardIdle >= 300")
    assert [type(fact) for fact in run(office, 310)] == [facts.JobMatched]


def test_a_desktop_that_was_woken_in_vain_is_left_asleep_for_that_cluster(office):
    policy = {"Start": "time() - EnteredCurrentState > 200"}
    asleep(office, "a", **policy), office.submit(), run(office, 270)
    assert waking(office) == {"a"}
    come_back(office, "a"), run(office, 130)
    assert refusal(office, "a") == "" and run(office, 400) == []
    office.submit(user="bob")
    assert waking(office) == {"a"}


def test_a_job_that_was_held_while_its_desktop_woke_wakes_it_again(office):
    asleep(office, "a"), office.submit()
    assert waking(office) == {"a"}
    office.send("user:ada", requests.Hold(["1"])), come_back(office, "a"), run(office, 130)
    assert refusal(office, "a") == ""
    office.send("user:ada", requests.Release(["1"]))
    assert waking(office) == {"a"}


def test_a_desktop_on_battery_is_not_relied_on(pool):
    pool.sample = Sample(on_battery=True)
    join(pool, "laptop"), join(pool, "a")
    assert "stays awake, to wake the others" in refusal(pool, "a")


def test_one_desktop_wakes_to_write_the_logs_of_its_file_system(office):
    for name in "ab":
        asleep(office, name, FileSystemDomain='"lab"')
    office.submit(Requirements="false", FileSystemDomain='"elsewhere"')
    assert waking(office) == set()
    office.submit(Requirements="false", FileSystemDomain='"lab"')
    assert len(waking(office)) == len(waking(office)) == 1


def test_a_workflow_that_no_awake_desktop_takes_in_wakes_one(pool):
    files = {"FileSystemDomain": '"nfs"'}
    join(pool, "keeper", **files), asleep(pool, "elsewhere")
    asleep(pool, "a", **files), asleep(pool, "b", **files), begin(pool, graph_of(1))
    assert run(pool, 14) == []
    assert run(pool, 30) == [facts.MachineWaking("a", "job 1.0 waits for it")]
