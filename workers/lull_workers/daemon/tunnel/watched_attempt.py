"""Follows an attempt in its journal, and keeps its user told whether it is frozen."""

import time
from pathlib import Path

from lull_events.model import requests, tunnel
from lull_events.store.tunnel import Tunnel
from lull_workers.base.protocol import Key
from lull_workers.supervisor.journal import Journal


class WatchedAttempt:
    def __init__(self, key: Key, user: Tunnel) -> None:
        self.key, self.journal = key, Journal.of(Path.cwd(), *key)
        self.is_frozen = self.has_ended = False
        self._user = user
        self._size = -1
        self._repeat_at = 0.0

    def report(self) -> None:
        """Call it several times a second."""
        was_frozen = self.is_frozen
        self._read()
        if was_frozen != self.is_frozen or time.monotonic() >= self._repeat_at:
            self._user.send(tunnel.State(self.is_frozen))
            self._repeat_at = time.monotonic() + tunnel.STATE_EVERY_S

    def _read(self) -> None:
        try:
            size = self.journal.path.stat().st_size
        except OSError:
            self.has_ended = True
            return
        if size != self._size:
            self._size = size
            for update in self.journal.updates():
                if isinstance(update, requests.Paused | requests.Resumed):
                    self.is_frozen = isinstance(update, requests.Paused)
                self.has_ended = isinstance(update, requests.Ended)
