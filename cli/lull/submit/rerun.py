"""Submits a cluster's jobs again, from the description that was kept with it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lull.client.descriptions import Stored
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull.submit import software, submission
from lull.submit.cluster import Cluster
from lull_events.model import workflows
from lull_formats.errors import InputError, LullError, excerpt
from lull_formats.software import DIGEST
from lull_formats.submit import Description, Options

_NAME = re.compile(r"\+?\w[\w.]*", re.ASCII)


class Rerun(NamedTuple):
    cluster: Cluster
    earlier: list[str]  # for each of its jobs, the id of the job that it repeats


def rerun(session: Session, number: int, only_failed: bool, changes: Mapping[str, str]) -> Rerun:
    for name in changes:
        if not _NAME.fullmatch(name):
            raise InputError(f"{excerpt(name)} is not a submit command", "Write NAME=VALUE.")
    jobs = _jobs_of(session, number)
    _check_repeatable(session, jobs[0])
    if not (kept := Stored(session, number).read()):
        raise LullError(
            f"no description was kept for cluster {number}, as for jobs from an earlier version "
            "of Lull, from 'lull run' or from an Executor. Submit them again as you did before."
        )
    if not Path(kept.folder).is_dir():
        raise LullError(
            f"cluster {number} was submitted from {kept.folder}, which is not here. "
            "Run this on a machine that has that folder."
        )
    chosen = _chosen(session, jobs, only_failed)
    options = Options(commands=changes, repeated=kept.only(job.proc for job in chosen))
    submitter = submission.here()._replace(folder=Path(kept.folder))
    description = Description("", kept.file, submitter, options)
    checked = description.expand(cluster=1)
    session.warn(checked.warnings)
    known: software.Known = {}
    cluster = submission.submit(session, description, checked, known=known)
    earlier = {job[DIGEST] for job in chosen if DIGEST in job}
    for source in (
        source for source, new in known.items() if earlier and new.digest not in earlier
    ):
        session.warn([f"{source} is not the software that cluster {number} ran with."])
    return Rerun(cluster, [job.id for job in chosen])


def _jobs_of(session: Session, number: int) -> list[Job]:
    whole = Selection.of([number])
    # The queue comes first, so that a job that leaves it meanwhile is still found.
    found = {job.proc: job for job in (*session.queue(whole), *session.history(whole))}
    if not found:
        raise Refused(f"there is no cluster {number} in the queue or the history.", "not_found")
    return [job for _, job in sorted(found.items())]


def _check_repeatable(session: Session, job: Job) -> None:
    number, ads = job.cluster, job._cluster.ads
    if job.owner != session.token.principal.name:
        raise Refused(f"cluster {number} belongs to {job.owner}, not to you.", "forbidden")
    if ads.has(workflows.FILE) or ads.has(workflows.PARENT):
        what = "a workflow" if ads.has(workflows.FILE) else "a workflow's node"
        advice = "Submit the DAG file again, which runs only the nodes that are not done."
        raise Refused(f"cluster {number} is {what}. {advice}", "invalid")


def _chosen(session: Session, jobs: list[Job], only_failed: bool) -> list[Job]:
    number = jobs[0].cluster
    ended = [job for job in jobs if job.status in ("completed", "removed")]
    chosen = [job for job in ended if not job.succeeded] if only_failed else jobs
    unfinished = f"{len(jobs) - len(ended):,} job(s) of cluster {number} have not ended"
    if not chosen:
        more = f", but {unfinished}. See 'lull q {number}'" * (len(ended) < len(jobs))
        raise Refused(f"no job of cluster {number} has failed{more}.", "wrong_state")
    if len(ended) < len(jobs):
        effect = "are left as they are" if only_failed else "may write the same files"
        session.warn([f"{unfinished}, and {effect}."])
    return chosen
