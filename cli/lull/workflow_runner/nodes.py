"""Turns a node's submit file into a request when the node is ready, as condor_submit would."""

import time
from collections.abc import Callable
from pathlib import Path

from lull.client.pinning import check_job_flags
from lull.client.session import Session
from lull.submit import dag_files, software, staging, submission
from lull_events.host import this_machine
from lull_events.model import requests, workflows
from lull_events.model.workflows import Chore
from lull_formats import classad
from lull_formats.dag.recipes import Recipe
from lull_formats.errors import InputError
from lull_formats.submit import Submitter

_IN_SUBMIT_FILES = ("JOB", "RETRY", "DAG_STATUS", "FAILED_COUNT", "DAG_PARENT_NAMES")
_known_software: software.Known = {}  # a runner has one workflow, whose nodes then share one pull


def folder_of(chore: Chore, recipe: Recipe) -> Path:
    return Path(classad.string_in(chore.ad.get("Iwd")), recipe.folder)


def jobs_of(
    chore: Chore,
    recipe: Recipe,
    session: Session,
    warn: Callable[[str], None],
    report_mode: Callable[[str], None],
) -> requests.Submit:
    domain = classad.string_in(chore.ad.get("FileSystemDomain"))
    machine = (this_machine.arch(), this_machine.opsys(), domain)
    now_s, folder = int(time.time()), folder_of(chore, recipe)
    submitter = Submitter(folder, chore.environment, *machine, now_s, check_job_flags)
    priority = _number(chore, "JobPrio") + int(chore.macros["PRIORITY"])
    if recipe.is_dag:
        return _subdag(chore, recipe, submitter, priority, warn)
    given = {name: submission.without_macros(chore.macros[name]) for name in _IN_SUBMIT_FILES}
    given |= {"NODE_NAME": given["JOB"], workflows.PARENT: str(chore.workflow)}
    given |= {"priority": str(priority)} if priority else {}
    description = dag_files.description_of(recipe, chore.description, submitter, given)
    if dag_files.NO_MAIL in chore.ad:
        appended = [*description.options.appended, "notification = never"]
        description = description._replace(options=description.options._replace(appended=appended))
    found, shown = description.expand(int(chore.macros["CLUSTERID"])), description.file
    if found.ads.count == 0:
        raise InputError(f"{shown} queues no jobs", "Check its queue statement.")
    for warning in found.warnings:
        if warning.startswith(f"{shown}, line "):  # and so is not about a macro given here
            warn(warning)
    submission.create_logs(found.ads)
    ads = software.staged(session, found.ads, warn, report_mode, _known_software)
    host = classad.string_in(chore.ad.get(workflows.SUBMIT_HOST))
    ads = staging.staged(session, ads, warn, report_mode, host)
    return submission.request_for(ads, found.environments)


def _subdag(
    chore: Chore, recipe: Recipe, submitter: Submitter, priority: int, warn: Callable[[str], None]
) -> requests.Submit:
    """Prepares a nested workflow. A retry goes on from its rescue file."""
    force = chore.ad.get(dag_files.FORCE) == "true" and chore.macros["RETRY"] == "0"
    depth = _number(chore, dag_files.DEPTH) + 1
    inherited = {
        n: chore.ad[n] for n in (dag_files.NO_MAIL, workflows.SUBMIT_HOST) if n in chore.ad
    }
    options = dag_files.DagOptions(
        force=force, priority=priority, attributes=inherited, depth=depth
    )
    dag = dag_files.prepared(recipe.file, submitter, options)
    for warning in dag.warnings:
        warn(warning)
    if force:
        dag_files.put_rescues_aside(str(submitter.folder / recipe.file), after=0)
    return dag.request


def _number(chore: Chore, attribute: str) -> int:
    value = classad.lookup(attribute.lower(), classad.parse_attributes(chore.ad))
    return value if isinstance(value, int) else 0
