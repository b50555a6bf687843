"""`lull demo`: three desktops compute, and one of them gives way to its owner."""

import contextlib
import os
import select
import shutil
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from lull.admin.pool.lifecycle import LocalPool
from lull.api import Pool
from lull.client import fact_text
from lull.client.records import Job
from lull.client.session import Session, notify_on_stderr
from lull.client.user_folder import UserFolder
from lull.pbs import table
from lull.pbs.sources import PoolUsage
from lull.submit import submission
from lull.submit.cluster import Cluster
from lull_formats.errors import LullError
from lull_formats.pbs import rows
from lull_formats.pbs.usage import Query
from lull_formats.submit import Options

DESKTOPS = ("desk1", "desk2", "desk3")
TYPED_AT = "desk2"
PRIMES_BELOW_10_MILLION = 664_579  # from the published tables, to check the pool's sum against
TIME_LIMIT_S = 300
PAGE_TIME_S = 600

_CONFIG = """\
NUM_CPUS      = 1
OWNER_SOURCES = terminal:{terminal}
START         = KeyboardIdle > 1
SUSPEND       = KeyboardIdle < 1
CONTINUE      = KeyboardIdle > 1
"""

_Found = TypeVar("_Found")


def run_demo() -> None:
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lull-demo-")))
        keyboards = {name: cleanup.enter_context(_terminal(folder, name)) for name in DESKTOPS}
        local = LocalPool(UserFolder(folder.resolve() / "home"), notify_on_stderr)
        cleanup.callback(local.down)
        cleanup.enter_context(contextlib.chdir(folder))

        _heading("Starting a pool of three desktops, each with a terminal and this policy")
        _indented((folder / f"{TYPED_AT}.conf").read_text())
        local.up(None, {name: folder / f"{name}.conf" for name in DESKTOPS})
        session = Session(local.home.token("local"))

        _heading("Submitting an HTCondor submit file")
        cluster = _submit(session, folder)
        _show_yielding(Pool(session), keyboards[TYPED_AT], folder)
        _results(cluster.wait(TIME_LIMIT_S), folder)
        _heading("What happened to each job, from the log")
        for proc in range(len(cluster)):
            print(f"  Job {cluster.id}.{proc}")
            for logged in fact_text.read_facts(session, f"{cluster.id}.{proc}", follow=False):
                print(fact_text.as_line(logged, with_date=False))
        _heading("The accounts, as 'lull acct --by user,machine' has them")
        _accounts(session)
        _heading("The status page")
        _offer_page(local.info().web_url)


@contextlib.contextmanager
def _terminal(folder: Path, desktop: str) -> Iterator[int]:
    """A real terminal with something reading from it, as a shell would. Yields its keyboard."""
    keyboard, screen = os.openpty()
    tty.setraw(screen)
    (folder / f"{desktop}.conf").write_text(_CONFIG.format(terminal=os.ttyname(screen)))

    def read_keys() -> None:
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as keys:
            while keys.read(1):
                pass

    threading.Thread(target=read_keys, daemon=True).start()
    try:
        yield keyboard
    finally:
        os.close(keyboard)


def _submit(session: Session, folder: Path) -> Cluster:
    for name in ("primes.py", "primes.sub"):
        shutil.copy(Path(__file__).with_name(name), folder)
    _indented((folder / "primes.sub").read_text())
    options = Options(commands={"python": submission.literally(sys.executable)})
    description = submission.from_file("primes.sub", options)
    return submission.submit(session, description, description.expand(cluster=1))


def _show_yielding(pool: Pool, keyboard: int, folder: Path) -> None:
    def jobs_there(status: str) -> list[Job]:
        return [job for job in pool.queue() if (job.machine, job.status) == (TYPED_AT, status)]

    def show() -> None:
        jobs = sorted({job.machine: job for job in pool.queue() if job.machine}.items())
        cells = (f"{on}: {j.id} {j.status:<9} {_progress(folder, j)[0]:>3}%" for on, j in jobs)
        print("  " + "   ".join(cells), flush=True)

    _wait_for(lambda: [job for job in jobs_there("running") if 3 <= _progress(folder, job)[0] < 60])
    _heading("The desktops are at work")
    show()
    _heading(f"The owner of {TYPED_AT} comes back, and types")
    os.write(keyboard, b"l")
    job = _wait_for(lambda: jobs_there("suspended"))[0]
    for count, key in enumerate(b"s -l thesis/\n"):
        if count % 3 == 0:
            show()
        os.write(keyboard, bytes([key]))
        time.sleep(0.2)
    frozen_at = _progress(folder, job)[0]
    _heading(f"The owner leaves, and job {job.id} goes on from {frozen_at}%")
    _wait_for(lambda: not jobs_there("suspended") and _progress(folder, job)[0] > frozen_at)
    show()


def _results(jobs: list[Job], folder: Path) -> None:
    _heading("Results")
    counts = [_progress(folder, job)[1] for job in jobs]
    for job, count in zip(jobs, counts, strict=True):
        print(f"  {job.id} on {job.machine}: exit {job.exit_code}, {count:,} primes")
    if sum(counts) != PRIMES_BELOW_10_MILLION:
        raise LullError(f"the jobs found {sum(counts):,} primes, not {PRIMES_BELOW_10_MILLION:,}.")
    print(f"  There are {sum(counts):,} primes below 10 million, as the tables say.")


def _accounts(session: Session) -> None:
    usage, by = PoolUsage(session, Query()), ["user", "machine"]
    overall = usage.totals([])[()]
    total = {"user": "TOTAL", **rows.of_total(overall, None)}
    table.show(rows.total_keys(by, priced=False), [*rows.of_totals(usage, by, None), total])
    print(f"That is {overall.wall_s} s of wall time. The pause is not billed.")


def _offer_page(address: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        print(f"  It was at {address.partition('?')[0]}, and stops now with the demo's pool.")
        print("  To see it, run the demo on a terminal, or 'lull up --detach' and then 'lull web'.")
        return
    print(f"  {address}")
    print(f"  The pool stays up for {PAGE_TIME_S // 60} minutes, or until you press Enter.")
    with contextlib.suppress(KeyboardInterrupt):
        if select.select([sys.stdin], [], [], PAGE_TIME_S)[0]:
            sys.stdin.readline()


def _progress(folder: Path, job: Job) -> tuple[int, int]:
    """The percentage and the count on the last line of the job's output."""
    try:
        percent, count = (folder / f"part{job.proc}.txt").read_text().splitlines()[-1].split("% ")
        return int(percent), int(count)
    except (OSError, IndexError, ValueError):
        return 0, 0


def _wait_for(check: Callable[[], _Found]) -> _Found:
    deadline = time.monotonic() + TIME_LIMIT_S
    while not (found := check()):
        if time.monotonic() > deadline:
            raise LullError("the demo's jobs are making no progress. Is this machine very busy?")
        time.sleep(0.05)
    return found


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _indented(text: str) -> None:
    print("".join(f"  {line}" for line in text.splitlines(keepends=True)), end="", flush=True)
