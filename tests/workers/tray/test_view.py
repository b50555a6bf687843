"""What the icon says, and how the owner's form is read."""

import pytest

from lull.admin.owner_page import limits_form
from lull_formats.errors import InputError
from lull_workers.base.control_messages import Limits, Summary
from lull_workers.tray import told
from lull_workers.tray.view import Action, view_of


def desk(**values):
    return Summary("desk", "physics", **values)


@pytest.mark.parametrize(
    ("summaries", "state", "tooltip"),
    [
        ([], "off", "Lull is not running on this computer"),
        ([desk()], "idle", "No job is running"),
        ([desk(is_outside_hours=True)], "idle", "Not lent at this hour\nNo job is running"),
        ([desk(frozen=("ada", "ada", "bob"))], "frozen", "3 jobs frozen for ada and bob"),
        ([desk(running=tuple("abcde"))], "running", "5 jobs running for a, b and 3 others"),
        ([desk(running=("a\nb",))], "running", "1 job running for a b"),
        (
            [desk(paused_until_s=0), Summary("desk", "art", running=("ada",))],
            "running",
            "desk in art: 1 job running for ada\n"
            "desk in physics: Paused until you resume\ndesk in physics: No job is running",
        ),
    ],
)
def test_the_state_and_its_words(summaries, state, tooltip):
    view = view_of(summaries)
    assert (view.state, view.tooltip) == (state, tooltip)


def test_only_what_can_be_done_is_enabled():
    def enabled(*summaries):
        return {item.action for item in view_of(summaries).menu if item.is_enabled}

    assert enabled() == {Action.OPEN_PAGE}
    assert enabled(desk()) == set(Action) - {Action.RESUME}
    assert enabled(desk(), desk(paused_until_s=0)) == set(Action)


def test_a_notice_is_told_once_and_only_if_that_can_be_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("LULL_HOME", str(tmp_path / "home"))
    outcomes = [False, True]
    results = [told.once("welcome", "hello", lambda: outcomes.pop(0)) for _ in range(3)]
    assert results == [False, True, True]
    (tmp_path / "file").touch()
    monkeypatch.setenv("LULL_HOME", str(tmp_path / "file/home"))
    assert told.once("welcome", "hello", pytest.fail)


@pytest.mark.parametrize(
    "limits",
    [
        Limits(),
        Limits("18:00-08:00", 3, 1000),
        Limits("22:15-06:00, Mon, Sun", None, 1),
        Limits("18:00-24:00", 1, 2**20),
        Limits("Mon-Fri 18:00-08:00, Sat-Sun", 1, 4097),
    ],
)
def test_saving_the_form_untouched_changes_nothing(limits):
    assert limits_form.limits_of(limits_form.fields_of(limits)) == limits


@pytest.mark.parametrize(
    "fields",
    [
        {"cpus": "1.5"},
        {"cpus": "-1"},
        {"memory": "1e999"},
        {"memory": "nan"},
        {"when": "daily", "to": "18:00"},
        {"when": "daily", "from": ""},
        {"when": "written"},
    ],
)
def test_a_bad_field_is_refused(fields):
    with pytest.raises(InputError):
        limits_form.limits_of(limits_form.fields_of(Limits()) | fields)
