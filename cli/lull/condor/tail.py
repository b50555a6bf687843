"""condor_tail and condor_transfer_data"""

import sys

from lull.client import logs, notices, outputs
from lull.client.selection import Selection
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError

_DEFAULT_BYTES = 1024
TAIL_FLAGS = (
    *flags.QUEUE,
    Flag("maxbytes", f"How much of the end to show. Default: {_DEFAULT_BYTES}", ("num",)),
    Flag("follow", "Keep showing output until the job ends"),
    Flag("auto-retry", "Wait for the job to start"),
    Flag("stderr", "Standard error instead of standard output"),
    Flag("no-stdout", "Only the files named, or else standard error", shortest=2),
)
TRANSFER_FLAGS = (*flags.QUEUE, flags.CONSTRAINT, Flag("all", "All finished jobs"))


def tail() -> None:
    flags.run("condor_tail [options] cluster[.proc] [file ...]", TAIL_FLAGS, _tail)


def _tail(line: CommandLine) -> None:
    if not line.words:
        raise UsageError("You did not specify a job. See -help.")
    most = line.number("maxbytes")
    session = line.session()
    job = outputs.find_job(session, line.words[0])
    if line.has("auto-retry"):
        job = outputs.wait_for_start(session, job)
    names = line.words[1:]
    streams: list[outputs.Stream] = ["error" if line.has("stderr", "no-stdout") else "output"]
    if names and line.has("no-stdout") and not line.has("stderr"):
        streams = []
    most = _DEFAULT_BYTES if most is None else most
    logs.show(session, job, streams, line.has("follow"), most, names)


def transfer_data() -> None:
    synopsis = "condor_transfer_data [options] [cluster | cluster.proc | owner] ..."
    flags.run(synopsis, TRANSFER_FLAGS, _transfer)


def _transfer(line: CommandLine) -> None:
    if not (line.words or line.constraint or line.has("all")):
        raise UsageError("You did not specify any jobs. See -help.")
    session = line.session()
    jobs = outputs.finished_jobs(session, Selection.as_condor_sees(line.words, line.constraint))
    print("Fetching data files...", flush=True)
    if not outputs.collect(session, jobs):
        print("Nothing is copied: the files are already in place.", file=sys.stderr)
    notices.report_displaced(session, jobs)
