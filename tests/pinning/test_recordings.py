"""The simulator against what Slurm 24.11 did."""

import json
from pathlib import Path

import pytest

from lull_pinning import command_line, refusals
from lull_pinning.comparison import Observation, TaskMask, compare
from lull_pinning.errors import Refusal
from lull_pinning.presets import PRESETS, preset
from lull_pinning.readers import json_form
from lull_pinning.simulation import simulate

DATA = Path(__file__).parents[1] / "data" / "pinning"
TOPOLOGIES = json.loads((DATA / "topologies.json").read_text())
CASES = [json.loads(line) for line in (DATA / "cases.jsonl").read_text().splitlines()]


def test_every_recording_is_used():
    assert len(CASES) == 600
    assert {case["topology"] for case in CASES} == set(PRESETS) == set(TOPOLOGIES)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_the_recorded_machine(name):
    recorded = {key: value for key, value in TOPOLOGIES[name].items() if key != "note"}
    assert json_form.to_dict(preset(name)) == recorded | {"offline": []}
    assert json_form.from_dict(name, TOPOLOGIES[name]) == preset(name)


@pytest.mark.parametrize("name", PRESETS)
def test_masks_nodes_and_refusals_are_slurms(name):
    topology = preset(name)
    for case in (case for case in CASES if case["topology"] == name):
        try:
            placement = simulate(topology, case["args"], case.get("nodes", 1))
        except Refusal as refusal:
            assert refusal.reason == case.get("reason"), case["args"]
        else:
            masks = [int(mask, 16) for mask in case.get("masks", [])]
            assert placement.masks == masks, case["args"]
            assert placement.task_nodes == case.get("task_nodes", [0] * len(masks)), case["args"]


def test_without_ntasks_the_tasks_and_the_kind_of_refusal_are_slurms():
    for case in map(json.loads, (DATA / "without-ntasks.jsonl").read_text().splitlines()):
        tasks = enumerate(zip(case.get("masks", []), case.get("task_nodes", []), strict=True))
        seen = [TaskMask(task, int(mask, 16), node=node) for task, (mask, node) in tasks]
        observed = Observation(seen, case.get("error", ""))
        found = compare("node", preset("small-2x4x2"), case["args"], observed, case["nodes"])
        assert found.verdict == "equal", case["args"]


@pytest.mark.parametrize("file", ["per-node.jsonl", "passed-over.jsonl", "scripts.jsonl"])
def test_lines_of_job_scripts_are_placed_or_refused_as_by_slurm(file):
    for case in map(json.loads, (DATA / file).read_text().splitlines()):
        topology = preset(case["topology"])
        try:
            args = case.get("args") or command_line.read_text(case["script"]).on(topology).flags
            placement = simulate(topology, args, case.get("nodes"))
        except Refusal as refusal:
            assert refusal.reason in refusals.reasons(case.get("error", "")), case
        else:
            found = [*map(hex, placement.masks)], placement.task_nodes
            assert found == (case.get("masks"), case.get("task_nodes")), case
