"""Does one workflow's chores: python -m lull.workflow_runner.runner POOL [ACCOUNT]

The workflow's home starts it. Under a worker it switches to the user's account before it reads a
chore. Chores come as JSON lines on standard input, and results go to standard output.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import BinaryIO, NoReturn

import msgspec

from lull.client.session import Session
from lull.client.user_folder import NoPool, UserFolder
from lull.submit import dag_files
from lull.workflow_runner import nodes, startup
from lull_events.model import requests, workflows
from lull_events.model.access import Token
from lull_events.model.requests import ChoreDone
from lull_events.model.workflows import NOT_SUBMITTED, CancelChore, Chore, Lease
from lull_events.store.connection import PoolDown
from lull_formats import classad
from lull_formats.dag.recipes import Recipe, script_words
from lull_formats.errors import LullError
from lull_workers.base.clock import steady_ms
from lull_workers.submit_host import hosts

if sys.platform == "win32":
    from lull.workflow_runner.windows_scripts import Script
else:
    from lull.workflow_runner.scripts import Script

CANNOT_START = 127  # as a shell has it
_SUPERVISOR_DELAY_S = 5
_FAILED = {
    "pre": "its PRE script failed",
    "post": "its POST script failed",
    "rescue": "its rescue file could not be written, so this run's nodes will run again",
    "retire": "its old rescue files could not be retired, so give -force next time",
}


class _OwnSession(Session):
    """A session with the user's own token, opened only if a node's files may have to be sent."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._of_thread = threading.local()

    @cached_property
    def token(self) -> Token:  # type: ignore[override]
        return UserFolder.default().token(self._pool)


class WorkflowRunner:
    def __init__(self, pool: str, results: BinaryIO, imposed: dict[str, str]) -> None:
        self._imposed = imposed
        self._session = _OwnSession(pool)
        self._results = results
        self._lock = threading.RLock()
        self._pending: dict[str, Script | None] = {}  # each chore, with its script
        self._lease_ms: int | None = None  # None under a supervisor
        self._reader = ThreadPoolExecutor(1)  # one thread, so that nodes are queued in order
        self._warned: set[str] = set()
        self._has_environment = False

    def take(self, chore: Chore) -> None:
        if chore.environment and not self._has_environment:
            os.environ.update(chore.environment | self._imposed)
            self._has_environment = True
        self._pending[chore.id] = None
        if chore.kind == "submit":
            self._reader.submit(self._do, chore)
        else:
            threading.Thread(target=self._do, args=(chore,), daemon=True).start()

    def extend_lease(self, until_ms: int) -> None:
        is_first, self._lease_ms = self._lease_ms is None, until_ms
        if is_first:
            threading.Thread(target=self._exit_when_lease_ends, daemon=True).start()

    def _exit_when_lease_ends(self) -> None:
        """Exits when the lease ends, which is before the pool gives the chores to another home."""
        while not (self._pending and steady_ms() > (self._lease_ms or 0)):
            time.sleep(0.5)
        self.exit()

    def cancel(self, chores: list[str]) -> None:
        with self._lock:
            for script in filter(None, (self._pending.pop(chore, None) for chore in chores)):
                script.kill()

    def exit(self, *_: object) -> NoReturn:
        """Kills the scripts and exits, since whatever is unfinished will be done again."""
        self._lock.acquire()  # so that no script starts meanwhile
        self.cancel(list(self._pending))
        if sys.platform == "win32":
            os._exit(hosts.INTERRUPTED - 2**32)  # it takes a signed number
        os.kill(os.getpid(), signal.SIGKILL)
        raise AssertionError("unreachable")

    def _do(self, chore: Chore) -> None:
        if chore.id not in self._pending:
            return
        try:
            line = requests.encode(self._result(chore))
        except Exception as error:  # whatever it is, the node fails and the workflow goes on
            known = isinstance(error, LullError | OSError)
            trouble = (str(error) if known else repr(error)).encode(errors="replace").decode()
            if chore.kind != "submit":
                trouble = f"{_FAILED[chore.kind]}: {trouble}"
            self._log(chore, trouble)
            result = NOT_SUBMITTED if chore.kind == "submit" else CANNOT_START
            line = requests.encode(ChoreDone(chore.id, result, trouble[:1500]))
        with self._lock:
            if self._pending.pop(chore.id, False) is not False:
                self._results.write(line + b"\n")
                self._results.flush()

    def _result(self, chore: Chore) -> ChoreDone:
        if chore.kind == "retire":
            dag_files.retire_rescues(_dag_file(chore))
            return ChoreDone(chore.id)
        if chore.kind == "rescue":
            for node, reason in chore.failures.items():
                self._log(chore, f"has failed: {reason}", node)
            dag_files.write_rescue(_dag_file(chore), chore.text)
            return ChoreDone(chore.id)
        recipe = msgspec.json.decode(chore.recipe, type=Recipe)
        if chore.kind != "submit":
            return ChoreDone(chore.id, self._run_script(chore, recipe))
        while True:
            try:
                warn, report_mode = partial(self._warn, chore), partial(self._log, chore)
                jobs = nodes.jobs_of(chore, recipe, self._session, warn, report_mode)
                return ChoreDone(chore.id, jobs=jobs)
            except NoPool:
                raise
            except PoolDown:  # not the node's fault, so it is retried
                if chore.id not in self._pending:
                    raise
                time.sleep(1)

    def _run_script(self, chore: Chore, recipe: Recipe) -> int:
        folder = nodes.folder_of(chore, recipe)
        words = script_words(getattr(recipe, chore.kind), chore.macros)
        # The log is opened first, so that a folder that hangs does not do so under the lock.
        with open(log := _log_file(chore), "ab"), self._lock:
            if chore.id not in self._pending:
                return CANNOT_START
            name = f"{_dag_file(chore)} {chore.id}" if self._lease_ms else None
            script = Script(folder, words, chore.environment | self._imposed, log, name)
            self._pending[chore.id] = script
        result = script.wait()
        if result == -9 and self._imposed and chore.id in self._pending:
            # If the kernel killed it for its memory, the supervisor ends this process meanwhile,
            # and the node fails with that cause.
            time.sleep(_SUPERVISOR_DELAY_S)
        elif result in hosts.ENDED_BY_WINDOWS:
            time.sleep(_SUPERVISOR_DELAY_S)  # a logoff ends this too, and the script runs again
        return result

    def _warn(self, chore: Chore, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._log(chore, f"warning: {warning}")

    def _log(self, chore: Chore, text: str, node: str = "-") -> None:
        with suppress(OSError, ValueError), open(_log_file(chore), "a", encoding="utf-8") as log:
            print(time.strftime("%F %T"), chore.macros.get("JOB", node), text, file=log)


def _dag_file(chore: Chore) -> str:
    return classad.string_in(chore.ad.get(workflows.FILE))


def _log_file(chore: Chore) -> str:
    return classad.string_in(chore.ad.get("Out"))


def main(pool: str, account: str | None = None) -> NoReturn:
    messages, results = startup.take_streams()
    try:
        imposed = {} if account is None else startup.take_account(account)
    except LookupError as error:
        sys.exit(f"no workflow of {account} can run here: {error}")
    os.environ.clear()  # the workflow's environment replaces it
    runner = WorkflowRunner(pool, results, imposed)
    signal.signal(signal.SIGTERM, runner.exit)
    for line in messages:
        match msgspec.json.decode(line, type=Chore | CancelChore | Lease):
            case CancelChore(chores):
                runner.cancel(chores)
            case Lease(until_ms):
                runner.extend_lease(until_ms)
            case chore:
                runner.take(chore)
    runner.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
