"""condor_wait. It reads only the job log, so it also works on a log that HTCondor wrote."""

import math
import os
import time
from typing import BinaryIO

from lull.client import notices
from lull.client.selection import Selection, checked_target
from lull.client.session import Session
from lull.client.user_folder import NoPool
from lull.condor import flags, userlog
from lull.condor.flags import CommandLine, Flag, UsageError
from lull_events.model import ids
from lull_events.model.records import PoolState
from lull_events.store.connection import PoolDown
from lull_formats.errors import LullError, printable
from lull_formats.joblog import Code

FLAGS = (
    flags.POOL,
    Flag("wait", "Give up after this time", ("seconds",)),
    Flag("num", "Return once this many jobs have ended", ("num",)),
    Flag("status", "Print what happens"),
    Flag("echo", "Print the events as the log has them"),
    Flag("allevents", "Keep reading after all jobs have ended"),
)
_FASTEST_S, _SLOWEST_S = 0.005, 0.1  # between reads of the file; NFS has no inotify
_POOL_CHECK_S = 0.5
# After this much silence in the log, the queue is asked; less often if it is large.
_SILENCE_S = 5.0
_WORDS = {Code.SUBMITTED: "submitted", Code.TERMINATED: "completed", Code.ABORTED: "aborted"}


def main() -> None:
    flags.run("condor_wait [options] log [cluster | cluster.proc]", FLAGS, _wait, prefix="")


class _Log:
    def __init__(self, file: BinaryIO, target: str | None, show_status: bool, echo: bool) -> None:
        self.live: set[tuple[int, int]] = set()
        self.ended: set[tuple[int, int]] = set()
        self._reader = userlog.Reader(file)
        self._target = ids.split_target(checked_target(target)) if target else None
        self.only_proc = self._target[1] if self._target else None
        self._show_status = show_status
        self._echo = echo

    def concerns(self, cluster: int, proc: int) -> bool:
        return self._target in (None, (cluster, None), (cluster, proc))

    def read_new(self) -> bool:
        has_events = False
        for code, cluster, proc, headline, text in self._reader.new_events():
            has_events = True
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
            if self._show_status and code in (*_WORDS, Code.EXECUTING):
                host = headline.rpartition(" ")[2]
                word = _WORDS.get(Code(code), f"executing on host {host}")
                print(f"{cluster}.{proc}.0 {word}", flush=True)
        return has_events


