"""Sends what is new in a job's files. They are opened and read with the job's rights."""

import os
import sys
from typing import BinaryIO

from lull_events.model.job_files import Paths
from lull_events.model.tunnel import STATE_EVERY_S, Done, Failed, Follow, Followed, Look, Output
from lull_events.store.tunnel import Tunnel
from lull_formats import tail
from lull_workers.daemon.tunnel.watched_attempt import WatchedAttempt
from lull_workers.supervisor.journal import JobFiles
from lull_workers.system import accounts
from lull_workers.transfer import file_ends

_POLL_S = 0.25


class _FollowedFile:
    def __init__(self, index: int, wanted: Followed, files: JobFiles) -> None:
        self.name = os.fsdecode(wanted.name)
        streams = {"output": files.stdout, "error": files.stderr}
        self.path = streams.get(wanted.stream or "") or os.path.join(files.folder, self.name)
        self._index, self._position = index, wanted.position
        self._file: BinaryIO | None = None

    def send_new(self, user: Tunnel, may_be_missing: bool) -> None:
        try:
            self._reopen()
        except FileNotFoundError:  # one that is still open has the last of a job's output
            if not may_be_missing:
                raise
        if self._file:
            for offset, data in tail.unread(self._file, self._position):
                self._position = self._position.after(offset, data)
                user.send(Output(self._index, data, offset))
                user.receive()  # which raises if the user has gone
            if sys.platform == "win32":  # where an open file cannot be deleted
                self._file.close()
                self._file = None

    def _reopen(self) -> None:
        opened = tail.open_plain(self.path)
        if self._file:
            self._file.close()
        self._file = opened


def follow(user: Tunnel, attempt: WatchedAttempt, job: JobFiles, request: Follow) -> Done | Failed:
    files = [_FollowedFile(index, wanted, job) for index, wanted in enumerate(request.files)]
    while True:
        attempt.report()
        for file in files:
            try:
                with accounts.acting_for_job(job.account, job=attempt.key[0]):
                    file.send_new(user, may_be_missing=request.until_the_end)
            except (OSError, LookupError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                return Failed(f"its desktop cannot read {file.name or file.path!a:.500}: {cause}")
        if attempt.has_ended or not request.until_the_end:
            return Done()
        user.receive(_POLL_S)


def show_to_page(user: Tunnel, attempt: WatchedAttempt, job: JobFiles) -> Done | Failed:
    """Answers the first `Look`, and each further one for as long as the attempt lasts."""
    is_asked = True
    while not attempt.has_ended:
        if is_asked:
            try:
                with accounts.acting_for_job(job.account, job=attempt.key[0]):
                    seen = file_ends.read(Paths(job.folder, job.stdout, job.stderr))
            except (OSError, LookupError) as error:
                return Failed(f"its desktop cannot read as its user: {error}")
            user.send(seen)
        is_asked = isinstance(user.receive(STATE_EVERY_S), Look)
        attempt.report()
    return Done()
