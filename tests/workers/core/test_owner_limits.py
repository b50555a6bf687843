"""The owner's hours, CPUs and memory, and the core time that the desktop gives."""

import time
from datetime import datetime

import pytest

from lull_events.model import orders
from lull_formats.config import DesktopSettings, desktop_config
from lull_formats.errors import InputError
from lull_workers.base.control_messages import Given, Limits
from lull_workers.base.pause_end import seconds_until_tomorrow
from lull_workers.core import explain, owner_limits
from lull_workers.owner.given_time import GivenTime
from lull_workers.owner.saved_limits import SavedLimits
from tests.workers.core.test_worker_state_policies import LEASE, MONDAY_NOON, SITUATION_3, Scenario

DETECTED = {"DETECTED_CPUS": "16", "DETECTED_MEMORY": "8000"}
BOUNDS = "NUM_CPUS = 8\nOWNER_MIN_CPUS = 2\nOWNER_MIN_MEMORY = 1000\nOWNER_MIN_HOURS = 01:00-05:00"


def settings_of(config, folder):
    (folder / "desk.conf").write_text(config)
    return DesktopSettings.of(desktop_config("Personal", [folder / "desk.conf"], {}, DETECTED))


def limited(config, folder, **limits):
    desk, settings = Scenario(config, folder), settings_of(config, folder)
    SavedLimits(folder).choose(Limits(**limits))
    desk.state.configure(SavedLimits(folder).apply(settings.ad, settings))
    return desk


@pytest.mark.parametrize(
    ("limits", "refusal"),
    [
        (Limits(), None),
        (Limits("18:00-08:00, Sat, Sun", 2, 1000), None),
        (Limits("Mon-Fri 00:00-05:00, Sat-Sun", 8, 8000), None),
        (Limits(cpus=1), "the administrator asks for at least 2 CPUs."),
        (Limits(cpus=-3), "the administrator asks for at least 2 CPUs."),
        (Limits(cpus=9), "this desktop lends at most 8 CPUs."),
        (Limits(memory_mb=999), "the administrator asks for at least 1000 MB of memory."),
        (Limits(memory_mb=8001), "this desktop lends at most 8000 MB of memory."),
        (Limits("Mon-Sat"), "the administrator asks for the hours 01:00-05:00."),
        (Limits("01:00-04:59"), "the administrator asks for the hours 01:00-05:00."),
        (Limits("true || 1"), "'true || 1' is not a span of time"),
        (Limits("Mon-\nSun"), "one line"),
        (Limits("Mon-Sun," * 50), "at most 300 characters"),
    ],
)
def test_the_administrator_bounds_the_choice(tmp_path, limits, refusal):
    settings = settings_of(BOUNDS, tmp_path)
    said = owner_limits.refusal(limits, settings.owner_bounds, settings.ad)
    assert said is None if refusal is None else refusal in said


@pytest.mark.parametrize(
    ("hours", "is_refused"), [("", False), ("05:59-17:00", False), ("06:00-18:00", True)]
)
def test_hours_that_are_never_allowed_are_refused(tmp_path, hours, is_refused):
    settings = settings_of("ALLOWED_HOURS = 18:00-06:00", tmp_path)
    said = owner_limits.refusal(Limits(hours), settings.owner_bounds, settings.ad)
    assert "allows only 18:00-06:00" in said if is_refused else said is None


@pytest.mark.parametrize(
    "line", ["OWNER_MIN_CPUS = 0", "OWNER_MIN_MEMORY = lots", "OWNER_MIN_HOURS = nights"]
)
def test_a_bad_bound_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=r"desk\.conf, line 1"):
        settings_of(line, tmp_path)


def test_new_bounds_widen_an_old_choice_for_as_long_as_they_hold(tmp_path):
    (saved := SavedLimits(tmp_path)).choose(chosen := Limits("Sat", 1, 600))
    strict, lax = settings_of(BOUNDS, tmp_path), settings_of("", tmp_path)
    assert saved.apply(strict.ad, strict)["Cpus"] == "2"
    assert saved.status.in_force == Limits("Sat, 01:00-05:00", 2, 1000)
    assert "01:00-05:00 and at least 2 CPUs and at least 1000 MB" in saved.status.overruled
    saved.apply(lax.ad, lax)
    assert (saved.status.in_force, saved.status.overruled) == (chosen, "")


