"""lull q, history, wait, rm, hold and release"""

from collections.abc import Sequence

import click

from lull.api import Pool
from lull.client import notices
from lull.client.actions import JobsRequest, change
from lull.client.console import duration
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import notify_on_stderr, open_session
from lull.client.waiting import wait_for
from lull.commands import completion
from lull.commands.common import (
    constraint_option,
    json_option,
    pool_option,
    print_json,
    print_table,
)
from lull.commands.progress import progress_bar
from lull.condor.ad_formats import ad_as_json
from lull_events.model import job_status, outcomes, requests
from lull_events.model.workflows import FILE
from lull_formats.errors import printable

which_argument = click.argument(
    "which", nargs=-1, metavar="[CLUSTER|JOB|USER]...", shell_complete=completion.jobs
)


def _as_json(job: Job) -> dict[str, object]:
    names = ("id", "owner", "status", "machine", "exit_code", "signal", "reason", "command")
    outcome = outcomes.outcome_of(job._cluster, job._record)
    fields = {name: getattr(job, name) for name in names}
    return fields | {"outcome": outcome, "ad": ad_as_json(job)}


def _outcome(job: Job) -> str:
    if job.status != "completed":
        return job.status
    if job.signal:
        return f"signal {job.signal}, {job_status.signal_name(job.signal)}".removesuffix(", ")
    is_as_usual = job.succeeded == (not job.exit_code)
    note = "" if is_as_usual else ", succeeded" if job.succeeded else ", failed"
    return f"exit {job.exit_code}{note}"


def _show(jobs: Sequence[Job], as_json: bool, if_empty: str) -> None:
    if as_json:
        return print_json([_as_json(job) for job in jobs])
    rows = [
        (
            job.id,
            job.owner,
            _outcome(job),
            None if job.status == "idle" else job.machine,
            duration(job.run_time_s),
            f"{job.command}  ({job.reason})" if job.reason else job.command,
        )
        for job in jobs
    ]
    return print_table(("ID", "OWNER", "STATE", "MACHINE", "RUN TIME", "COMMAND"), rows, if_empty)


@click.command()
@which_argument
@constraint_option
@json_option
@pool_option
def q(which: tuple[str, ...], constraint: str | None, as_json: bool) -> None:
    """List the jobs in the queue."""
    notices.warn_of_job_logs(session := open_session())
    _show(Pool(session).queue(*which, constraint=constraint), as_json, "No jobs are queued.")


@click.command()
@which_argument
@constraint_option
@click.option("--limit", "-n", type=click.IntRange(min=0), help="List at most this many jobs.")
@json_option
@pool_option
def history(
    which: tuple[str, ...], constraint: str | None, limit: int | None, as_json: bool
) -> None:
    """List the jobs that have left the queue, the latest first."""
    jobs = Pool(open_session()).history(*which, constraint=constraint, limit=limit)
    _show(jobs, as_json, "No jobs have finished.")


@click.command()
@click.argument("targets", nargs=-1, metavar="[CLUSTER|JOB]...", shell_complete=completion.jobs)
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Give up after this long."
)
@json_option
@pool_option
def wait(targets: tuple[str, ...], timeout: float | None, as_json: bool) -> int:
    """Wait for jobs to end. The exit status is 1 if any of them failed.

    Without arguments it waits for all your queued jobs, or else reports the last cluster to end. It
    also reports jobs that ended within a minute before those were submitted, unless an earlier wait
    has.
    """
    with progress_bar() as show:
        jobs = wait_for(open_session(), targets, timeout, show)
    failed = [job for job in jobs if not job.succeeded]
    if as_json:
        print_json([_as_json(job) for job in jobs])
    elif jobs:
        print(f"{len(jobs) - len(failed)} of {len(jobs)} job(s) succeeded.")
    else:
        print("You have no jobs to wait for.")
    if failed:
        shown = ", ".join(f"{job.id} ({_outcome(job)})" for job in failed[:10])
        advice = f"See 'lull logs --both {failed[0].id}'." if failed[0]["NumJobStarts"] else ""
        if FILE in failed[0] and failed[0].reason:
            advice = f"{printable(failed[0].reason)}. Submit it again to run what is left."
        notify_on_stderr(f"failed: {shown}{', ...' * (len(failed) > 10)}. {advice}".rstrip())
    return 1 if failed else 0


def _action_command(name: str, request: JobsRequest, done: str, summary: str) -> click.Command:
    @click.command(name, help=summary)
    @which_argument
    @click.option("--all", "everything", is_flag=True, help="All jobs that you may change.")
    @constraint_option
    @click.option(
        "--reason", default=f"via lull {name}", metavar="TEXT", help="Shown in the job log."
    )
    @json_option
    @pool_option
    def command(
        which: tuple[str, ...], everything: bool, constraint: str | None, reason: str, as_json: bool
    ) -> None:
        if bool(which or constraint) == everything:
            raise click.UsageError("Name jobs or give --constraint, or else give --all.")
        count = change(open_session(), request, Selection.of(which, constraint), reason)
        print_json({"jobs": count}) if as_json else print(f"{count} job(s) {done}.")

    return command


rm = _action_command("rm", requests.Remove, "removed", "Take jobs out of the queue.")
hold = _action_command("hold", requests.Hold, "held", "Stop jobs, and keep them from starting.")
release = _action_command("release", requests.Release, "released", "Let held jobs start again.")
