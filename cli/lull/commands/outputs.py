"""lull logs, shell and fetch"""

import io
import os

import click

from lull.client import logs as job_logs
from lull.client import notices, outputs, workflow_logs
from lull.client.selection import Selection, checked_target
from lull.client.session import open_session
from lull.commands import completion
from lull.commands.common import json_option, pool_option, print_json, print_table


@click.command()
@click.argument("target", metavar="JOB", shell_complete=completion.jobs)
@click.option("--follow", "-f", is_flag=True, help="Keep showing output until the job ends.")
@click.option("--stderr", "errors", is_flag=True, help="Show standard error instead.")
@click.option("--both", is_flag=True, help="Also show the job's standard error.")
@click.option("--node", metavar="NAME", help="Show the output of this node of the workflow.")
@json_option
@pool_option
def logs(
    target: str, follow: bool, errors: bool, both: bool, node: str | None, as_json: bool
) -> None:
    """Show a job's output. A cluster stands for its first job.

    For a workflow, show its scripts' output and that of its failed nodes.
    """
    if as_json and follow:
        raise click.UsageError("--json cannot be combined with --follow.")
    session = open_session()
    asked = (job := outputs.find_job(session, target)).id
    if node is not None:
        job = workflow_logs.job_of(session, job, node[:2000])
    if job._record.nodes and not as_json:
        return workflow_logs.show(session, job, follow, with_nodes=node is None or job.id != asked)
    streams: tuple[outputs.Stream, ...] = (
        ("output", "error") if both else ("error",) if errors else ("output",)
    )
    if not as_json:
        return job_logs.show(session, job, streams, follow)
    texts: dict[str, str | None] = dict.fromkeys(streams)
    job = outputs.collected(session, job)
    for stream in streams:
        tails = job_logs.tails_of(job, {stream: (text := io.BytesIO())})
        if tails and job_logs.is_only_on_desktop(session, job, tails):
            job_logs.copy_from_desktop(session, job, tails)
        elif tails and outputs.is_here(job) and tails[stream].path.is_file():
            tails[stream].copy_new()
        else:
            continue
        texts[stream] = text.getvalue().decode(errors="replace")
    return print_json({"id": job.id, "status": job.status, **texts})


@click.command()
@click.argument("target", metavar="JOB", shell_complete=completion.jobs)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--tty", "-t", is_flag=True, help="Give the command a terminal, as top or vi need.")
@click.option("--wait", is_flag=True, help="Wait until the job runs.")
@pool_option
def shell(target: str, command: tuple[str, ...], tty: bool, wait: bool) -> int:
    """Open a shell, or run a command, inside a running job of yours.

    It has the job's folder, environment and container, and is frozen and ended with the job.
    The exit status is the command's.
    """
    from lull.client import shell as job_shell  # which is slow to import

    session = open_session()
    job = outputs.find_job(session, target)
    job = job_shell.wait_until_running(session, job) if wait else job
    shells = [] if command else job_shell.shells()
    return job_shell.run(session, job, command, shells, tty or (not command and os.isatty(0)))


@click.command()
@click.argument(
    "targets", nargs=-1, required=True, metavar="CLUSTER|JOB...", shell_complete=completion.jobs
)
@json_option
@pool_option
def fetch(targets: tuple[str, ...], as_json: bool) -> None:
    """Download finished jobs' files, and show where they are.

    Files that are already in place are only listed.
    """
    session = open_session()
    jobs = outputs.finished_jobs(session, Selection.of(map(checked_target, targets)))
    outputs.collect(session, jobs)
    notices.report_displaced(session, jobs)
    rows = [
        (job.id, job["Iwd"], outputs.file_of(job, "output"), outputs.file_of(job, "error"))
        for job in jobs
    ]
    names = ("id", "folder", "output", "error")
    if as_json:
        return print_json([dict(zip(names, row, strict=True)) for row in rows])
    return print_table([name.upper() for name in names], rows)
