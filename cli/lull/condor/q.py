"""condor_q"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from lull.client import batches, queries
from lull.client.console import duration
from lull.client.records import Job, parsed_ad
from lull.client.selection import Selection, with_frozen_as_running
from lull.client.session import Session
from lull.condor import flags, output, userlog
from lull.condor.flags import CommandLine, Flag
from lull_events.host import this_machine
from lull_events.model import keys
from lull_events.model.queue_counts import materialized
from lull_events.model.records import PoolState
from lull_events.model.workflows import FILE, NODE, PARENT
from lull_events.store import cluster_views, views
from lull_formats import classad
from lull_formats.errors import printable

FLAGS = (
    *flags.QUEUE,
    flags.CONSTRAINT,
    Flag("allusers", "Everybody's jobs"),
    Flag("submitter", "This user's jobs", ("user",)),
    Flag("global", "Accepted; a pool has one queue"),
    Flag("nobatch", "One line for each job"),
    Flag("batch", "One line for each batch (the default)"),
    Flag("run", "Running jobs, and where"),
    Flag("hold", "Held jobs, and why", shortest=2),
    Flag("hold-codes", "One held job for each code and subcode", shortest=5),
    Flag("idle", "Idle jobs"),
    Flag("totals", "Only the totals"),
    Flag("limit", "At most this many jobs", ("num",), shortest=2),
    Flag("wide", "Accepted; nothing is ever cut"),
    *output.FLAGS,
    userlog.FLAG,
    Flag("cputime", "With -nobatch, CPU time in place of run time", shortest=2),
    Flag("currentrun", "Run time of the present attempt only", shortest=3),
    Flag("cumulative-time", "Run time of all attempts (the default)", shortest=3),
    Flag("better-analyze", "Explain why jobs wait, with a few jobs from each cluster", shortest=2),
    Flag("analyze", "The same as -better-analyze", shortest=2),
    Flag("dag", "With -nobatch, each node's jobs under their workflow", shortest=2),
    Flag("expert", "Accepted; messages stay the same"),
    Flag("stream-results", "Accepted; the queue is read in one step", shortest=3),
)
LETTERS = {
    "idle": "I",
    "running": "R",
    "removed": "X",
    "completed": "C",
    "held": "H",
    "suspended": "S",
}
_ONLY = {"run": "running", "hold": "held", "idle": "idle"}
# What `_columns` shows, and a submitter can set.
_IN_COLUMNS = (
    *("jobprio", "imagesize", "requestcpus", "requestmemory", "jobcurrentstartdate"),
    *("holdreasoncode", "holdreasonsubcode", "remotehost", "lastremotehost"),
)
_EACH_JOBS_OWN = {"procid", "globaljobid", "currenttime", "*"}
_TOTALS = ("completed", "removed", "idle", "running", "held", "suspended")


def main() -> None:
    flags.run("condor_q [options] [cluster | cluster.proc | owner] ...", FLAGS, _show)


def _show(line: CommandLine) -> None:
    if path := line.value("userlog"):
        selection = Selection.as_condor_sees(line.words, line.constraint)
        logged = list(_filtered(line, userlog.jobs(path, selection)))
        if not output.print_custom(line, logged):
            print("\n".join(map(printable, _job_rows(logged, line))))
            print(f"\nTotal for query: {_counts(Counter(job.status for job in logged))} ")
        return
    session = line.session()
    principal = session.token.principal
    words = [*line.words, *line.all("submitter")]
    if not (words or line.has("allusers") or principal.role == "admin"):
        words = [principal.name]
    selection = Selection.as_condor_sees(words, line.constraint)
    selection.filter()  # refuses a bad constraint before anything is printed
    if line.has("analyze", "better-analyze"):
        found = queries.explanations(session, selection)
        print("\n\n".join(map(queries.as_text, found)) or "No job in the queue matches.")
        return
    if line.has("totals") and (tally := _counted_already(session, selection, line)) is not None:
        _print_heading(session)
        _print_totals(session, tally)
        return
    queue = session.state_for(selection)
    if selection.targets and any(one.ads.has(FILE) for one in queue.clusters.values()):
        queue = session.view().state  # which has the workflow's nodes
    queue = with_frozen_as_running(queue)
    state = materialized(queue)
    if line.has("dag"):
        selection = selection.with_nodes(queue)
    only, jobs = _only(line), _filtered(line, selection.in_queue(state))
    if output.print_custom(line, jobs):
        return

    _print_heading(session)
    if only or line.has("nobatch", "limit"):
        jobs = list(jobs)
        tally = Counter(job.status for job in jobs if not job._record.nodes)
        rows = _job_rows(jobs, line)
    else:
        summed = batches.in_queue(queue, selection.with_nodes(queue))
        tally = sum((batch.tally for batch in summed), Counter())
        rows = _batch_rows(summed)
    if not line.has("totals"):
        print("\n".join(map(printable, rows)))
    if only not in ("run", "idle") or line.has("totals"):
        print(end="\n" * (not line.has("totals")))
        _print_totals(session, tally)


def _print_heading(session: Session) -> None:
    address = f"<{session.token.host}:{session.token.port}?..."
    print(
        f"\n\n-- Schedd: {this_machine.name()} : {address} @ {time.strftime('%m/%d/%y %H:%M:%S')}"
    )


def _print_totals(session: Session, of_query: Counter[str]) -> None:
    print(f"Total for query: {_counts(of_query)} ")
    print(f"Total for all users: {_counts(_totals(session))}\n")


def _counted_already(
    session: Session, selection: Selection, line: CommandLine
) -> Counter[str] | None:
    """The totals of whole users' jobs, which the view keeps. None for any other query."""
    is_plain = not (selection.targets or selection.constraint or _only(line) or line.has("limit"))
    if not is_plain or line.has(*(flag.name for flag in output.FLAGS)):
        return None
    session.read(partial(views.catch_up, view=keys.QUEUE_VIEW, notify=session.notify))
    return _totals(session, selection.owners)