@pytest.mark.parametrize("content", [b"", b'{"cpus": "x"}', b'{"hours": "never"}'])
def test_a_damaged_file_of_limits_is_reported(tmp_path, caplog, content):
    (tmp_path / "owner-limits.json").write_bytes(content)
    settings = settings_of("", tmp_path)
    assert SavedLimits(tmp_path).apply(settings.ad, settings) == settings.ad
    assert "cannot be read" in caplog.text


def test_a_limit_never_lends_more_than_the_policy(tmp_path):
    desk = limited(SITUATION_3, tmp_path, cpus=4)
    assert desk.state.cpus_lent(desk.now) == 4
    assert desk.type().state.cpus_lent(desk.now) == 2
    assert limited("NUM_CPUS = 3", tmp_path, cpus=4).state.cpus_lent(desk.now) == 3
    assert not limited("ALLOWED_HOURS = Sun", tmp_path, hours="Mon").starts()


def test_outside_the_owners_hours_jobs_freeze_and_none_starts(tmp_path):
    desk = limited("", tmp_path, hours="Mon 11:00-13:00")
    assert desk.starts() and desk.wait(3599).frozen == [False]
    assert desk.wait(1).frozen == [True] and desk.reason() == "owner hours"
    assert not desk.starts()
    assert "hours that you have chosen" in explain.status(desk.state, desk.now).why


def start(desk, job, user, cpus=1, memory_mb=1):
    ad = {"Cmd": '"/bin/sim"', "JobUniverse": "5", "Owner": f'"{user}"'}
    slot = len(desk.state.attempts) + 1
    order = orders.StartJob(job, 1, slot, cpus, memory_mb, ad, {}, LEASE)
    desk.state.handle_order(order, desk.now)


def test_less_memory_evicts_the_youngest_jobs_that_do_not_fit(tmp_path):
    desk = Scenario("", tmp_path)
    for job, memory_mb in {"1.0": 3000, "2.0": 3000, "3.0": 1000}.items():
        start(desk.wait(), job, "ada", memory_mb=memory_mb)
    attempts, limits = desk.state.attempts.values(), Limits(memory_mb=4000)
    [order] = owner_limits.evictions(attempts, limits)
    assert order.job == "2.0"
    desk.state.handle_order(order, desk.now)
    assert not list(owner_limits.evictions(attempts, limits))


def test_given_time_counts_when_jobs_ran_and_on_how_many_cpus(tmp_path):
    desk = Scenario(SITUATION_3, tmp_path)
    given = GivenTime(tmp_path, desk.now)

    def run(*seconds, typing=False, **sample):
        for step in seconds:
            (desk.type() if typing else desk).wait(step, **sample)
            given.count(desk.state.attempts.values(), desk.state.confined_to, desk.now)

    start(desk, "1.0", "ada", cpus=3)
    start(desk, "2.0", "bob")
    run(*[1] * 100)
    run(*[1] * 800, paused=True)
    run(3600, paused=False)  # asleep
    run(*[1] * 8, typing=True)  # on two CPUs
    given.save(desk.now, at_once=True)

    given = GivenTime(tmp_path, desk.now)
    first = given.during(MONDAY_NOON, MONDAY_NOON + 900)
    assert first == Given({"ada": 300_000, "bob": 100_000}, 416_000)
    assert given.during(MONDAY_NOON + 900, 2**40).core_ms == {"ada": 12_000, "bob": 4000}


@pytest.mark.parametrize(
    ("now", "hours"),
    [("2027-01-04 15:00", 17), ("2027-01-04 07:00", 25), ("2027-03-27 15:00", 16)],
)
def test_tomorrow_is_eight_in_the_morning_whatever_the_clocks_do(monkeypatch, now, hours):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        seconds = seconds_until_tomorrow(datetime.fromisoformat(now))
    time.tzset()
    assert seconds // 60 == hours * 60
