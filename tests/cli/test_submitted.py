"""The records by which a machine with an agent knows what was submitted on it."""

import os

import pytest
from msgspec.structs import replace

from lull.client.agent_folder import AgentFolder
from lull.client.submitted import Submitted
from lull.submit import dag_files, submission
from lull_events.model import requests
from lull_events.model.workflows import Chore
from lull_formats import classad
from lull_formats.table import Table
from lull_formats.transfer.plans import Destination

JOBS = Table(3, {"Iwd": '"/work"'}, patterns={"Out": ['"out.', '"']})


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    monkeypatch.setenv("LULL_HOME", str(tmp_path))
    return Submitted(AgentFolder("lab"))


def place(proc, **changed):
    return Destination.of(classad.LazyAd(JOBS.row(proc) | changed))


def test_files_go_only_where_their_own_job_was_told_here(submitted):
    submitted.add(7, requests.Submit(JOBS))
    submitted.add_edit(["7.1", "8"], {"ERR": '"said"'})
    assert submitted.allowing("7.1", place(1)) and submitted.allowing("7.1", place(1, Err='"said"'))
    assert not submitted.allowing("7.2", place(2, Err='"said"'))
    assert not submitted.allowing("7.2", place(1))
    assert not submitted.allowing("7.3", place(3)) and not submitted.allowing("8.1", place(1))


def test_a_workflow_keeps_to_its_own_scripts_environment_and_folder(submitted, tmp_path):
    (file := tmp_path / "x.dag").write_text("JOB A a.sub\nSCRIPT PRE A pre.sh\n")
    request = dag_files.prepared(str(file), submission.here(), dag_files.DagOptions()).request
    submitted.add(7, request)
    given = (request.ads.row(0), "cy", request.environments.row(0), request.plan.recipes[0])
    own, record = Chore("7.0.0.pre", 7, "pre", *given, macros={"JOB": "A"}), submitted.get(7)
    assert record.as_submitted(replace(own, ad=own.ad | {"Iwd": '"/elsewhere"'})) == own
    for change in (
        {"recipe": own.recipe.replace("pre.sh", "other.sh")},
        {"environment": own.environment | {"BASH_ENV": "other.sh"}},
        {"description": "queue"},
        {"macros": {"JOB": "B"}},
    ):
        assert record.as_submitted(replace(own, **change)) is None


def test_a_record_is_kept_while_its_cluster_is_queued_or_recent(submitted, tmp_path):
    for cluster in (1, 2):
        submitted.add(cluster, requests.Submit(JOBS))
    for file in tmp_path.glob("**/submitted/*"):
        os.utime(file, (0, 0))
    submitted.add(3, requests.Submit(JOBS))
    submitted.prune(queued={2})
    assert [submitted.has(cluster) for cluster in (1, 2, 3)] == [False, True, True]
