"""A thread on the active server that keeps the standby's files equal to its own."""

import math
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from typing import NoReturn

from lull_formats.errors import LullError
from lull_services.storage.error_log import ErrorLog
from lull_services.storage.folder import ServerFolder
from lull_services.storage.standby import copies, standing
from lull_services.storage.standby.peers import Peer

_REST_S = 10.0
_REST_FACTOR = 20  # times a round's length, so that many files take a bounded share of the time


class Mirror:
    def __init__(self, folder: ServerFolder) -> None:
        self._folder = folder
        self._is_due = Event()
        self._outbox_sent: object = None
        self.is_wanted = False
        self.began_s = -math.inf  # the last round that was completed, on the monotonic clock

    def hurry(self) -> None:
        self._is_due.set()

    def run_forever(self) -> NoReturn:
        errors, rest_s = ErrorLog("the standby lacks files"), _REST_S
        while True:
            self._is_due.wait(rest_s)
            self._is_due.clear()
            if not self.is_wanted:
                continue
            began_s, used_s = time.monotonic(), time.thread_time()
            try:
                self._copy_all()
                self.began_s = began_s
                errors.clear()
            except (LullError, OSError, sqlite3.Error) as error:
                errors.warn(error)
            rest_s = max(_REST_S, (time.thread_time() - used_s) * _REST_FACTOR)

    def _copy_all(self) -> None:
        folder, record = self._folder, standing.read(self._folder).record
        with closing(Peer(folder, record.standby, copies.TIMEOUT_S)) as peer:
            copies.mirror(folder, peer)
            if (outbox := (record, self._outbox_changes())) != self._outbox_sent:
                copies.send_outbox(folder, peer)
                self._outbox_sent = outbox
            if not record.in_sync:
                peer.ask("/complete", None, bool)

    def _outbox_changes(self) -> list[int]:
        times = []
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                times.append(Path(f"{self._folder.outbox}{suffix}").stat().st_mtime_ns)
        return times
