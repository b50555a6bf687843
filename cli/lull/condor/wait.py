"""condor_wait: it reads a job log, and so works on any, whoever wrote it."""

import math
import os
import time
from typing import BinaryIO

from lull.condor import flags, userlog
from lull.condor.flags import CommandLine, Flag, UsageError
from lull.home import NoPool
from lull.selection import checked_target
from lull.session import Session
from lull_events import ids
from lull_events.connection import PoolDown
from lull_formats.errors import LullError
from lull_formats.joblog import Code

FLAGS = (
    flags.POOL,
    Flag("wait", "Give up after this time", ("seconds",)),
    Flag("num", "Return once this many jobs have ended", ("num",)),
    Flag("status", "Print what happens"),
    Flag("echo", "Print the events as the log has them"),
    Flag("allevents", "Go on reading after all jobs have ended"),
)
_FASTEST_S, _SLOWEST_S = 0.005, 0.1  # between looks at the file; NFS sends no notices
_POOL_CHECK_S = 0.5
_WORDS = {Code.SUBMITTED: "submitted", Code.TERMINATED: "completed", Code.ABORTED: "aborted"}


def main() -> None:
    flags.run("condor_wait [options] log [cluster | cluster.proc]", FLAGS, _wait, prefix="")


class _Log:
    def __init__(self, file: BinaryIO, target: str | None, tell: bool, echo: bool) -> None:
        self.live: set[tuple[int, int]] = set()
        self.ended: set[tuple[int, int]] = set()
        self._file = file
        self._target = ids.split_target(checked_target(target)) if target else None
        self.only_proc = self._target[1] if self._target else None
        self._tell = tell
        self._echo = echo
        self._unfinished = b""

    def concerns(self, cluster: int, proc: int) -> bool:
        return self._target in (None, (cluster, None), (cluster, proc))

    def read_on(self) -> bool:
        events, self._unfinished = userlog.events_in(self._unfinished + self._file.read())
        for (code, cluster, proc, headline), text in events:
            if not self.concerns(cluster, proc):
                continue
            if self._echo:
                print(text, end="", flush=True)
            if code == Code.SUBMITTED:
                self.live.add((cluster, proc))
                self.ended.discard((cluster, proc))  # an older pool's job of the same id
            elif code in (Code.TERMINATED, Code.ABORTED):
                self.live.discard((cluster, proc))
                self.ended.add((cluster, proc))
            if self._tell and code in (*_WORDS, Code.EXECUTING):
                host = headline.rpartition(" ")[2]
                word = _WORDS.get(Code(code), f"executing on host {host}")
                print(f"{cluster}.{proc}.0 {word}", flush=True)
        return bool(events)


def _wait(line: CommandLine) -> int:
    if len(line.words) not in (1, 2):
        raise UsageError("Name the log file, and at most one job. See -help.")
    if line.has("allevents") and line.has("num"):
        raise UsageError("-allevents never stops by itself, so it does not go with -num.")
    path, target = line.words[0], next(iter(line.words[1:]), None)
    limit_s, enough = line.number("wait"), line.number("num") or math.inf
    deadline = math.inf if limit_s is None else time.monotonic() + limit_s
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise LullError(f"Couldn't open {path}: {error.strerror}") from None
    with file:
        log = _Log(file, target, line.has("status"), line.has("echo"))
        log.read_on()
        session = _session(line, needed=bool(log.live) and len(log.ended) < enough)
        if session and not log.live:
            _expect_queued_jobs(session, log, path)
        if not _follow(log, session, enough, deadline, endless=line.has("allevents")):
            print("Time expired.")
            return 1
    print("Specifed number of jobs done." if log.live else "All jobs done.")  # sic
    return 0


def _session(line: CommandLine, needed: bool) -> Session | None:
    """With the pool down nobody would ever finish the log, and waiting is refused."""
    try:
        session = line.session()
        if needed:
            session.read(lambda connection: connection.call("PING"))
    except PoolDown as down:
        if needed and not isinstance(down, NoPool):
            raise
        return None
    return session


def _expect_queued_jobs(session: Session, log: _Log, path: str) -> None:
    """The log lags while no desktop is up to write it, and must not be taken for finished."""
    try:
        session.connection.call("PING")
        state = session.view().state
    except LullError:
        return
    real_path = os.path.realpath(path)
    for number, cluster in state.clusters.items():
        proc = log.only_proc if log.only_proc is not None else state.procs[number][0][0]
        if not (log.concerns(number, proc) and ids.contains(state.procs[number], proc)):
            continue
        its_log = cluster.string("UserLog", proc)
        if its_log and os.path.realpath(its_log) == real_path:
            log.live.add((number, proc))


def _follow(
    log: _Log, session: Session | None, enough: float, deadline: float, endless: bool
) -> bool:
    pause_s, check_at, warned = _FASTEST_S, time.monotonic() + _POOL_CHECK_S, False
    while endless or (log.live and len(log.ended) < enough):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_s)
        pause_s = _FASTEST_S if log.read_on() else min(pause_s * 1.2, _SLOWEST_S)
        if session and not warned and time.monotonic() >= check_at:
            check_at = time.monotonic() + _POOL_CHECK_S
            try:
                session.read(lambda connection: connection.call("PING"))
            except LullError as down:
                session.notify(f"{down} Still waiting.")
                warned = True
    return True
