"""Submitting, holding, releasing and removing the jobs of a workflow's nodes."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lull_events.model import facts, requests, workflows
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.reason_codes import HELD_BY_USER
from lull_events.model.records import PoolState
from lull_formats.classad import quote
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.workflows import admission, chores
from lull_services.scheduler.workflows.ready_nodes import ReadyNodes


def submission(
    state: PoolState, ready_nodes: ReadyNodes, workflow: int, index: int, report: requests.ChoreDone
) -> tuple[Principal, requests.Submit]:
    """The user and the request for a node's jobs, with attributes that name the node."""
    if report.jobs is None:
        raise Refusal("invalid", report.trouble or "its home sent no jobs.")
    cluster = state.clusters[workflow]
    member = state.members.users.get(cluster.owner)
    is_admin = ready_nodes.workflow.by_admin and (member is None or member.admin)
    own = {
        workflows.PARENT: str(workflow),
        workflows.NODE: quote(ready_nodes.graph.names[index]),
        "DAGParentNodeNames": quote(chores.parents_of(ready_nodes, index)),
        "JobBatchName": cluster.ads.cell("JobBatchName", 0) or '""',
    }
    jobs = replace(report.jobs, ads=admission.with_attributes(report.jobs.ads, own))
    return Principal("admin" if is_admin else "user", cluster.owner), jobs


def held(state: PoolState, workflow: int, clusters: Iterable[int]) -> Iterator[Fact]:
    for cluster in clusters:
        if procs := state.procs_where(cluster, lambda job: job.fate == "queued"):
            yield facts.JobsHeld(cluster, procs, workflows.hold_reason(workflow), HELD_BY_USER)


def released(state: PoolState, workflow: int, clusters: Iterable[int]) -> Iterator[Fact]:
    """Releases the nodes' jobs, but not one that was held for a reason of its own."""
    why = workflows.hold_reason(workflow)
    for cluster in clusters:
        if procs := state.procs_where(
            cluster, lambda job: job.fate == "held" and job.reason == why
        ):
            yield facts.JobsReleased(cluster, procs, f"its workflow {workflow} was released")


def removed(state: PoolState, cluster: int, reason: str) -> Iterator[Fact]:
    if procs := state.procs_where(cluster, lambda job: job.fate in ("queued", "held")):
        yield facts.JobsRemoved(cluster, procs, reason)


def are_final(state: PoolState, cluster: int) -> bool:
    """Whether the jobs have ended and their files have been delivered."""
    return all(job.is_final for job, _ in state.groups_of(cluster))