def _only(line: CommandLine) -> str | None:
    return "hold" if line.has("hold-codes") else next(filter(line.has, _ONLY), None)


def _filtered(line: CommandLine, jobs: Iterable[Job]) -> Iterable[Job]:
    if only := _only(line):
        jobs = (job for job in jobs if job.status == _ONLY[only])
    if line.has("hold-codes"):
        firsts: dict[object, Job] = {}
        for job in jobs:
            firsts.setdefault((job["HoldReasonCode"], job["HoldReasonSubCode"]), job)
        jobs = firsts.values()
    return islice(jobs, line.limit("limit"))


def _counts(of: Counter[str]) -> str:
    return f"{of.total()} jobs; " + ", ".join(f"{of[status]} {status}" for status in _TOTALS)


def _totals(session: Session, users: Collection[str] = ()) -> Counter[str]:
    """Counts these users' jobs, or all, but for those that a throttle holds back."""
    if not (totals := session.read(partial(cluster_views.totals, users=users))):
        return _tally(materialized(with_frozen_as_running(session.view().state)), users)
    jobs = Counter[str]({**totals.jobs})
    jobs["running"] += jobs.pop("suspended", 0)
    if totals.throttled:
        throttled = with_frozen_as_running(session.state_for(Selection.of(totals.throttled)))
        jobs -= _tally(throttled, users) - _tally(materialized(throttled), users)
    return jobs


def _tally(state: PoolState, users: Collection[str]) -> Counter[str]:
    jobs: Counter[str] = Counter()
    for number, tally in state.tallies().items():
        cluster = state.clusters[number]
        if (cluster.owner in users or not users) and not cluster.ads.has(FILE):
            jobs.update(tally)
    return jobs


def _batch_rows(found: list[batches.Batch]) -> Iterator[str]:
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
        counts = [batch.done, tally["running"], tally["idle"]]
        counts += [tally["held"]] * any_held + [batch.total]
        cells = " ".join(f"{count or '_':>6}" for count in counts)
        when = output.short_date(batch.submitted_at)
        yield f"{batch.owner:<{owners}} {batch.name:<{names}} {when} {cells} {batch.ids}"


def _job_rows(jobs: Iterable[Job], line: CommandLine) -> Iterator[str]:
    only = _only(line)
    clock = "CPU_TIME" if line.has("cputime") else "RUN_TIME"
    yield (
        f" ID      {'OWNER/NODENAME' if line.has('dag') else 'OWNER':<15}"
        + {
            None: f"  SUBMITTED     {clock} ST PRI SIZE CMD",
            "run": f"  SUBMITTED     {clock} HOST(S)",
            "hold": "HELD_SINCE  CODE/SUB HOLD_REASON",
            "idle": "UNIVERSE  CPUS MEMORY STARTS LAST_HOST",
        }[only]
    )
    before, columns = None, ""
    for job, owner in _as_trees(jobs) if line.has("dag") else ((job, job.owner) for job in jobs):
        # Working out the columns for each of a sweep's jobs would be most of a long listing.
        if not (before and _has_same_record(job, before)):
            columns = _columns(job, only, _time_s(job, line))
            before = job if _columns_are_shared(job) else None
        command = "" if only else f" {job.command}"
        yield f"{job.cluster:>4}.{job.proc:<3} {owner:<14} {columns}{command}"


def _has_same_record(job: Job, other: Job) -> bool:
    return job._cluster is other._cluster and replace(job._record, id=other.id) == other._record


def _columns_are_shared(job: Job) -> bool:
    """Whether the other jobs of the cluster have these columns, if their records match."""
    varying = {name.lower() for name in job._cluster.ads.varying()} | _EACH_JOBS_OWN
    return varying.isdisjoint(classad.attributes_read(_IN_COLUMNS, parsed_ad(job)))


def _as_trees(jobs: Iterable[Job]) -> Iterator[tuple[Job, str]]:
    """Puts each workflow before its nodes' jobs, and gives the text for the owner's column."""
    paths: dict[int | None, tuple[int, ...]] = {}
    rows = []
    for job in jobs:
        cluster = job._cluster
        above = paths.get(cluster.number(PARENT, 0), ())
        paths[job.cluster] = path = (*above, job.cluster)
        node = f"{'  ' * len(above)}|-{cluster.string(NODE, 0)}"[1:]
        rows.append((path, job.proc, job, node if above else job.owner))
    return (row[2:] for row in sorted(rows, key=lambda row: row[:2]))


def _time_s(job: Job, line: CommandLine) -> float:
    if line.has("cputime"):
        used_s = job["RemoteUserCpu"]
        return used_s if isinstance(used_s, float) else 0
    if line.has("currentrun") and isinstance(start := job["JobCurrentStartDate"], int):
        return min(max(time.time() - start, 0), job.run_time_s)
    return job.run_time_s


def _columns(job: Job, only: str | None, time_s: float) -> str:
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
    times = f"{output.short_date(job.submitted_at)} {duration(time_s):>12}"
    if only == "run":
        return f"{times} {cell('RemoteHost')}"
    size_kb = job["ImageSize"]
    size_mb = size_kb / 1024 if isinstance(size_kb, int | float) else 0
    return f"{times} {LETTERS[job.status]}  {cell('JobPrio'):<3} {size_mb:>4.1f}"
