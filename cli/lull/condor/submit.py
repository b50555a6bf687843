"""condor_submit"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from pathlib import Path

from lull.client.session import Session
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError
from lull.submit import dry_run, submission
from lull_events.model import requests
from lull_formats.errors import InputError, LullError
from lull_formats.submit import Description, Options, Submission
from lull_formats.transfer.plans import SPOOLED

DESCRIBING_FLAGS = (
    Flag("append", "A submit command that overrides the file's", ("command",)),
    Flag("queue", "The queue statement, if the file has none; put it last", "several"),
    Flag("batch-name", "A name for the jobs in condor_q", ("name",)),
    Flag("file", "The submit file", ("file",)),
)
FLAGS = (
    *flags.QUEUE,
    *DESCRIBING_FLAGS,
    Flag("terse", "Print only the first and last job's id"),
    Flag("dry-run", "Write the ads to a file (- for the screen), and queue nothing", ("file",), 3),
    Flag("dump", "The same as -dry-run", ("file",), shortest=2),
    Flag("verbose", "Print each job's ad"),
    Flag("unused", "Do not warn of lines that nothing uses"),
    Flag("maxjobs", "Queue nothing if there are more jobs than this", ("num",)),
    Flag(
        "single-cluster",
        "Queue nothing if executable changes, which starts a new cluster",
        shortest=2,
    ),
    Flag("spool", "Send the input now, and keep the output for condor_transfer_data"),
    Flag("remote", "The same as -name with -spool", ("schedd",)),
    Flag("disable", "Accepted; the executable and the log are still checked", shortest=2),
    Flag("factory", "Accepted; waiting jobs already take little memory", shortest=2),
    Flag("allow-crlf-script", "Accepted; it changes nothing", shortest=2),
)
_QUEUE = re.compile(r"\s*queue(\s+[^=\s].*|\s*)", re.IGNORECASE | re.DOTALL)
_SPOOLING = ("should_transfer_files = YES", f"MY.{SPOOLED} = true")


def main() -> None:
    flags.run("condor_submit [options] [file] [name=value] ...", FLAGS, _submit, "\nERROR: ")


def description_from(line: CommandLine) -> Description:
    """Reads the submit description from condor_submit's words, which `lull submit` takes too."""
    files = line.all("file") + [word for word in line.words if not _is_assignment(word)]
    if len(files) > 1:
        raise UsageError(f"there are several submit files: {', '.join(files)}. Give one.")
    added = [f"batch_name = {submission.without_macros(name)}" for name in line.all("batch-name")]
    added += _SPOOLING if line.has("spool", "remote") else ()
    queues = [found[1] for found in map(_QUEUE.fullmatch, line.all("append")) if found]
    queues += [" ".join(line.all("queue"))] * line.has("queue")
    if len(queues) > 1:
        raise UsageError("there are several queue statements on the command line. Give one.")
    options = Options(
        before=[word for word in line.words if _is_assignment(word)],
        appended=[*(text for text in line.all("append") if not _QUEUE.fullmatch(text)), *added],
        queue=queues[0].strip() if queues else None,
    )
    if not files and sys.stdin.isatty():
        raise UsageError("no submit file is given. Name one, or pipe it in.")
    return submission.from_file(files[0] if files else "-", options)


def _is_assignment(word: str) -> bool:
    return "=" in word and not Path(word).is_file()


def print_warning(warning: str) -> None:
    print(f"WARNING: {warning}", file=sys.stderr)


@contextmanager
def id_first(line: CommandLine) -> Iterator[None]:
    """Delays warnings for -terse, since Nextflow takes the first word printed as the id."""
    if not line.has("terse"):
        yield
        return
    kept = io.StringIO()
    try:
        with redirect_stderr(kept):
            yield
    finally:
        sys.stdout.flush()
        sys.stderr.write(kept.getvalue())


def submit_each(
    session: Session,
    described: Sequence[tuple[Description, Submission]],
    warn: Callable[[str], None] | None = None,
    after: Sequence[str] = (),
) -> list[int]:
    """Submits the clusters, and returns their numbers. If one fails, the others are removed."""
    queued: list[int] = []
    try:
        for description, checked in described:
            queued.append(submission.submit(session, description, checked, warn, after).id)
    except LullError:
        if queued:
            with suppress(LullError):  # they may have ended, and the first error matters more
                reason = "a later cluster of the same file was refused"
                session.demand(requests.Remove([*map(str, queued)], reason))
        raise
    return queued


def _submit(line: CommandLine) -> None:
    with id_first(line):
        described = _checked(line)
        if target := line.value("dry-run") or line.value("dump"):
            with (
                nullcontext(sys.stdout)
                if target == "-"
                else open(target, "w", encoding="utf-8") as file
            ):
                dry_run.write_text([checked for _, checked in described], file)
        elif described[0][1].ads.count:
            _report(line, described, submit_each(line.session(), described, print_warning))


def _checked(line: CommandLine) -> list[tuple[Description, Submission]]:
    try:
        described = description_from(line).clusters()
    except InputError:
        from lull.submit.dag_files import is_dag  # which is slow to import

        for file in filter(is_dag, filter(os.path.isfile, line.all("file") + line.words)):
            raise UsageError(f"{file} is a DAG file. Give it to condor_submit_dag.") from None
        raise
    for warning in described[0][1].warnings:
        if not (line.has("unused") and "' was unused. " in warning):
            print_warning(warning)
    count, most = sum(checked.ads.count for _, checked in described), line.number("maxjobs")
    if most and count > most:
        raise UsageError(
            f"Number of submitted jobs would exceed -maxjobs ({most}). Nothing is queued."
        )
    if len(described) > 1 and line.has("single-cluster"):
        raise UsageError("executable changes, and -single-cluster is given. Nothing is queued.")
    return described


def _report(
    line: CommandLine, described: Sequence[tuple[Description, Submission]], clusters: Sequence[int]
) -> None:
    if not line.has("terse"):
        dots = 0 if line.has("verbose") else sum(checked.ads.count for _, checked in described)
        print(f"Submitting job(s){'.' * min(dots, 1000)}")
    for (description, checked), cluster in zip(described, clusters, strict=True):
        count = checked.ads.count
        if line.has("terse"):
            print(f"{cluster}.0 - {cluster}.{count - 1}")
        elif line.has("verbose"):
            ads = description.expand(cluster) if checked.uses_cluster else checked
            for proc in range(count):
                print(f"\n** Proc {cluster}.{proc}:\n{dry_run.ad_text(ads, proc, cluster)}")
        else:
            print(f"{count} job(s) submitted to cluster {cluster}.")
