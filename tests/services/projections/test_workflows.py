"""The workflows' view, where retention has deleted the facts behind it."""

import sqlite3
import zipfile

import msgspec

from lull_events.model import facts
from lull_events.model.facts import Logged
from lull_events.model.records import PoolState
from lull_events.model.workflows import Node
from lull_services.projections import workflows
from lull_services.projections.workflows import Workflows
from lull_services.storage import base
from tests.services.scheduler.test_workflows import graph_of

FAILED = "job 2.1 exited with 3"
NODES = [
    Node("queued", cluster=2, jobs=2),
    Node("queued", cluster=2, jobs=2, result=3, reason=FAILED),
    Node(retry=1, reason=FAILED),
    Node("pre", retry=1),
]


def filled(folder, name):
    database = sqlite3.connect(folder / name)
    database.executescript(Workflows.schema)
    with database, base.Base.opened(folder) as opened:
        Workflows(folder / name).fill(database, opened, folder)
    return database


def test_a_base_without_the_view_gives_it_its_queued_workflows_for_good(tmp_path):
    told = [
        facts.WorkflowBegan(1, graph_of(1)),
        *(facts.NodeAdvanced(1, 0, "n0", n) for n in NODES),
    ]
    logged = [Logged(position=n, at_ms=n, fact=fact) for n, fact in enumerate(told, 1)]
    base.write(tmp_path / base.NAME, PoolState(), {})
    with zipfile.ZipFile(tmp_path / base.NAME, "a") as file:
        file.writestr("workflows.json", msgspec.json.encode(logged))
    tries = workflows.read_tries(filled(tmp_path, "first"), 1, [0])[0]
    assert [(one.state, one.cause, one.job, one.ended_ms) for one in tries] == [
        ("failed", FAILED, "2.1", 4),
        ("running", "", None, None),
    ]
    base.write(tmp_path / base.NAME, PoolState(), {Workflows.name: tmp_path / "first"})
    assert workflows.read_tries(filled(tmp_path, "second"), 1, [0])[0] == tries
