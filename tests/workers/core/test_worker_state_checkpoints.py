"""When a desktop asks for a checkpoint, and what it then lets the scheduler do."""

import pytest

from lull_events.model import orders, requests
from lull_events.model.measures import Usage
from lull_workers.base.protocol import DesiredState, Stop
from lull_workers.core.admission import UNTRIED
from tests.workers.core.test_worker_state_policies import Scenario

KEY = ("1.0", 1)
STORED = requests.Checkpointed(*KEY, 1, "0" * 64, 1, Usage(), "")
FAILED = requests.CheckpointFailed(*KEY, 1, "a socket is open")
ABLE = "use POLICY : OwnerFirst\nHasCheckpointing = true\nSTARTD_ATTRS = HasCheckpointing\n"


@pytest.fixture
def scenario(tmp_path):
    scenario = Scenario(ABLE, tmp_path)
    assert scenario.starts(WantCheckpoint="true")
    return scenario


def wish(scenario):
    return scenario.told(DesiredState)[0].save


def is_relocatable(scenario):
    return scenario.state.attempts[KEY].relocatable


def test_a_running_job_is_saved_hourly(scenario):
    for _ in range(2):
        assert not wish(scenario.wait(3599))
        asked = wish(scenario.wait())
        assert asked.reason == "it was due"
        assert wish(scenario.wait(0)) == asked  # until it is answered
        scenario.state.handle_update(STORED, scenario.now)


@pytest.mark.parametrize("policy", ["", "SUSPEND = KeyboardIdle < 60\nCONTINUE = false\n"])
def test_a_frozen_job_is_saved_once_after_ten_minutes_and_may_then_move(tmp_path, policy):
    scenario = Scenario(
        ABLE.replace("use POLICY : OwnerFirst\n", policy) if policy else ABLE, tmp_path
    )
    assert scenario.starts(WantCheckpoint="true")
    scenario.wait(3000).type()
    scenario.seconds += 599
    assert not wish(scenario.type().wait(0))
    assert wish(scenario.wait()) and not is_relocatable(scenario.wait())
    scenario.state.handle_update(STORED, scenario.now)
    assert not wish(scenario.wait()) and is_relocatable(scenario)


def test_a_job_that_cannot_be_dumped_waits_as_a_vanilla_one_and_is_tried_ever_more_seldom(scenario):
    scenario.wait(3000).type()
    tried, relocatable = [], []
    for minute in range(1, 61):
        scenario.seconds += 60
        if wish(scenario.type().wait(0)):
            tried.append(minute)
            scenario.state.handle_update(FAILED, scenario.now)
        relocatable += [minute] * is_relocatable(scenario)
    assert (tried, relocatable[0]) == ([10, 20, 40], 51)


@pytest.mark.parametrize(("will_go_on", "save_ms"), [(True, 600_000), (False, 0)])
def test_only_a_job_that_will_go_on_gets_time_for_a_last_image(scenario, will_go_on, save_ms):
    scenario.actions = scenario.state.handle_order(
        orders.StopJob(*KEY, "why", will_go_on), scenario.now
    )
    assert scenario.told(Stop)[0].save_ms == save_ms


def test_the_owners_pause_cuts_a_last_image_short(scenario):
    scenario.state.handle_order(orders.StopJob(*KEY, "why", True), scenario.now)
    assert scenario.wait(paused=True).told(Stop) == [Stop("why", grace_ms=0)]


def test_a_machine_without_criu_says_so_and_asks_for_nothing(tmp_path):
    config = 'CheckpointTrouble = "no criu"\nSTARTD_ATTRS = CheckpointTrouble'
    scenario = Scenario(config, tmp_path)
    assert scenario.starts(WantCheckpoint="true")
    said = scenario.state.handle_update(requests.Started(*KEY), scenario.now)
    assert said[1:] == [requests.CheckpointFailed(*KEY, 1, "no criu")]
    assert not wish(scenario.wait(7200))


def test_no_movable_job_starts_before_criu_has_been_tried(tmp_path):
    scenario = Scenario(
        f'CheckpointTrouble = "{UNTRIED}"\nSTARTD_ATTRS = CheckpointTrouble', tmp_path
    )
    assert not scenario.starts(WantCheckpoint="true") and scenario.starts()


def test_the_scheduler_may_ask_for_a_checkpoint_with_a_renewal(scenario):
    def ask():
        lease = orders.Lease("boot", scenario.now.steady_ms, 10**9)
        scenario.state.handle_order(orders.Renew(lease, [KEY], save=[KEY]), scenario.now)

    ask()
    assert (asked := wish(scenario.wait())).reason == "its slot is wanted"
    ask()
    assert wish(scenario.wait()) == asked
    scenario.state.handle_update(STORED, scenario.now)
    assert not wish(scenario.wait())
