"""condor_submit"""

import sys
from pathlib import Path

from lull import dry_run, submitting
from lull.condor import flags
from lull.condor.flags import CommandLine, Flag, UsageError
from lull_formats.submit import Description, Options

DESCRIBING_FLAGS = (
    Flag("append", "A submit command that overrides the file's", ("command",)),
    Flag("queue", "The queue statement, if the file has none; put it last", "several"),
    Flag("batch-name", "A name for the jobs in condor_q", ("name",)),
    Flag("file", "The submit file", ("file",)),
)
FLAGS = (
    flags.POOL,
    *DESCRIBING_FLAGS,
    Flag("terse", "Print only the first and last job's id"),
    Flag("dry-run", "Write the ads to a file (- for the screen), and queue nothing", ("file",), 3),
)


def main() -> None:
    flags.run("condor_submit [options] [file] [name=value] ...", FLAGS, _submit, "\nERROR: ")


def description_from(line: CommandLine) -> Description:
    """`lull submit` takes the same words."""
    files = line.all("file") + [word for word in line.words if not _is_assignment(word)]
    if len(files) > 1:
        raise UsageError(f"there are several submit files: {', '.join(files)}. Give one.")
    names = [f"batch_name = {submitting.literally(name)}" for name in line.all("batch-name")]
    options = Options(
        before=[word for word in line.words if _is_assignment(word)],
        appended=[*line.all("append"), *names],
        queue=" ".join(line.all("queue")) if line.has("queue") else None,
    )
    if not files and sys.stdin.isatty():
        raise UsageError("no submit file is given. Name one, or pipe it in.")
    return submitting.from_file(files[0] if files else "-", options)


def _is_assignment(word: str) -> bool:
    return "=" in word and not Path(word).is_file()


def _submit(line: CommandLine) -> None:
    description = description_from(line)
    checked = description.expand(cluster=1)
    for warning in checked.warnings:
        print(f"WARNING: {warning}", file=sys.stderr)
    count = checked.ads.count
    if target := line.value("dry-run"):
        text = dry_run.text(checked)
        print(text) if target == "-" else Path(target).write_text(text, encoding="utf-8")
    elif count:
        cluster = submitting.submit(line.session(), description, checked).id
        if line.has("terse"):
            print(f"{cluster}.0 - {cluster}.{count - 1}")
        else:
            print(f"Submitting job(s){'.' * min(count, 1000)}")
            print(f"{count} job(s) submitted to cluster {cluster}.")
