"""How facts change workflows, and the jobs that wait for others. It is a part of `state.apply`."""

from collections.abc import Iterable

from msgspec.structs import replace

from lull_events.model import facts, ids, outcomes
from lull_events.model.records import ClusterRecord, JobRecord, PoolState
from lull_events.model.workflows import (
    MARKS,
    STATUS_REMOVED,
    Node,
    Progress,
    WorkflowRecord,
    initial_marks,
    is_stopped,
)

_Changes = Iterable[tuple[JobRecord, JobRecord]]


def apply(state: PoolState, fact: facts.WorkflowFact, job: JobRecord) -> JobRecord:
    """Applies the fact, and returns the new record of the workflow's own job."""
    if isinstance(fact, facts.WorkflowBegan):
        marks = initial_marks(fact.graph)
        state.workflows[fact.cluster] = WorkflowRecord(fact.graph, marks, fact.by_admin)
        return replace(job, nodes=Progress(len(marks), marks.count(MARKS["done"])))
    workflow = state.workflows[fact.cluster]
    assert job.nodes
    match fact:
        case facts.WorkflowHomed():
            workflow.home = fact.machine
        case facts.WorkflowStopping():
            workflow.stop = fact.stop
        case facts.NodeAdvanced(node=index, now=now):
            before = workflow.nodes.pop(index, Node())
            workflow.marks[index] = MARKS[now.phase]
            if now.phase != "done":
                workflow.nodes[index] = now
            if is_stopped(now, workflow.stop):
                workflow.stopped.append(index)
            state.last_cluster = max(state.last_cluster, now.cluster)
            counts = {
                phase: getattr(job.nodes, phase) + (now.phase == phase) - (before.phase == phase)
                for phase in ("done", "failed", "queued")
            }
            return replace(job, nodes=replace(job.nodes, **counts))
        case facts.WorkflowEnded():
            del state.workflows[fact.cluster]
            job = replace(job, nodes=replace(job.nodes, is_over=True), hold_code=None)
            if job.fate != "removed":
                reason = fact.reason or None
                return replace(job, fate="completed", exit_code=fact.exit_code, reason=reason)
            if workflow.stop and workflow.stop.status == STATUS_REMOVED:
                return replace(job, reason=fact.reason)  # which tells of a missing rescue file
    return job


def failed_by(fact: facts.Fact, cluster: ClusterRecord, changes: _Changes) -> ids.Ranges:
    """The cluster's jobs that can no longer succeed after this fact."""
    match fact:
        case facts.JobsRemoved():
            return fact.procs
        case facts.JobsCleared():  # with files that were never delivered
            return ids.ranges_of(job.proc for job, _ in changes if job.undelivered)
        case facts.JobsSkipped():
            ended = (job for _, job in changes)
            return ids.ranges_of(
                j.proc for j in ended if outcomes.outcome_of(cluster, j) == "failed"
            )
        case facts.WorkflowEnded() if fact.exit_code:
            return [(0, 1)]
        case facts.JobCompleted(job=job_id, exit_code=code, signal=signal):
            if not outcomes.is_success(cluster, job_id, code, signal):
                proc = ids.split_id(job_id)[1]
                return [(proc, proc + 1)]
    return []


def note_failures(
    state: PoolState, fact: facts.Fact, cluster: ClusterRecord, changes: _Changes
) -> None:
    """Keeps the failures while a job of the cluster is queued. After that, the history has them."""
    if cluster.id not in state.clusters:
        state.failed.pop(cluster.id, None)
        state.awaited.pop(cluster.id, None)
        return
    for start, stop in failed_by(fact, cluster, changes):
        ids.append(state.failed.setdefault(cluster.id, []), start, stop)