def _wait(line: CommandLine) -> int:
    if len(line.words) not in (1, 2):
        raise UsageError("Name the log file, and at most one job. See -help.")
    if line.has("allevents") and line.has("num"):
        raise UsageError("-allevents never stops by itself, so it cannot be combined with -num.")
    path, target = line.words[0], next(iter(line.words[1:]), None)
    limit_s, enough = line.number("wait"), line.number("num") or math.inf
    deadline = math.inf if limit_s is None else time.monotonic() + limit_s
    try:
        file = open(path, "rb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise LullError(f"Couldn't open {path}: {error.strerror}") from None
    with file:
        log = _Log(file, target, line.has("status"), line.has("echo"))
        log.read_new()
        session = _session(line, needed=bool(log.live) and len(log.ended) < enough)
        if session and not log.live:
            _expect_queued_jobs(session, log, path)
        pool = _PoolMonitor(session, log, path) if session else None
        if not _follow(log, pool, enough, deadline, endless=line.has("allevents")):
            print("Time expired.")
            return 1
        if pool:
            pool.report_troubles()
    print("Specifed number of jobs done." if log.live else "All jobs done.")  # sic
    return 0


def _session(line: CommandLine, needed: bool) -> Session | None:
    """Connects to the pool. Raises if a needed pool is down, since the log would never finish."""
    try:
        session = line.session()
        if needed:
            session.ping()
    except PoolDown as down:
        if needed and not isinstance(down, NoPool):
            raise
        return None
    return session


def _expect_queued_jobs(session: Session, log: _Log, path: str) -> None:
    """Adds the log's queued jobs, since a log that lags would otherwise look finished."""
    try:
        session.connection.call("PING")
        state = session.view().state
    except LullError:
        return
    real_path = os.path.realpath(path)
    for number, cluster in state.clusters.items():
        unended = (p for p in ids.members(state.procs[number]) if (number, p) not in log.ended)
        proc = next(unended, None) if log.only_proc is None else log.only_proc
        if proc is None or not log.concerns(number, proc) or (number, proc) in log.ended:
            continue
        if not ids.contains(state.procs[number], proc):
            continue
        its_log = cluster.string("UserLog", proc)
        if its_log and os.path.realpath(its_log) == real_path:
            log.live.add((number, proc))


class _PoolMonitor:
    """Explains why the log is silent, and supplies the ends of jobs that the log lacks."""

    def __init__(self, session: Session, log: _Log, path: str) -> None:
        self._session, self._log, self._path = session, log, path
        self._notified: set[str] = set()
        self._missed: set[tuple[int, int]] = set()  # ended at the last check, but not in the log
        self._foreign: set[int] = set()  # clusters of the log that are another pool's
        self._check_at = time.monotonic() + _POOL_CHECK_S
        self._queue_due_at = time.monotonic() + _SILENCE_S

    def postpone_queue_check(self) -> None:
        self._queue_due_at = max(self._queue_due_at, time.monotonic() + _SILENCE_S)
        self._missed.clear()

    def check(self) -> None:
        if (began := time.monotonic()) < self._check_at:
            return
        self._session.keep_agent()
        try:
            self._session.ping()
            self.report_troubles()
            if began >= self._queue_due_at:
                self._read_queue()
                self._queue_due_at = began + max(_SILENCE_S, 20 * (time.monotonic() - began))
        except LullError as down:
            self._notify_once("down", f"{down} Still waiting.")
        self._check_at = time.monotonic() + _POOL_CHECK_S

    def report_troubles(self) -> None:
        for trouble in notices.job_log_troubles(self._session):
            if self._is_ours(trouble.path):
                self._notify_once(f"lost {trouble.lost}", notices.in_words(trouble))

    def _notify_once(self, topic: str, text: str) -> None:
        if topic not in self._notified:
            self._notified.add(topic)
            self._session.notify(text)

    def _is_ours(self, path: object) -> bool:
        return isinstance(path, str) and os.path.realpath(path) == os.path.realpath(self._path)

    def _read_queue(self) -> None:
        """Takes jobs' ends from the queue, after giving each one interval to reach the log."""
        ended = self._ended(self._session.view().state)
        missed, self._missed = ended & self._missed, ended - self._missed
        if not missed:
            return
        advice = "'lull events' shows the missing events."
        job = ids.job_id(*min(missed))
        self._notify_once(
            "lacks", f"job {job} has ended, but {self._path} does not say so. {advice}"
        )
        self._log.live -= missed
        self._log.ended |= missed
        _expect_queued_jobs(self._session, self._log, self._path)

    def _ended(self, state: PoolState) -> set[tuple[int, int]]:
        ended, ours = set[tuple[int, int]](), set[int]()
        for number, proc in sorted(self._log.live):
            job = state.job(number, proc)
            if job and job.is_over and job.undelivered:
                if self._is_ours(state.clusters[number].string("UserLog", proc)):
                    why = job.undelivered.trouble and f" ({printable(job.undelivered.trouble)})"
                    waiting = f"job {job.id} is over, but its files are still on the server{why}."
                    self._notify_once("files", f"{waiting} 'lull fetch {job.id}' gets them.")
            elif (job is None or job.is_final) and number not in self._foreign:
                is_ours = number in ours or self._is_ours(self._log_of(state, number, proc))
                (ours if is_ours else self._foreign).add(number)
                ended |= {(number, proc)} if is_ours else set()
        return ended

    def _log_of(self, state: PoolState, number: int, proc: int) -> object:
        if (cluster := state.clusters.get(number)) and proc < cluster.ads.count:
            return cluster.string("UserLog", proc)
        job = next(self._session.history(Selection.of([ids.job_id(number, proc)])), None)
        return job and job["UserLog"]


def _follow(
    log: _Log, pool: _PoolMonitor | None, enough: float, deadline: float, endless: bool
) -> bool:
    pause_s = _FASTEST_S
    while endless or (log.live and len(log.ended) < enough):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_s)
        has_events = log.read_new()
        pause_s = _FASTEST_S if has_events else min(pause_s * 1.2, _SLOWEST_S)
        if pool and has_events:
            pool.postpone_queue_check()
        if pool:
            pool.check()
    return True
