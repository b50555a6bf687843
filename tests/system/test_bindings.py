"""One program runs on HTCondor with its own bindings, and under `lull compat`."""

import json
import sys
from functools import cache
from pathlib import Path

import pytest

from lull_formats.joblog import Place, Used, Writer
from tests import real_htcondor
from tests.programs import from_conda_forge
from tests.tool_venvs import programs_of

PROGRAM = (Path(__file__).parent / "bindings_program.py").read_text()
TOPICS = {
    "htcondor2": "enums ads descriptions submitting querying running spooling events collector",
    "htcondor": "old_ads old_submitting",
}

pytestmark = pytest.mark.timeout(600)


def every_event():
    job, place, used = (
        Writer(5, 0, 1_700_000_000),
        Place("desk", 1, 1, 100),
        Used(3, 1, 2, 50, 7, 8),
    )
    events = [
        *(job.submitted("host"), job.executing(place), job.started_input(place)),
        *(job.finished_input(), job.started_output(), job.finished_output()),
        *(job.suspended(2), job.unsuspended(), job.checkpointed("why", 5, used), job.note("hi")),
        *(job.evicted("why", place, used), job.evicted("why", place, used, checkpointed=True)),
        *(job.requeued(1, None, "again", place, used), job.requeued(None, 9, "again", place, used)),
        *(job.terminated(3, None, place, used, used), job.terminated(None, 9, place, used, used)),
        *(job.up_to_date(), job.aborted('a "b"'), job.held("Code 9", 1, 2), job.released("z")),
    ]
    return "".join(events)


def outcome(site, *command):
    site.write("written.log", every_event())
    program = site.write("program.py", PROGRAM)
    return json.loads(site.run(*command[:-1], program, command[-1]).stdout)


@pytest.fixture(scope="module")
def on_htcondor():
    pythons = {module: programs_of(module) / "python" for module in TOPICS}
    with real_htcondor.started() as htcondor:
        return {module: outcome(htcondor, python, module) for module, python in pythons.items()}


@pytest.fixture(scope="module")
def on_lull(_running_site):
    @cache
    def run(module, venv):
        python = sys.executable if venv == "Lull's" else programs_of(module) / "python"
        if venv == "3.9":
            python = from_conda_forge("python=3.9") / "bin/python"
        _running_site.empty_queue()
        return outcome(_running_site, "lull", "compat", "--", python, module)

    return run


@pytest.mark.parametrize("venv", ["Lull's", "another"])
@pytest.mark.parametrize(
    ("module", "topic"), [(module, one) for module in TOPICS for one in TOPICS[module].split()]
)
def test_the_same_comes_out(on_htcondor, on_lull, module, topic, venv):
    assert on_lull(module, venv)[topic] == on_htcondor[module][topic] != {}


@pytest.mark.parametrize("module", TOPICS)
def test_in_the_oldest_python_and_without_any_package(on_htcondor, on_lull, module):
    for topic in set(TOPICS[module].split()) - {"events"}:  # Python 3.9 prints enums otherwise
        assert on_lull(module, "3.9")[topic] == on_htcondor[module][topic]
