"""The board of a whole pool. `python -m lull_dashboards.pool` prints pool.json.

It uses the classic board model, although the SDK prefers v2: that is the one grafana-api saves.
"""

import json
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
    StackingMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableOption,
    VariableRefresh,
)

from lull_events import metrics

_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_POOL = 'instance=~"$pool"'


def board(source: VariableOption | None = None) -> dict[str, Any]:
    """As Grafana's JSON. `source` is the data source that is chosen when the board opens."""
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
    built = (
        dashboard.Dashboard("Lull pool")
        .uid("lull-pool")
        .tags(["lull"])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(sources)
        .with_variable(pools)
    )
    panels: tuple[stat.Panel | timeseries.Panel, ...] = (
        _now("Running jobs", f'sum({metrics.JOBS}{{{_POOL}, state="running"}})'),
        _now("Waiting jobs", f'sum({metrics.JOBS}{{{_POOL}, state="idle"}})'),
        _now("Held jobs", f'sum({metrics.JOBS}{{{_POOL}, state="held"}})'),
        _now("Machines online", f'sum({metrics.MACHINES}{{{_POOL}, state!="offline"}})'),
        _by_state("Jobs by state", metrics.JOBS),
        _by_state("Machines by state", metrics.MACHINES),
        _over_time("Facts in the log", f"{metrics.LOG_POSITION}{{{_POOL}}}", "{{instance}}"),
        # The position is a gauge, for which rate() is not meant.
        _over_time(
            "Log growth, in facts per second",
            f"deriv({metrics.LOG_POSITION}{{{_POOL}}}[$__rate_interval])",
            "{{instance}}",
        ),
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number).datasource(_SOURCE).unit("short"))
    encoded: dict[str, Any] = json.loads(JSONEncoder().encode(built.build()))
    return encoded


def _now(title: str, query: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .span(6)
        .height(4)
        .color_mode(BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        # Instant, or a pool that is down would go on showing its last figure.
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
    )


def _by_state(title: str, metric: str) -> timeseries.Panel:
    return (
        _over_time(title, f"sum by (state) ({metric}{{{_POOL}}})", "{{state}}")
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .fill_opacity(40)
        .decimals(0)
    )


def _over_time(title: str, query: str, series: str) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True)
    return (
        timeseries.Panel()
        .title(title)
        .span(12)
        .height(9)
        .min(0)
        .legend(legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(series))
    )


if __name__ == "__main__":
    print(json.dumps(board(), indent=2, sort_keys=True))
