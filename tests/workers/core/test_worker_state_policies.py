"""The shipped policies and the owner's controls, on a desktop whose clock the test moves."""

import pytest
from msgspec.structs import replace

from lull_events.model import orders, requests
from lull_events.model.measures import Sample
from lull_formats.config import DesktopSettings, desktop_config
from lull_workers.base.protocol import DesiredState, PageOut, Stop
from lull_workers.core import explain
from lull_workers.core.attempt import Now
from lull_workers.core.worker_state import Begin, Instruct, WorkerState
from lull_workers.daemon.timers import SavedTimers

T0 = 10**9
MONDAY_NOON = 1_800_273_600
LEASE = orders.Lease("boot", T0, 10**9)
SITUATION_3 = (
    "// condor_config file\nif (KeyboardIdle < 10)\nNUM_CPUS = 2\nelse\nNUM_CPUS = 8\nendif"
)


class Scenario:
    """The owner left an hour ago."""

    def __init__(self, config, folder):
        (folder / "desk.conf").write_text(config)
        detected = {"DETECTED_CPUS": "16", "DETECTED_MEMORY": "8000"}
        ad = DesktopSettings.of(desktop_config("Personal", [folder / "desk.conf"], {}, detected)).ad
        self.state = WorkerState("desk", ad, "boot", Sample(), last_input_ms=T0 - 3_600_000)
        self.seconds = self.jobs = 0
        self.actions = []

    @property
    def now(self):
        return Now(MONDAY_NOON + self.seconds, T0 + self.seconds * 1000)

    def starts(self, **attributes):
        self.jobs += 1
        ad = {"Cmd": '"/bin/sim"', "JobUniverse": "5", "ImageSize": "0", **attributes}
        order = orders.StartJob(
            f"{self.jobs}.0", 1, len(self.state.attempts) + 1, 1, 1, ad, {}, LEASE
        )
        return isinstance(self.state.handle_order(order, self.now)[-1], Begin)

    def type(self):
        self.actions = self.state.owner_input(self.now.steady_ms * 1000, self.now, "x11")
        return self

    def wait(self, seconds=1, **sample):
        self.seconds += seconds
        self.state.sample = replace(self.state.sample, **sample)
        self.actions = self.state.tick(self.now)
        return self

    def told(self, kind):
        instructions = [a.instruction for a in self.actions if isinstance(a, Instruct)]
        return [found for found in (*instructions, *self.actions) if isinstance(found, kind)]

    @property
    def frozen(self):
        return [desired.pause for desired in self.told(DesiredState)]

    def reason(self):
        return self.state.handle_update(requests.Paused("1.0", 1, 1), self.now)[0].reason


@pytest.fixture
def scenario(tmp_path):
    return lambda config: Scenario(config, tmp_path)


@pytest.fixture
def owner_first(scenario):
    found = scenario("use POLICY : OwnerFirst")
    assert found.starts()
    return found


def test_owner_first_freezes_at_once_goes_on_after_5_minutes_and_starts_after_15(owner_first):
    assert owner_first.type().frozen == [True]
    assert owner_first.reason() == "x11"
    assert owner_first.wait(299).frozen == [True]
    assert owner_first.wait(1).frozen == [False]
    assert not owner_first.wait(599).starts()
    assert owner_first.wait(1).starts()


@pytest.mark.parametrize(
    ("sign", "reason"),
    [
        ({"load": 1.6}, "load"),
        ({"on_battery": True}, "battery"),
        ({"owner_program": True}, "program"),
    ],
)
def test_other_signs_count_as_the_owner_and_the_pool_hears_at_once(owner_first, sign, reason):
    assert owner_first.wait(5, load=1.0, jobs_load=1.0).frozen == [False]
    assert owner_first.wait(1, **sign).frozen == [True]
    assert owner_first.told(requests.Heartbeat)
    assert owner_first.reason() == reason
    assert not owner_first.starts()
    assert owner_first.wait(3600).frozen == [True]
    assert owner_first.wait(1, load=1.0, on_battery=False, owner_program=False).frozen == [False]


