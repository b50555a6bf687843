"""`+Environment` is as secret as the command `environment`."""

import msgspec
import pytest

from lull_formats.errors import InputError
from lull_formats.submit import Description, Options, Submitter


@pytest.fixture
def expand(tmp_path):
    def expand(text="", **options):
        here = Submitter(tmp_path, {"MINE": "1"}, "X86_64", "LINUX", "lab")
        text = text and f"shell = true\n{text}\nqueue\n"
        return Description(text, "job.sub", here, Options(**options)).expand(1)

    return expand


@pytest.mark.parametrize("name", ["+Environment", "MY.Environment", "+ENVIRONMENT"])
def test_it_reaches_the_job_and_neither_the_ad_nor_what_is_kept(expand, name):
    made = expand(f'key = hunter2\n{name} = "A=$(key) B=\'hunter3 \\"x\\"\' N=$(Process)"')
    assert made.environments.row(0) == {"A": "hunter2", "B": 'hunter3 "x"', "N": "0"}
    assert not made.warnings
    assert b"hunter" not in msgspec.json.encode([made.ads, made.keep()])


def test_it_takes_the_place_of_the_commands(expand):
    made = expand('+Environment = "A=1"\ngetenv = true\nenvironment = B=hunter2')
    assert made.environments.row(0) == {"A": "1"}
    assert ["takes the place of" in warning for warning in made.warnings] == [True, True]
    assert b"hunter" not in msgspec.json.encode(made.keep())


def test_a_rerun_asks_for_its_values_again(expand):
    kept = expand('getenv = true\n+Environment = "A=secret N=$(Process)"').keep()
    with pytest.raises(InputError, match="lack their value for A"):
        expand(repeated=kept)
    assert expand(repeated=kept, commands={"A": "2"}).environments.row(0) == {"A": "2", "N": "0"}
    changes = {"environment": "B=3", "getenv": "false"}
    assert expand(repeated=kept, commands=changes).environments.row(0) == {"B": "3"}


def test_an_items_value_stays_one_value(expand):
    value = 'it\'s "two" B=words\\'
    commands = {"shell": "true", "+Environment": '"A=$(x)"'}
    made = expand(commands=commands, items=[{"x": value}], queue="1")
    assert made.environments.row(0) == {"A": value}


@pytest.mark.parametrize("text", ["5", 'strcat("A=", Owner)', '"A"', "A=1"])
def test_a_bad_value_is_refused(expand, text):
    with pytest.raises(InputError, match=r"line 2: \+Environment"):
        expand(f"+Environment = {text}")


def test_the_old_attribute_gets_a_warning(expand):
    assert "line 2: +Env sets no variables" in expand('+Env = "A=1"').warnings[0]
