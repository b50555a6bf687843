"""Starts the tunnels' helpers."""

import logging
import subprocess
import threading

from lull_events.model.orders import OpenTunnel
from lull_workers.system import python

_MOST_PER_JOB = 16  # the web service allows fewer. This bounds those that it is yet to refuse

logger = logging.getLogger(__name__)


class TunnelHelpers:
    """The process must run in the desktop's folder."""

    def __init__(self) -> None:
        self._running: set[OpenTunnel] = set()

    def start(self, order: OpenTunnel) -> None:
        """Does not wait. An order that is repeated while its helper runs is dropped."""
        others = sum(one.job == order.job for one in self._running.copy())
        if order not in self._running and others < _MOST_PER_JOB:
            self._running.add(order)
            threading.Thread(target=self._run, args=(order,), daemon=True).start()

    def _run(self, order: OpenTunnel) -> None:
        words = (order.job, str(order.attempt), order.tunnel)
        try:
            python.start_python(str(__package__), *words, stdin=subprocess.DEVNULL).wait()
        except OSError as error:
            logger.warning("no tunnel to job %s can be opened: %s", order.job, error)
        finally:
            self._running.discard(order)
