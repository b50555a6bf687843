"""The views in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import Response

from lull_events import metrics, views
from lull_events.records import PoolState, Status
from lull_formats import classad
from lull_services.web.calls import Call

_JOB_STATES: tuple[Status, ...] = ("idle", "running", "suspended", "held", "removed")
_MACHINE_STATES = ("owner", "unclaimed", "claimed", "preempting", "drained", "offline")


class _Pool(Collector):
    def __init__(self, state: PoolState, machine_states: list[str]) -> None:
        self._state = state
        self._machine_states = machine_states

    def collect(self) -> Iterator[GaugeMetricFamily]:
        tallies = self._state.tallies().values()
        jobs = GaugeMetricFamily(metrics.JOBS, "Jobs in the queue", labels=["state"])
        for status in _JOB_STATES:
            jobs.add_metric([status], sum(tally[status] for tally in tallies))
        yield jobs

        counts = Counter(state.lower() for state in self._machine_states)
        counts["offline"] = sum(not machine.online for machine in self._state.machines.values())
        machines = GaugeMetricFamily(metrics.MACHINES, "Desktops of the pool", labels=["state"])
        for state in _MACHINE_STATES:
            machines.add_metric([state], counts[state])
        yield machines

        yield GaugeMetricFamily(metrics.LOG_POSITION, "Facts in the log", self._state.position)


def exposition(call: Call) -> Response:
    view = views.read_pool(call.connection)
    states = [classad.string_in(ad["State"]) for ad in view.machine_ads()]
    return Response(generate_latest(_Pool(view.state, states)), media_type=CONTENT_TYPE_LATEST)


ROUTES = {"/metrics": exposition}
