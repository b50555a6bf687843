"""When a desktop would sleep, by its real settings."""

import pytest

from lull_events.model import orders, requests
from lull_events.model.measures import Sample
from lull_formats import classad
from lull_formats.config import DesktopSettings, advice_on
from lull_formats.errors import InputError
from lull_workers.base.gpu import GpuReading
from lull_workers.core.sleep import Sleep
from lull_workers.core.worker_state import WorkerState
from tests.formats.config.test_sharing import read
from tests.workers.core.test_worker_state import T0, at, start

LULLS = "use POLICY : OwnerFirst\nSLEEP_WHEN_IDLE = True\n"
HTCONDORS = """
use POLICY : Desktop
HIBERNATE_CHECK_INTERVAL = 20
ShouldHibernate = KeyboardIdle > $(StartIdleTime) && $(CPUIdle) && $(StateTimer) > 2 * $(HOUR)
HIBERNATE = ifThenElse($(ShouldHibernate), "disk", "NONE")
"""
ALWAYS = 'HIBERNATE_CHECK_INTERVAL = 1\nHIBERNATE = "RAM"\n'


def desktop(folder, text, **sample):
    """Whose owner has just left."""
    settings = DesktopSettings.of(config := read(folder, text))
    assert list(advice_on(config, settings)) == []
    state = WorkerState("desk", settings.ad, "boot", Sample(**sample), T0)
    sleep = Sleep(state, at(0))
    sleep.hibernate = classad.parse(settings.sleep.hibernate)
    return state, sleep


def first_wish(sleep, since_minutes=0):
    wishes = ((minutes, sleep.wanted(at(minutes * 60))) for minutes in range(since_minutes, 300))
    return next((wish for wish in wishes if wish[1]), None)


def test_it_sleeps_half_an_hour_after_its_owner_and_five_minutes_after_a_job(tmp_path):
    state, sleep = desktop(tmp_path, LULLS)
    assert first_wish(sleep) == (30, "S3")
    sleep.receive(start(), at(40 * 60))
    assert first_wish(sleep, 40) == (45, "S3")
    state.sample = Sample(load=1)
    assert first_wish(sleep, 50) is None


def test_htcondors_state_timer_counts_from_when_the_desktop_is_unclaimed(tmp_path):
    assert first_wish(desktop(tmp_path, HTCONDORS)[1]) == (16 + 121, "S4")


@pytest.mark.parametrize("sign", ["paused", "on_battery", "owner_program"])
def test_no_expression_overrides_a_sign_of_the_owner(tmp_path, sign):
    assert first_wish(desktop(tmp_path, ALWAYS)[1]) == (0, "S3")
    assert first_wish(desktop(tmp_path, ALWAYS, **{sign: True})[1]) is None


def test_the_owners_use_of_a_gpu_keeps_it_awake(tmp_path):
    state, sleep = desktop(tmp_path, ALWAYS)
    state.gpus.uuids = {"GPU-1": "GPU-1234"}
    state.gpus_read([GpuReading("GPU-1234", owner_uses_it=True)], at(0))
    state.gpus_read([], at(60))
    assert first_wish(sleep, 1) == (5, "S3")


def test_a_permission_is_void_once_the_owner_or_a_job_has_come(tmp_path):
    for change in (
        lambda s: s.owner_input(T0 * 1000, at(0)),
        lambda s: s.handle_order(start(), at(0)),
    ):
        state, sleep = desktop(tmp_path, ALWAYS)
        asked = sleep.ask("S3", at(0))
        change(state)
        assert sleep.receive(orders.Sleep(asked.clock_ms), at(1)) == [orders.Introduce()]
        assert not sleep.is_asleep


def test_waking_is_not_taken_for_the_owner_but_a_key_is(tmp_path):
    _, sleep = desktop(tmp_path, ALWAYS)
    assert sleep.receive(orders.Sleep(sleep.ask("S3", at(0)).clock_ms), at(1)) == []
    sources = ("logind", "gnome", "x11", "evdev", "terminal")
    assert list(filter(sleep.counts_as_owner, sources)) == ["evdev", "terminal"]
    assert sleep.end(at(9)) == [orders.Introduce()] and all(map(sleep.counts_as_owner, sources))


