"""Sends a desktop's reports to the scheduler."""

import logging
import time
from collections.abc import Sequence

from msgspec.structs import replace

from lull_events.model import requests
from lull_events.model.requests import Request
from lull_events.store import replication
from lull_events.store.connection import Connection
from lull_formats.errors import LullError
from lull_workers.base.clock import steady_ms

_LATE_MS = 250
_RETRY_S = 0.2

logger = logging.getLogger(__name__)


def send(connection: Connection, reports: Sequence[Request]) -> int:
    """Tries until Redis has stored the reports, and returns when the last try began."""
    inbox = connection.token.principal.inbox
    has_warned = False
    while True:
        began_ms = steady_ms()
        try:
            # A report that waits in the socket of a Redis that hangs would age unnoticed.
            if any(isinstance(r, requests.Paused | requests.Resumed) for r in reports):
                connection.call("PING")
            aged = (requests.encode(_with_its_age(report)) for report in reports)
            # All or none: a later report must not get in where an earlier one did not.
            connection.transaction([("XADD", inbox, "*", requests.VERSION, text) for text in aged])
            if not all(isinstance(report, requests.Heartbeat) for report in reports):
                replication.secure(connection)
            return began_ms
        except LullError as error:
            if not has_warned:
                logger.warning("reports are waiting: %s", error)
                has_warned = True
            time.sleep(_RETRY_S)


def _with_its_age(report: Request) -> Request:
    """Adds the report's age, which needs no common clock. After a reboot the age is too short."""
    if isinstance(report, requests.Together):
        return replace(report, reports=list(map(_with_its_age, report.reports)))
    if not isinstance(report, requests.Dated) or report.clock_ms is None:
        return report
    age_ms = steady_ms() - report.clock_ms
    return replace(report, clock_ms=None, late_ms=age_ms if age_ms >= _LATE_MS else 0)
