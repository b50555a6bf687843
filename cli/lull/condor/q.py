"""condor_q"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from lull import batches
from lull.condor import flags, output
from lull.condor.flags import CommandLine, Flag
from lull.console import duration, printable
from lull.records import Job
from lull.selection import Selection
from lull_events import host
from lull_events.records import PoolState

FLAGS = (
    flags.POOL,
    flags.CONSTRAINT,
    Flag("allusers", "Everybody's jobs"),
    Flag("submitter", "This user's jobs", ("user",)),
    Flag("global", "Accepted; a pool has one queue"),
    Flag("nobatch", "One line for each job"),
    Flag("batch", "One line for each batch (the default)"),
    Flag("run", "Running jobs, and where"),
    Flag("hold", "Held jobs, and why", shortest=2),
    Flag("idle", "Idle jobs"),
    Flag("totals", "Only the totals"),
    Flag("limit", "At most this many jobs", ("num",), shortest=2),
    Flag("wide", "Accepted; nothing is ever cut"),
    *output.FLAGS,
)
LETTERS = {
    "idle": "I",
    "running": "R",
    "removed": "X",
    "completed": "C",
    "held": "H",
    "suspended": "S",
}
_ONLY = {"run": ("running", "suspended"), "hold": ("held",), "idle": ("idle",)}
_TOTALS = ("completed", "removed", "idle", "running", "held", "suspended")


def main() -> None:
    flags.run("condor_q [options] [cluster | cluster.proc | owner] ...", FLAGS, _show)


def _show(line: CommandLine) -> None:
    session = line.session()
    principal = session.token.principal
    words = [*line.words, *line.all("submitter")]
    if not (words or line.has("allusers") or principal.role == "admin"):
        words = [principal.name]
    selection = Selection.of(words, line.constraint)
    selection.filter()  # refuses a bad constraint before anything is printed
    state = session.view().state
    only = next((name for name in _ONLY if line.has(name)), None)
    picked = (j for j in selection.in_queue(state) if not only or j.status in _ONLY[only])
    jobs: Iterable[Job] = islice(picked, line.number("limit"))
    if output.print_custom(line, jobs):
        return

    address = f"<{session.token.host}:{session.token.port}?..."
    print(f"\n\n-- Schedd: {host.name()} : {address} @ {time.strftime('%m/%d/%y %H:%M:%S')}")
    if only or line.has("nobatch", "limit"):
        jobs = list(jobs)
        tally: Counter[str] = Counter(job.status for job in jobs)
        rows = _one_a_line(jobs, only)
    else:
        found = batches.in_queue(state, selection)
        tally = sum((batch.tally for batch in found), Counter())
        rows = _batches(found)
    if not line.has("totals"):
        print("\n".join(map(printable, rows)))
    if only not in ("run", "idle") or line.has("totals"):
        _print_totals(tally, state, blank_first=not line.has("totals"))


def _print_totals(tally: Counter[str], state: PoolState, blank_first: bool) -> None:
    def counts(of: Counter[str]) -> str:
        return f"{of.total()} jobs; " + ", ".join(f"{of[status]} {status}" for status in _TOTALS)

    everybody: Counter[str] = Counter()
    for cluster_tally in state.tallies().values():
        everybody.update(cluster_tally)
    print("\n" * blank_first + f"Total for query: {counts(tally)} ")
    print(f"Total for all users: {counts(everybody)}\n")


def _batches(found: list[batches.Batch]) -> Iterator[str]:
    if not found:
        yield "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS"
        return
    owners = max(len("OWNER"), *(len(batch.owner) for batch in found))
    names = max(len("BATCH_NAME "), *(len(batch.name) for batch in found))
    any_held = any(batch.tally["held"] for batch in found)
    heading = f"{'OWNER':<{owners}} {'BATCH_NAME':<{names}}   SUBMITTED   DONE   RUN    IDLE"
    yield f"{heading}{'   HOLD' * any_held}  TOTAL JOB_IDS"
    for batch in found:
        tally = batch.tally
        counts = [batch.done, tally["running"], tally["idle"] + tally["suspended"]]
        counts += [tally["held"]] * any_held + [batch.total]
        cells = " ".join(f"{count or '_':>6}" for count in counts)
        when = output.short_date(batch.submitted_at)
        yield f"{batch.owner:<{owners}} {batch.name:<{names}} {when} {cells} {batch.ids}"


def _one_a_line(jobs: Iterable[Job], only: str | None) -> Iterator[str]:
    yield (
        " ID      OWNER          "
        + {
            None: "  SUBMITTED     RUN_TIME ST PRI SIZE CMD",
            "run": "  SUBMITTED     RUN_TIME HOST(S)",
            "hold": "HELD_SINCE  CODE/SUB HOLD_REASON",
            "idle": "UNIVERSE  CPUS MEMORY STARTS LAST_HOST",
        }[only]
    )
    for job in jobs:
        yield f"{job.cluster:>4}.{job.proc:<3} {job.owner:<14} {_columns(job, only)}"


def _columns(job: Job, only: str | None) -> str:
    def cell(name: str) -> str:
        return str(job[name])

    if only == "hold":
        code = job["HoldReasonCode"]
        subcode = "" if code == 15 else f"/{job['HoldReasonSubCode']}"
        since = output.short_date(float(cell("EnteredCurrentStatus")))
        return f"{since} {code!s:>4}{subcode:<4} {job.reason}"
    if only == "idle":
        amounts = f"{cell('RequestCpus'):>4} {cell('RequestMemory'):>6} {cell('NumJobStarts'):>6}"
        return f"Vanilla   {amounts} {cell('LastRemoteHost')}"
    times = f"{output.short_date(job.submitted_at)} {duration(job.run_time_s):>12}"
    if only == "run":
        return f"{times} {cell('RemoteHost')}"
    size_kb = job["ImageSize"]
    size_mb = size_kb / 1024 if isinstance(size_kb, int | float) else 0
    return f"{times} {LETTERS[job.status]}  {cell('JobPrio'):<3} {size_mb:>4.1f} {job.command}"