@pytest.mark.parametrize(("ran_s", "frozen_s"), [(60, 600), (7200, 7200)])
def test_a_job_may_be_relocated_once_frozen_for_longer_than_it_ran(owner_first, ran_s, frozen_s):
    owner_first.wait(ran_s).type().wait(frozen_s, on_battery=True)
    assert [beat.relocatable for beat in owner_first.told(requests.Heartbeat)] == [[]]
    [beat] = owner_first.wait(1).told(requests.Heartbeat)
    assert beat.relocatable == [("1.0", 1)]
    assert owner_first.told(Stop) == []


def test_a_frozen_job_is_paged_out_and_then_evicted_while_memory_is_low(owner_first):
    assert owner_first.wait(memory_is_low=True).told(PageOut | Stop) == []
    assert owner_first.type().wait().told(PageOut | Stop) == [PageOut()]
    [stop] = owner_first.wait().told(PageOut | Stop)
    assert (stop.grace_ms, stop.thaw) == (0, False)


def test_a_job_stays_if_paging_it_out_was_enough(owner_first):
    owner_first.type().wait(memory_is_low=True)
    assert owner_first.wait(memory_is_low=False).told(Stop) == []


@pytest.mark.parametrize(
    ("config", "job", "expected"),
    [
        ("", {}, (5000, 15, False)),
        ("", {"KillSig": '"SIGUSR1"'}, (600_000, 10, True)),
        ("", {"JobMaxVacateTime": "30"}, (30_000, 15, True)),
        ("MaxVacateTime = 20", {"JobMaxVacateTime": "30"}, (20_000, 15, True)),
        ("WANT_VACATE = False", {"KillSig": '"SIGINT"'}, (0, 2, False)),
        ("KILL = True", {"KillSig": '"SIGINT"'}, (0, 15, False)),
    ],
)
def test_only_a_job_that_asked_is_thawed_for_its_soft_signal(scenario, config, job, expected):
    state = scenario(f"PREEMPT = KeyboardIdle < 5\n{config}")
    assert state.starts(**job)
    [stop] = state.type().told(Stop)
    assert (stop.grace_ms, stop.signal, stop.thaw) == expected
    assert state.wait(memory_is_low=True).told(Stop)[0].grace_ms == 0


def test_retirement_time_delays_preempt(scenario):
    state = scenario("PREEMPT = KeyboardIdle < 100\nMaxJobRetirementTime = 60")
    assert state.starts()
    assert state.type().wait(59).told(Stop) == []
    assert len(state.wait(1).told(Stop)) == 1


def test_htcondors_policy_freezes_after_two_minutes_of_foreign_load(scenario):
    state = scenario("use POLICY : Desktop")
    assert state.starts()
    assert state.wait(1, load=1.0).wait(120).frozen == [False]
    assert state.wait(1).frozen == [True]
    assert len(state.wait(601).told(Stop)) == 1


def test_situation_3_confines_the_jobs_and_neither_freezes_nor_evicts(scenario):
    state = scenario(SITUATION_3)
    assert [state.starts() for _ in range(9)] == [True] * 8 + [False]
    assert {(desired.pause, desired.cpus) for desired in state.type().told(DesiredState)} == {
        (False, 2)
    }
    assert len(state.told(DesiredState)) == 8
    assert not state.starts()
    assert {(desired.pause, desired.cpus) for desired in state.wait(10).told(DesiredState)} == {
        (False, None)
    }


def test_the_slot_form_sees_a_fresh_keyboard(scenario):
    state = scenario("NUM_CPUS = 16\nSTART = (SlotID < 8) || (KeyboardIdle > 10)").type()
    assert sum(state.starts() for _ in range(16)) == 7
    assert sum(state.wait(11).starts() for _ in range(16)) == 9


def test_the_owners_pause_overrides_any_policy(scenario):
    state = scenario("use POLICY : Dedicated")
    assert state.starts()
    assert state.wait(paused=True).frozen == [True]
    assert (state.reason(), state.starts()) == ("owner pause", False)
    assert state.wait(paused=False).frozen == [False]


