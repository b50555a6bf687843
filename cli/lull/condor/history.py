"""condor_history"""

from itertools import islice

from lull.condor import flags, output
from lull.condor.flags import CommandLine, Flag
from lull.condor.q import LETTERS
from lull.console import duration, printable
from lull.selection import Selection

FLAGS = (
    flags.POOL,
    flags.CONSTRAINT,
    Flag("limit", "At most this many jobs", ("num",), shortest=2),
    Flag("match", "The same as -limit", ("num",)),
    Flag("backwards", "The latest first (the default)"),
    Flag("wide", "Accepted; nothing is ever cut"),
    *output.FLAGS,
    Flag("forwards", "The earliest first", shortest=4),
)


def main() -> None:
    flags.run("condor_history [options] [cluster | cluster.proc | owner] ...", FLAGS, _show)


def _show(line: CommandLine) -> None:
    found = line.session().history(Selection.of(line.words, line.constraint))
    limit = line.number("limit") if line.has("limit") else line.number("match")
    jobs = list(islice(reversed(list(found)) if line.has("forwards") else found, limit))
    if output.print_custom(line, jobs):
        return
    print(" ID          OWNER            SUBMITTED   RUN_TIME   ST   COMPLETED CMD")
    for job in jobs:
        ended = job["CompletionDate"]
        completed = output.short_date(ended) if isinstance(ended, int) else ""
        times = f"{output.short_date(job.submitted_at)} {duration(job.run_time_s):>12}"
        row = f"{job.id:<12} {job.owner:<14} {times} {LETTERS[job.status]}  {completed:<11}"
        print(printable(f"{row} {job.command}"))
