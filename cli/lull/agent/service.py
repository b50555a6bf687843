"""Writes one user's job logs and files and does their workflows' chores, until no job is left."""

import os
import time
from functools import partial
from typing import BinaryIO, Literal, NoReturn

from lull.agent.files import PRIVATE, OwnFiles
from lull.agent.host import AgentHost
from lull.client.agent_folder import AgentFolder
from lull.client.submitted import Submitted
from lull.client.user_folder import UserFolder
from lull_events.model import agents, ids, keys
from lull_events.model.access import Token
from lull_events.model.records import JobRecord
from lull_events.store import cluster_views, views
from lull_events.store.connection import Command, Connection, NotAllowed
from lull_formats.errors import LullError
from lull_workers.base.clock import steady_ms
from lull_workers.base.threads import start_essential
from lull_workers.submit_host import chores
from lull_workers.submit_host.job_logs import JobLogWriter, Told

_CHECK_S = 5.0
_IDLE_CHECKS = 3  # in a row, since a job's last event is posted after the job has left the queue


def serve(folder: AgentFolder, running: BinaryIO) -> None:
    """Raises NotAllowed if the token is revoked. The first command after a login starts it anew."""
    os.umask(PRIVATE)
    home, domain, submitted = UserFolder.default(), folder.domain(), Submitted(folder)
    token = home.token(folder.pool)
    name = agents.name_of(token.principal.name, domain)
    writer = _Writer(Connection(token, timeout_s=10), name, folder)
    start_essential(writer.write_forever)
    host = AgentHost(folder.pool, submitted)
    lists = [keys.chores(name)], keys.home_calls(name)
    start_essential(partial(chores.do_forever, token, *lists, domain, False, host))
    work, idle_checks = _Work(token, name, domain, submitted), 0
    while True:
        time.sleep(_CHECK_S)
        if home.token(folder.pool).secret != token.secret:  # the user has logged in again
            running.close()
            return folder.resume()
        wanted, left = folder.last_wanted(), "jobs" if folder.serves_pages() else work.left()
        idle_checks = 0 if left == "jobs" or writer.is_busy else idle_checks + 1
        if idle_checks >= _IDLE_CHECKS and folder.end(running, wanted, left == "nothing"):
            return submitted.prune(work.queued) if left == "nothing" else None


def _may_need_agent(job: JobRecord) -> bool:
    return not job.is_over or bool(job.undelivered and not job.undelivered.trouble)


class _Work:
    """Tells whether the pool has anything for the agent, mostly without reading the whole queue."""

    def __init__(self, token: Token, name: str, domain: str, submitted: Submitted) -> None:
        self._connection = Connection(token, timeout_s=10)
        self._name, self._domain, self._submitted = name, domain.encode(), submitted
        self._job: tuple[int, int] | None = None  # one that needed the agent, as last seen
        self.queued: set[int] = set()  # the clusters from this machine, as last seen

    def left(self) -> Literal["jobs", "remains", "nothing"]:
        """The remains are events that are not yet written, and files that wait for their user."""
        try:
            if self._has_jobs():
                return "jobs"
            return "remains" if self.queued or self._has_post() else "nothing"
        except NotAllowed:
            raise
        except (LullError, OSError):
            return "jobs"

    def _has_jobs(self) -> bool:
        if self._job and self._last_in_need(*self._job):
            return True
        views.catch_up(self._connection, keys.QUEUE_VIEW)
        stored = self._connection.call("HGETALL", keys.CLUSTERS)
        clusters = zip(stored[::2], stored[1::2], strict=True)
        named = (int(number) for number, record in clusters if self._domain in record)
        self.queued = set(filter(self._submitted.has, named))
        found = (self._last_in_need(number, None) for number in sorted(self.queued, reverse=True))
        self._job = next(filter(None, found), None)
        return self._job is not None

    def _last_in_need(self, cluster: int, proc: int | None) -> tuple[int, int] | None:
        state = cluster_views.read(self._connection, [(cluster, proc)])
        if cluster not in state.procs:
            return None
        named = None if proc is None else ids.ranges_of([proc])
        procs = state.procs_where(cluster, _may_need_agent, named)
        return (cluster, max(ids.members(procs[-1:]))) if procs else None

    def _has_post(self) -> bool:
        return bool(self._connection.read_stream(keys.home(self._name), 0, 1))


class _Writer(JobLogWriter):
    """It has no rival, and keeps its notes on this machine, since a user sets no key in Redis."""

    def __init__(self, connection: Connection, name: str, folder: AgentFolder) -> None:
        super().__init__(connection, name, files=OwnFiles(connection.token, Submitted(folder)))
        self._folder = folder
        self.is_busy = True

    def write_forever(self) -> NoReturn:
        while True:
            try:
                self.holds_lock()
                self.deliver()
                self.is_busy = self.is_getting_on()
            except LullError:
                self.is_busy = True
                time.sleep(1)

    def holds_lock(self) -> bool:
        self._renewed_ms = steady_ms()
        return True

    def _progress_marks(self, position: int) -> list[Command]:
        return []

    def _tell(self, settled: list[tuple[str, str]], troubles: list[Told]) -> None:
        over = {path for _, path in settled} | {trouble.path for _, trouble in troubles}
        kept = [one for one in self._folder.troubles() if one.lost or one.path not in over]
        self._folder.keep_troubles(kept + [trouble for _, trouble in troubles])
