"""What becomes of the clauses that submission adds, when `requirements` is edited."""

import pytest

from lull.submit.submission import here
from lull_formats import classad
from lull_formats.clauses import split
from lull_formats.errors import InputError
from lull_formats.submit import edits
from tests.formats.submit.recorded_submits import submit


def submitted(folder, lines):
    return submit(folder, f"executable = prog\n{lines}\nqueue\n").ads.cell("Requirements", 0)


def edited(before, own):
    commands = {"requirements": own}
    job = dict.fromkeys(edits.attributes_needed(commands), before)
    return edits.edited(commands, job, here())[0]["Requirements"]


def clauses_of(text):
    return sorted(map(classad.unparse, split(classad.parse(text).tree)))


@pytest.mark.parametrize("own", ["", "requirements = TARGET.A && (TARGET.B || TARGET.C)"])
@pytest.mark.parametrize(
    "line",
    [
        "",
        "container_image = docker://debian",
        "software_environment = requirements.txt",
        "want_job_networking = false",
        '+PreCmd = "prog"',
        "request_fpga = 2",
        "request_gpus = 1\ncuda_version = 11.2",
    ],
)
def test_an_edit_gives_what_a_submission_would(tmp_path, line, own):
    (tmp_path / "requirements.txt").write_text("numpy\n")
    twice = edited(edited(submitted(tmp_path, f"{line}\n{own}"), "TARGET.D"), "TARGET.E")
    wanted = submitted(tmp_path, f"{line}\nrequirements = TARGET.E")
    assert clauses_of(twice) == clauses_of(wanted)


def test_nothing_is_kept_of_requirements_that_were_replaced_whole(tmp_path):
    wanted = submitted(tmp_path, "requirements = TARGET.E")
    assert edited("TARGET.A && TARGET.B && TARGET.C", "TARGET.E") == wanted


def test_a_parallel_job_is_refused_for_its_universe(tmp_path):
    with pytest.raises(InputError, match="line 3: universe"):
        submitted(tmp_path, "machine_count = 4\nuniverse = parallel")
