"""The board against its JSON, the pool's metrics and Grafana's schemas."""

import json
import re
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from grafana_foundation_sdk.models.dashboard import VariableOption
from prometheus_client.parser import text_string_to_metric_families

from lull_dashboards.pool import board
from lull_events.records import PoolState
from lull_services.web.metrics import exposition

SCHEMAS = Path(__file__).parents[3] / "shared" / "oracles" / "grafana"
PROMQL = {"sum", "by", "deriv", "label_values", "instance", "state"}


def test_the_json_is_current():
    stored = json.loads((files("lull_dashboards") / "pool.json").read_text())
    assert stored == board(), (
        "python -m lull_dashboards.pool > dashboards/lull_dashboards/pool.json"
    )


def test_queries_use_only_what_the_web_service_exports():
    families = text_string_to_metric_families(exposition(PoolState(), []).decode())
    samples = [sample for family in families for sample in family.samples]
    queries = [target["expr"] for panel in board()["panels"] for target in panel["targets"]]
    queries.append(board()["templating"]["list"][1]["query"])
    used = set()
    for query in queries:
        (metric,) = set(re.findall(r"\w+", re.sub(r"\{.*?\}|\[.*?\]", "", query))) - PROMQL
        used.add(metric)
        states = {sample.labels.get("state") for sample in samples if sample.name == metric}
        assert states, query
        assert set(re.findall(r'state!?="(\w+)"', query)) <= states, query
        assert "state" not in query or None not in states, query
    assert used == {"lull_jobs", "lull_machines", "lull_log_position"}


def test_panels_fill_three_rows():
    places = [(panel["gridPos"]["y"], panel["gridPos"]["x"]) for panel in board()["panels"]]
    assert places == [(0, 0), (0, 6), (0, 12), (0, 18), (4, 0), (4, 12), (13, 0), (13, 12)]


def validate(value, file, definition):
    definitions = json.loads((SCHEMAS / f"{file}.jsonschema.json").read_text())["definitions"]
    schema = {"$ref": f"#/definitions/{definition}", "definitions": definitions}
    jsonschema.Draft7Validator(schema).validate(value)


@pytest.mark.skipif(not SCHEMAS.is_dir(), reason="Grafana's schemas are not beside the checkout")
@pytest.mark.parametrize("source", [None, VariableOption(text="Lull", value="lull-prometheus")])
def test_the_board_fits_grafanas_schemas(source):
    validate(board(source), "dashboard", "Dashboard")
    for panel in board(source)["panels"]:
        validate(panel["options"], panel["type"], "Options")
        if panel["type"] == "timeseries":
            validate(
                panel["fieldConfig"]["defaults"].get("custom", {}), "timeseries", "FieldConfig"
            )
        for target in panel["targets"]:
            validate(target, "prometheus", "Dataquery")
