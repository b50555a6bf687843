"""Publishes the desktop's reports in order, from its own thread, whenever Redis is there."""

import threading
from collections.abc import Callable, Iterator
from itertools import groupby

from lull_events.model import requests
from lull_events.model.access import Token
from lull_events.model.requests import DesktopRequest
from lull_events.store.connection import Connection
from lull_workers.base import inbox

_PER_ROUND_TRIP = 200
# No slot waits for these reports. So they linger, and many share a sync of the server's disk.
_MAY_LINGER = (requests.Started, requests.Together)
_LINGER_S = 0.04


class ReportSender:
    def __init__(self, token: Token, on_stored: Callable[[DesktopRequest], None]) -> None:
        self._connection = Connection(token, timeout_s=10)
        self._on_stored = on_stored
        self._waiting: list[DesktopRequest] = []
        self._is_urgent = False
        self._put = self._stored = 0  # counts of reports
        self._changed = threading.Condition()

    def put(self, report: DesktopRequest) -> None:
        with self._changed:
            if isinstance(report, requests.Heartbeat):  # only the latest means anything
                self._waiting = [r for r in self._waiting if not isinstance(r, requests.Heartbeat)]
            self._waiting.append(report)
            self._put += 1
            self._is_urgent |= not isinstance(report, _MAY_LINGER)
            if self._is_urgent or len(self._waiting) == 1:
                self._changed.notify_all()

    def flush(self, timeout_s: float) -> None:
        """Waits until the reports that have been put so far are stored."""
        with self._changed:
            put = self._put
            self._changed.wait_for(lambda: self._stored >= put, timeout_s)

    def publish_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                self._changed.wait_for(lambda: self._is_urgent, _LINGER_S)
                sending = self._waiting[:_PER_ROUND_TRIP]
                del self._waiting[:_PER_ROUND_TRIP]
                self._is_urgent = bool(self._waiting)
                put = self._stored if self._waiting else self._put
            inbox.send(self._connection, list(_merged(sending)))
            for report in unpacked(sending):
                self._on_stored(report)
            with self._changed:
                self._stored = put
                self._changed.notify_all()


def _merged(reports: list[DesktopRequest]) -> Iterator[DesktopRequest]:
    """Puts neighbouring reports on queued jobs into one entry, which costs the server less."""
    for _, group in groupby(reports, lambda report: isinstance(report, _MAY_LINGER)):
        alike = list(group)
        if any(isinstance(report, requests.Together) for report in alike):
            yield requests.Together([*unpacked(alike)])  # type: ignore[list-item]
        else:
            yield from alike


def unpacked(reports: list[DesktopRequest]) -> Iterator[DesktopRequest]:
    for report in reports:
        yield from report.reports if isinstance(report, requests.Together) else [report]
