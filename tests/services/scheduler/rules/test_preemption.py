"""Which running jobs make room for a user who is below their share."""

import pytest
from msgspec.structs import replace

from lull_events.model import facts, orders, requests
from lull_events.model.accounts import Share
from lull_formats.config.shares import Group
from tests.services.in_memory_pool import CAN_RESTORE, InMemoryPool

MOVABLE = {"WantCheckpoint": "true"}
SAVES_ITSELF = {"SuccessCheckpointExitCode": "85"}


def full_pool(cpus=4, machine=None, settings=None, **attributes):
    """Ada has every slot, has had far more than her share, and has more jobs waiting."""
    pool = InMemoryPool()
    pool.shares = replace(pool.shares, **settings or {})
    pool.restart()
    pool.join("desk", Cpus=str(cpus), **CAN_RESTORE, **machine or {})
    pool.send("admin:root", requests.SetShare("user", "ada", recent_cpus=100))
    pool.submit(cpus + 5, **attributes)
    start_all(pool)
    return pool


def start_all(pool):
    for job in pool.running():
        pool.report(job, requests.Started)


def pass_time(pool, seconds):
    """Returns the jobs that were told to leave, and those that were asked for a checkpoint."""
    evicted, asked = [], set()
    for _ in range(seconds):
        evicted += [f.job for f in pool.pass_time(1) if isinstance(f, facts.JobVacating)]
        renewals = (order for _, order in pool.orders if isinstance(order, orders.Renew))
        asked |= {job for order in renewals for job, _ in order.save}
    return evicted, asked


def leave(pool, *evicted):
    started = []
    for job in evicted:
        pool.report(job, requests.Ended, requests.Stopped("as ordered"))
        started += [job for job, _ in pool.matches]
    start_all(pool)
    return started


def test_by_default_a_job_that_cannot_checkpoint_stays_but_its_slot_passes_on():
    pool = full_pool()
    pool.submit(4, user="bob")
    assert pass_time(pool, 200) == ([], set())
    assert [pool.finish(f"1.{proc}")[0][0] for proc in range(3)] == ["2.0", "2.1", "2.2"]


def test_no_small_job_overtakes_a_large_one_of_such_a_user():
    pool = full_pool()
    pool.submit(user="bob", RequestCpus="3")
    pass_time(pool, 5)
    assert [pool.finish(f"1.{proc}") for proc in range(3)] == [[], [], [("2.0", "desk")]]


def test_a_movable_job_is_checkpointed_after_two_minutes_and_only_then_evicted():
    pool = full_pool(**MOVABLE)
    pass_time(pool, 10)
    pool.submit(2, user="bob")
    assert pass_time(pool, 115) == ([], set())
    assert pass_time(pool, 15) == ([], {"1.0", "1.1"})
    pool.checkpoint("1.0", 140)
    pool.report("1.1", requests.CheckpointFailed, 1, "CRIU failed")
    assert pass_time(pool, 10) == (["1.0"], {"1.2"})
    assert leave(pool, "1.0") == ["2.0"]
    assert pool.state.jobs["1.0"].checkpoints


def test_a_job_that_saves_itself_goes_just_after_it_has():
    pool = full_pool(**SAVES_ITSELF)
    pool.checkpoint("1.3", 1, is_image=False)
    pass_time(pool, 10)
    pool.submit(user="bob")
    assert pass_time(pool, 200) == ([], set())
    pool.checkpoint("1.2", 200, is_image=False)
    assert pass_time(pool, 10) == (["1.2"], set())


def test_that_can_be_turned_off():
    pool = full_pool(settings={"preemption_delay_s": None}, **MOVABLE)
    pool.submit(user="bob")
    assert pass_time(pool, 150) == ([], set())


def test_users_of_equal_priority_do_not_take_slots_from_each_other_in_turn():
    pool = full_pool(10, {"Memory": "10000"}, {"preemption_delay_s": 0}, **MOVABLE)
    pool.send("admin:root", requests.SetShare("user", "ada", recent_cpus=0.5))
    pool.submit(20, user="bob", **MOVABLE)
    evicted, _ = pass_time(pool, 10)
    assert leave(pool, *evicted) == ["2.0", "2.1", "2.2"]
    assert pass_time(pool, 100) == ([], set())


def test_with_requirements_those_that_have_done_least_go_first():
    pool = full_pool(settings={"preemption_requirements": "true"})
    for job in ("1.0", "1.1"):
        pass_time(pool, 3), pool.finish(job), start_all(pool)
    pool.submit(2, user="bob")
    assert pass_time(pool, 20) == (["1.5", "1.4"], set())
    assert leave(pool, "1.5", "1.4") == ["2.0", "2.1"]


def test_a_rank_changes_that_order():
    pool = full_pool(settings={"preemption_requirements": "true", "preemption_rank": "SlotID"})
    pool.submit(user="bob")
    assert pass_time(pool, 10)[0] == ["1.3"]


@pytest.mark.parametrize(
    ("requirements", "evicts"),
    [
        ("RemoteUserPrio > TARGET.SubmitterUserPrio * 1.2", True),
        ("RemoteUserPrio > SubmittorPrio * 1000", False),
        ("time() - EnteredCurrentState > 3600 || MY.NiceUser", False),
        ('RemoteUser == "ada" && RemoteUserResourcesInUse == 4 && TotalJobRunTime < 60', True),
        ('TARGET.Owner == "bob" && SubmitterUserResourcesInUse == 0', True),
        ("RemoteGroupQuota > 0", False),
    ],
)
def test_the_requirements_see_what_htcondors_do(requirements, evicts):
    pool = full_pool(settings={"preemption_requirements": requirements})
    pool.submit(user="bob")
    assert len(pass_time(pool, 20)[0]) == evicts


def test_a_large_job_gets_enough_slots_on_one_desktop_and_keeps_them():
    pool = full_pool(settings={"preemption_requirements": "true"})
    pool.submit(2, user="bob", RequestCpus="3")
    evicted, _ = pass_time(pool, 20)
    assert len(evicted) == 3
    assert leave(pool, *evicted) == ["2.0"]


@pytest.mark.parametrize(
    ("machine", "waiting"),
    [
        ({"MaxJobRetirementTime": "3600"}, {}),
        ({"Rank": 'Owner == "ada"', "RankPreemption": "false"}, {}),
        ({"Start": 'Owner == "ada"'}, {}),
        ({}, {"RequestCpus": "5"}),
        ({}, {"NiceUser": "true"}),
    ],
)
def test_nothing_is_evicted_that_is_protected_or_would_not_help(machine, waiting):
    pool = full_pool(machine=machine, settings={"preemption_requirements": "true"})
    pool.submit(user="bob", **waiting)
    assert pass_time(pool, 20)[0] == []


@pytest.mark.parametrize(("user", "share"), [("ada", Share(floor=3)), ("bob", Share(ceiling=1))])
def test_floors_and_ceilings_hold(user, share):
    pool = full_pool(settings={"preemption_requirements": "true"})
    pool.send("admin:root", requests.SetShare("user", user, share))
    pool.submit(4, user="bob")
    assert len(pass_time(pool, 20)[0]) == 1


def test_a_group_gives_up_only_what_is_over_its_quota():
    groups = {name: Group(quota, None, True, ("*",)) for name, quota in (("a", 3), ("b", 1))}
    pool = full_pool(
        settings={"preemption_requirements": "true", "groups": groups}, AcctGroup='"a"'
    )
    pool.submit(4, user="bob", AcctGroup='"b"')
    assert len(pass_time(pool, 20)[0]) == 1
