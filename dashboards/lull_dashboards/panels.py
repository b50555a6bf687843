"""The few shapes of board and panel that all of Lull's boards are made of.

They use the classic board model, although the SDK prefers v2: that is the one grafana-api saves.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
    StackingMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    FieldColorModeId,
    VariableOption,
    VariableRefresh,
)

from lull_events.model import metrics

_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
# That of Grafana 11.5. Grafana migrates boards only upwards, and these use nothing newer.
_SCHEMA_VERSION = 40
_METRIC = re.compile(r"\b(lull_\w+)(?:\{(.*?)\})?")

Panel: TypeAlias = stat.Panel | timeseries.Panel | bargauge.Panel


def board(
    name: str, since: str, panels: Sequence[Panel], source: VariableOption | None
) -> dict[str, Any]:
    """A board as Grafana's JSON. `source` is the data source that it opens with."""
    sources = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    if source:
        sources.current(source)
    pools = (
        dashboard.QueryVariable("pool")
        .label("Pool")
        .datasource(_SOURCE)
        .query(f"label_values({metrics.LOG_POSITION}, instance)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
    )
    others = dashboard.DashboardLink("Lull").type(DashboardLinkType.DASHBOARDS).tags(["lull"])
    built = (
        dashboard.Dashboard(f"Lull {name}")
        .uid(f"lull-{name}")
        .tags(["lull"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True))
        .with_variable(sources)
        .with_variable(pools)
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number).datasource(_SOURCE))
    encoded: dict[str, Any] = json.loads(JSONEncoder().encode(built.build()))
    # The SDK places every link in a menu, in which Grafana shows no list of boards.
    del encoded["links"][0]["placement"]
    return encoded | {"schemaVersion": _SCHEMA_VERSION}


def _target(query: str, index: int = 0) -> prometheus.Dataquery:
    """A query, with every metric narrowed to the pools that the board's menu has chosen."""

    def narrowed(found: re.Match[str]) -> str:
        labels = ", ".join(filter(None, ('instance=~"$pool"', found[2])))
        return f"{found[1]}{{{labels}}}"

    return prometheus.Dataquery().ref_id(chr(ord("A") + index)).expr(_METRIC.sub(narrowed, query))


def _named(label: str) -> str:
    return f"{{{{{label}}}}}"


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title: str, query: str, unit: str = "short") -> stat.Panel:
    """A panel with one number, a quarter of a row wide."""
    return (
        stat.Panel()
        .title(title)
        .span(6)
        .height(4)
        .unit(unit)
        .color_mode(BigValueColorMode.NONE)
        .reduce_options(_last_value())
        # Instant, or a pool that is down would go on showing its last figure.
        .with_target(_target(query).instant())
    )


def bars(title: str, query: str, label: str, unit: str = "short") -> bargauge.Panel:
    """A panel with the ten largest values, each named by that label, half a row wide."""
    return (
        bargauge.Panel()
        .title(title)
        .span(12)
        .height(9)
        .unit(unit)
        .min(0)
        # Without this, Grafana hides the name of a bar that is alone.
        .display_name(f"${{__field.labels.{label}}}")
        .orientation(VizOrientation.HORIZONTAL)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .reduce_options(_last_value())
        .with_target(
            _target(f"sort_desc(topk(10, {query}))").instant().legend_format(_named(label))
        )
    )


def lines(title: str, queries: dict[str, str], unit: str = "short") -> timeseries.Panel:
    """A chart, half a row wide. Its queries are given by their series' names."""
    legend = common.VizLegendOptions().show_legend(True)
    panel = (
        timeseries.Panel()
        .title(title)
        .span(12)
        .height(9)
        .unit(unit)
        .min(0)
        .legend(legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM))
    )
    for index, (series, query) in enumerate(queries.items()):
        panel.with_target(_target(query, index).legend_format(series))
    return panel


def stacked(title: str, label: str, query: str, unit: str = "short") -> timeseries.Panel:
    return (
        lines(title, {_named(label): f"sum by ({label}) ({query})"}, unit)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .fill_opacity(40)
    )