def test_heartbeats_say_why_it_stays_awake(tmp_path):
    _, sleep = desktop(tmp_path, "HIBERNATE_CHECK_INTERVAL = 1\nHIBERNATE = Wanted")
    beat = requests.Heartbeat("boot", 0, Sample())
    assert sleep.wanted(at(0)) is None
    said = sleep.stamp(beat).sample.stays_awake
    assert said == "HIBERNATE gives undefined, and the machine has no Wanted"
    sleep.receive(orders.Sleep(0, "it is drained"), at(0))
    assert sleep.stamp(beat).sample.stays_awake == "it is drained"


@pytest.mark.parametrize(
    ("text", "check_s"),
    [
        ("", None),
        ("HIBERNATE_CHECK_INTERVAL = 20", None),  # as in HTCondor
        ('HIBERNATE = "RAM"', None),
        ("SLEEP_WHEN_IDLE = yes", 30),
        ("SLEEP_WHEN_IDLE = yes\nHIBERNATE_CHECK_INTERVAL = 0.5", 1),
        ("SLEEP_WHEN_IDLE = True\nHIBERNATE_CHECK_INTERVAL = 0", None),
        ("HIBERNATE = 3\nHIBERNATE_CHECK_INTERVAL = 5 * $(MINUTE)", 300),
        (f"{ALWAYS}SLEEP_WHEN_IDLE = False", None),
    ],
)
def test_sleep_is_off_until_it_is_turned_on(tmp_path, text, check_s):
    settings = DesktopSettings.of(read(tmp_path, text)).sleep
    assert (settings and settings.check_s) == check_s


@pytest.mark.parametrize(
    "line",
    [
        "HIBERNATE = True",
        'HIBERNATE = "SUSPND"',
        'HIBERNATE = ifThenElse(KeyboardIdle > 60, RAM, "NONE")',
        "HIBERNATE = KeyboardIdle > 600",
        "HIBERNATE_CHECK_INTERVAL = often",
        "SleepIdleTime = 30m",
    ],
)
def test_a_bad_setting_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=rf"line 2: {line.split()[0]}"):
        DesktopSettings.of(read(tmp_path, f"SLEEP_WHEN_IDLE = True\n{line}"))


def test_a_misspelt_name_is_warned_of(tmp_path):
    config = read(tmp_path, f'{LULLS}HIBERNATE = ifThenElse(KeybordIdle > 100, "RAM", "NONE")')
    [warning] = advice_on(config, DesktopSettings.of(config))
    assert "HIBERNATE reads KeybordIdle, which no machine has" in warning


def test_half_of_htcondors_settings_and_its_own_daemons_are_warned_of(tmp_path):
    config = read(tmp_path, 'HIBERNATE = "RAM"\nUNHIBERNATE = True')
    first, second = advice_on(config, DesktopSettings.of(config))
    assert "UNHIBERNATE has no effect" in first and "Set HIBERNATE_CHECK_INTERVAL too" in second


@pytest.mark.parametrize(
    "test",
    ["Cpus == TotalCpus", "Memory == TotalSlotMemory", "NumDynamicSlots == 0", "CanHibernate"],
)
def test_hibernate_may_read_what_htcondors_slots_have(tmp_path, test):
    rule = f'HIBERNATE = ifThenElse({test}, "RAM", "NONE")'
    _, sleep = desktop(tmp_path, f"HIBERNATE_CHECK_INTERVAL = 1\n{rule}")
    assert sleep.wanted(at(0)) == "S3"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('HIBERNATE = ifThenElse(ClockMin > 1200, "RAMM", "NONE")', 'It must give "NONE", "RAM"'),
        ('HIBERNATE = ClockDay == 0 ? "RAM" : (ClockDay == 6 ? "of" : 0)', "It must give"),
        ('Due = $(CpuIdle) && True\nHIBERNATE = $(Due) ? "RAM" : 0', "$(CpuIdle) is not defined"),
    ],
)
def test_a_mistake_deep_in_hibernate_is_named(tmp_path, lines, cause):
    with pytest.raises(InputError) as refusal:
        desktop(tmp_path, f"HIBERNATE_CHECK_INTERVAL = 1\n{lines}")
    assert cause in str(refusal.value)
