"""PreCmd, PostCmd, checkpoint_destination and erase_output_and_error_on_restart at submission."""

import pytest

from lull_formats import classad
from lull_formats.errors import InputError
from lull_formats.submit import pre_and_post
from tests.formats.submit.recorded_submits import submit

DESTINATION = "checkpoint_destination = s3://bucket/c"


def submitted(folder, lines):
    return submit(folder, f"executable = prog\n{lines}\nqueue\n")


def test_the_attributes_are_htcondors(tmp_path):
    lines = f"{DESTINATION}\ncheckpoint_exit_code = 85\nerase_output_and_error_on_restart = False"
    ad = submitted(tmp_path, lines).ads.row(0)
    assert ad["CheckpointDestination"] == '"s3://bucket/c"'
    assert ad["EraseOutputAndErrorOnRestart"] == "false"


@pytest.mark.parametrize(
    ("line", "is_needed"),
    [('+PreCmd = "a"', True), ('MY.postcmd = "a"', True), ("+PreCmd = undefined", False)],
)
def test_a_command_needs_a_desktop_that_runs_it(tmp_path, line, is_needed):
    requirements = submitted(tmp_path, line).ads.cell("Requirements", 0)
    assert ("HasPreAndPostCmd" in requirements) == is_needed


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("+PreCmd = setup.sh", "not a string"),
        ("+PostArguments = 3", "PostArguments cannot be"),
        ('+PreArguments = "\'a"', "never closed"),
        ('+PreEnvironment = "A"', "sets no variable"),
        ('+PreArgs = "$$(Name)"', "cannot expand"),
        ('+SuccessPreExitCode = "0"', "whole number"),
        ('+PreCmd = "a"\nuniverse = standard', "CRIU"),
        ('+PostCmd = "a"\nrequirements = OpSys == "WINDOWS"', "only on Linux"),
        ("+EraseOutputAndErrorOnRestart = NumJobStarts > 2", "true or false"),
        ("checkpoint_destination = /a/folder", "not a URL"),
        ('+CheckpointDestination = "/a/folder"', "not a URL"),
        ('+CheckpointDestination = "https://a:b@host/"', "secret"),
        ("checkpoint_destination = osdf:///a", "cannot transfer"),
        (f"{DESTINATION}\nshould_transfer_files = NO", "needs file transfer"),
        (f"{DESTINATION}\ncheckpoint = true", "CRIU"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(tmp_path, lines, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        submitted(tmp_path, lines)


def test_a_destination_without_checkpoints_gets_a_warning(tmp_path):
    (warning,) = submitted(tmp_path, DESTINATION).warnings
    assert "no effect without checkpoint_exit_code" in warning


@pytest.mark.parametrize(
    ("given", "success"),
    [
        ({}, None),
        ({"BySignal": "true"}, None),
        ({"Code": "3"}, 3),
        ({"Signal": "9"}, 0),
        ({"Code": "3", "Signal": "9", "BySignal": "true"}, -9),
    ],
)
def test_success_is_read_as_htcondors_starter_reads_it(given, success):
    ad = {f"SuccessPreExit{part}": text for part, text in given.items()} | {"PreCmd": '"a"'}
    assert pre_and_post.command_of("Pre", classad.parse_attributes(ad)).success == success