def test_a_fat_drive_freezes_jobs_and_evicts_them_if_it_stays(scenario):
    state = scenario("use POLICY : Dedicated")
    assert state.starts()
    assert state.wait(fat_drives="E:").frozen == [True]
    assert (state.reason(), state.starts()) == ("fat drive", False)
    assert explain.why_no_jobs(state.state, state.now).endswith("writing to (E:)")
    assert state.wait(590, fat_drives="").frozen == [False]
    assert not state.wait(fat_drives="E:").wait(590).told(Stop)
    [stop] = state.wait(20).told(Stop)
    assert (stop.grace_ms, stop.thaw) == (0, False)


def test_jobs_run_only_in_the_allowed_hours(scenario):
    state = scenario("ALLOWED_HOURS = Mon-Fri 18:00-8, Sat-Sun")
    assert not state.starts()
    assert state.wait(6 * 3600).starts()
    assert state.wait(14 * 3600 - 1).frozen == [False]
    assert state.wait(1).frozen == [True]
    assert state.wait(4 * 86400 + 3600).frozen == [False]  # Saturday, 09:00


def test_the_owners_pause_cuts_a_grace_time_short(scenario):
    state = scenario("PREEMPT = KeyboardIdle < 5")
    assert state.starts(KillSig='"SIGUSR1"')
    assert state.type().told(Stop)[0].thaw
    [stop] = state.wait(paused=True).told(Stop)
    assert (stop.grace_ms, stop.thaw) == (0, False)


def test_status_names_the_clause_that_keeps_jobs_away(owner_first):
    owner_first.type().wait(60)
    why = explain.why_no_jobs(owner_first.state, owner_first.now)
    assert why == "it waits until there has been no input for 15 minutes"


def test_a_visit_begins_when_the_job_did_even_under_a_later_worker(scenario):
    state = scenario("")
    assert state.starts(JobCurrentStartDate=str(MONDAY_NOON - 77))
    assert explain.run_so_far(state.state.attempts["1.0", 1], state.now).began_s == MONDAY_NOON - 77


def test_long_work_is_not_thrown_away_because_its_worker_was_restarted(tmp_path):
    before, after = (Scenario("use POLICY : OwnerFirst", tmp_path) for _ in range(2))
    assert before.starts()
    before.wait(7200).type().wait(3600, on_battery=True)
    [(key, guest)] = before.state.attempts.items()
    SavedTimers(tmp_path).save({key: guest.timers, ("2.0", 1): guest.timers})
    SavedTimers(tmp_path).save({key: guest.timers})

    after.seconds = before.seconds
    after.state.adopt(guest.assignment, [], SavedTimers(tmp_path).of(key), after.now)
    adopted = after.state.attempts[key]
    after.wait(3599, on_battery=True)
    assert (after.frozen, adopted.relocatable) == ([True], False)
    after.wait(2)
    assert adopted.relocatable


def test_nothing_is_admitted_while_memory_is_low_and_the_pool_hears_at_once(scenario):
    state = scenario("")
    [heartbeat] = state.wait().wait(memory_is_low=True).told(requests.Heartbeat)
    assert heartbeat.sample.memory_is_low and not state.starts()
    assert explain.why_no_jobs(state.state, state.now) == "memory is low"
    assert state.wait(memory_is_low=False).starts()


def test_is_owner_keeps_new_jobs_out_and_stops_none(scenario):
    state = scenario("IS_OWNER = KeyboardIdle < 60")
    assert state.starts()
    assert state.type().wait().frozen == [False] and not state.starts()


def test_the_owner_is_told_in_plain_words_what_is_awaited(owner_first):
    state = owner_first.type().wait(60).state
    why = explain.job_status(state, state.attempts["1.0", 1], owner_first.now).why
    assert why == "there was input on x11; with no more input it goes on in 4 minutes"
    owner_first.wait(900, load=1.0, on_battery=True)
    why = explain.why_no_jobs(state, owner_first.now)
    assert why == "it waits until other programs use less CPU and the machine is plugged in"
