"""Shows a workflow's output: its own notes, with those of scripts, and that of its nodes' jobs."""

import sys
from collections.abc import Sequence

from lull.client import logs, nodes, outputs
from lull.client.records import Job
from lull.client.session import Session
from lull_events.model.node_status import NodeStatus
from lull_formats.errors import LullError, printable

_MOST_NODES = 10
_LAST_BYTES = 8192  # of each of their streams


def job_of(session: Session, workflow: Job, name: str) -> Job:
    """The job that stands for the node: the one that failed in its last try, or else the first.

    For a node that never got as far as a job, that is the workflow, which has its scripts' output.
    """
    if not workflow._record.nodes:
        raise LullError(f"job {workflow.id} is not a workflow, so it has no nodes.")
    node = nodes.named(session, workflow.cluster, name)
    if not node.tries:
        raise LullError(f"{printable(str(node))}, and has no output of this run.")
    job = node.tries[-1].job
    if not job or any(script in node.tries[-1].cause for script in ("PRE script", "POST script")):
        notes = outputs.file_of(workflow, "output")
        session.notify(f"{printable(str(node)).rstrip('.')}. What scripts print is in {notes}.")
    return outputs.find_job(session, job) if job else workflow


def show(session: Session, workflow: Job, follow: bool, with_nodes: bool = True) -> None:
    """Prints the workflow's notes, and then the end of what each failed node printed."""
    notes = outputs.file_of(workflow, "output")
    if follow or (notes and notes.is_file()):
        logs.show(session, workflow, ["output"], follow)
    elif workflow._record.nodes and workflow._record.nodes.failed:
        session.notify(f"the notes of workflow {workflow.cluster} are not here, at {notes}.")
    if not with_nodes:
        return
    failed = nodes.page(session, workflow.cluster, state="failed", limit=_MOST_NODES)
    for node in failed.nodes:
        _show_failed(session, node)
    if (more := failed.total - len(failed.nodes)) or not failed.total:
        fact = f"{more:,} more nodes have failed" if more else "no node has failed"
        session.notify(f"{fact}. 'lull logs {workflow.cluster} --node NAME' shows a node's output.")


def _show_failed(session: Session, node: NodeStatus) -> None:
    _heading(str(node))
    if not (node.tries and (name := node.tries[-1].job)):
        return
    try:
        job = outputs.find_job(session, name)
        if job._record.nodes:
            return show(session, job, follow=False)
        streams: Sequence[outputs.Stream] = ("output", "error")
        kept = logs.tails_of(job, dict.fromkeys(streams, sys.stdout.buffer))
        # For a job that keeps neither, `show` says what to add.
        for stream in [one for one in streams if one in kept] or streams[:1]:
            _heading(f"the end of the {stream} of job {name}", "--")
            logs.show(session, job, [stream], False, _LAST_BYTES)
    except LullError as error:
        session.notify(str(error))


def _heading(text: str, mark: str = "==") -> None:
    print(f"\n{mark} {printable(text)}", flush=True)
