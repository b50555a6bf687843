"""Submits a cluster's jobs again, from the description that was kept with it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from lull.client.descriptions import Stored
from lull.client.records import Job
from lull.client.selection import Selection
from lull.client.session import Refused, Session
from lull.submit import rerun_ads, software, submission
from lull.submit.cluster import Cluster
from lull_events.model import reruns, workflows
from lull_formats.errors import InputError, LullError, excerpt
from lull_formats.slotless import SUBMIT_HOST
from lull_formats.software import DIGEST
from lull_formats.submit import Description, Options, Submission, Submitter
from lull_formats.submit.kept import Kept
from lull_formats.table import Table

_NAME = re.compile(r"\+?\w[\w.]*", re.ASCII)
_PLATFORM = re.compile(r'\b(?:Arch|OpSys) *== *"(\w+)"')
_NO_SHELL = "A page has no such shell, so rerun them there."


class WrongMachine(LullError):
    """The jobs may be rerun as they were from another machine."""


class _NoEnvironment(Mapping[str, str]):
    """It has no variables, and refuses `getenv`, which goes through them."""

    def __getitem__(self, name: str) -> str:
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        raise LullError(f"with getenv, the jobs take variables from your shell. {_NO_SHELL}")

    def __len__(self) -> int:
        return 0


class Rerun(NamedTuple):
    cluster: Cluster
    earlier: list[str]  # for each of its jobs, the id of the job that it repeats


class _Repeated(Description):
    """A description whose jobs also get what follows from the jobs that they repeat."""

    additions: rerun_ads.Additions

    def expand(self, cluster: int) -> Submission:
        expanded = super().expand(cluster)
        return expanded._replace(ads=self.additions.added_to(expanded.ads))


def rerun(
    session: Session,
    number: int,
    only_failed: bool,
    changes: Mapping[str, str],
    memory_mb: int | None = None,
) -> Rerun:
    """With `memory_mb`, each job gets that much memory, or what it had if that was more."""
    for name in changes:
        if not _NAME.fullmatch(name):
            raise InputError(f"{excerpt(name)} is not a submit command", "Write NAME=VALUE.")
    jobs, kept = _kept(Stored(session, number), number)
    chosen = _chosen(session, jobs, only_failed)
    description = _description(kept, chosen, changes, memory_mb, submission.here())
    return _submit(session, description, description.expand(cluster=1), chosen)


def rerun_unattended(session: Session, number: int, memory_mb: int | None, packed: str) -> Rerun:
    """Reruns the failures away from the user's shell. Refuses jobs that might then differ."""
    jobs, kept = _kept(Stored(session, number, packed), number)
    chosen, ads = _chosen(session, jobs, only_failed=True), jobs[0]._cluster.ads
    statements = kept.only(job.proc for job in chosen).statements
    lost = {name for one in statements for name in one.lost_environment}
    if missing := sorted({*lost, *kept.lost_macros}):
        raise LullError(
            f"the pool keeps no environment and no password, so the jobs lack their value for "
            f"{', '.join(missing)}. Give it in a terminal: "
            f"{reruns.command(number, memory_mb, missing)}"
        )
    if taken := sorted({*kept.read, *kept.inherited}):
        raise LullError(f"the jobs take {', '.join(taken)} from your shell. {_NO_SHELL}")
    if ads.has(DIGEST):
        raise LullError(f"the jobs' software is built with your shell's settings. {_NO_SHELL}")
    if ads.has(SUBMIT_HOST):
        raise LullError("the jobs run on the machine that submits them, so rerun them there.")
    here = submission.here()._replace(environ=_NoEnvironment())
    description = _description(kept, chosen, {}, memory_mb, here)
    checked = description.expand(cluster=1)
    if _platform(checked.ads, 0) != _platform(ads, chosen[0].proc):
        raise WrongMachine("the jobs would ask for another kind of machine than before")
    return _submit(session, description, checked, chosen)


def _platform(ads: Table, proc: int) -> set[str]:
    """The job's demands for an architecture or a system, which default to its submitter's."""
    return set(_PLATFORM.findall(ads.cell("Requirements", proc) or ""))


def _kept(stored: Stored, number: int) -> tuple[list[Job], Kept]:
    jobs = _jobs_of(stored.session, number)
    _check_repeatable(stored.session, jobs[0])
    if not (kept := stored.read()):
        raise LullError(
            f"no description was kept for cluster {number}, as for jobs from an earlier version "
            "of Lull, from 'lull run' or from an Executor. Submit them again as you did before."
        )
    if not Path(kept.folder).is_dir():
        raise LullError(
            f"cluster {number} was submitted from {kept.folder}, which is not here. "
            "Run this on a machine that has that folder."
        )
    return jobs, kept


def _description(
    kept: Kept,
    chosen: list[Job],
    changes: Mapping[str, str],
    memory_mb: int | None,
    here: Submitter,
) -> Description:
    options = Options(commands=changes, repeated=kept.only(job.proc for job in chosen))
    description = _Repeated("", kept.file, here._replace(folder=Path(kept.folder)), options)
    description.additions = rerun_ads.additions(chosen, changes, memory_mb)
    return description


def _submit(
    session: Session, description: Description, checked: Submission, chosen: list[Job]
) -> Rerun:
    number = chosen[0].cluster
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
