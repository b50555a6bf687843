"""A node's state and its cause, as the pages, the commands and the client all give them."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from lull_events.model import ids, job_status
from lull_events.model.records import JobRecord, PoolState
from lull_events.model.workflows import MARKS, PARENT, STATUS_REMOVED, Node, Phase, WorkflowRecord
from lull_formats.dag.graph import Links
from lull_formats.errors import did_you_mean, excerpt

# What most needs its user comes first.
NodeState: TypeAlias = Literal[
    "failed", "held", "stopped", "running", "waiting", "never_run", "done"
]
STATES: tuple[NodeState, ...] = get_args(NodeState)
_CODES = {state: code for code, state in enumerate(STATES)}
_OF_PHASE: dict[Phase, NodeState] = {
    "waiting": "waiting",
    "pre": "running",
    "ready": "waiting",
    "submit": "running",
    "queued": "running",
    "ran": "waiting",
    "post": "running",
    "done": "done",
    "failed": "failed",
}
_DOING: dict[Phase, str] = {
    "pre": "runs its PRE script",
    "submit": "has its submit file read",
    "post": "runs its POST script",
}
_NAMED = 5
MOST_FAILURES_TOLD = 100  # by `lull why`, unless it is asked for all nodes
HELD_BACK = ", and held back by "  # a limit, which only the scheduler can name


class NodeTry(Struct, frozen=True):
    """One run of a node, with its scripts. RETRY gives a node several."""

    number: int  # from 1
    state: NodeState
    cause: str  # of a failure, or of a success that its jobs did not give
    began_ms: int
    ended_ms: int | None
    cluster: int | None  # of its jobs, if it got that far
    jobs: int
    job: str | None  # the one that failed, or else the first


class NodeStatus(Struct, frozen=True):
    """A node of a workflow. `summary` is the rest of a sentence that begins with the node."""

    name: str
    state: NodeState
    summary: str
    tries: list[NodeTry]

    def __str__(self) -> str:
        return f"node {self.name} {self.summary}"


class NodePage(Struct, frozen=True):
    nodes: list[NodeStatus]
    total: int  # of those that were asked for


class _Parents(NamedTuple):
    unmet: list[int]
    failed: list[int]


class Nodes:
    """The nodes of one workflow, at one moment.

    The scheduler gives its own record, and the pages that of the workflows' view. Of
    `workflow.nodes`, a failed node is needed only for its own summary.
    """

    def __init__(
        self,
        number: int,
        workflow: WorkflowRecord,
        links: Links,
        pool: PoolState,
        is_over: bool = False,
    ) -> None:
        self.workflow, self.links, self.names = workflow, links, workflow.graph.names
        self._pool, self._is_over = pool, is_over
        own = None if is_over else pool.job(number, 0)
        self._is_held = bool(own and own.fate == "held")
        self._parents: dict[tuple[int, ...], _Parents] = {}
        self._codes = self._states()

    def state(self, index: int) -> NodeState:
        return STATES[self._codes[index]]

    def count(self, state: NodeState) -> int:
        return self._codes.count(_CODES[state])

    def tally(self, nodes: list[int]) -> dict[NodeState, int]:
        """The states that those nodes are in, in the order of STATES."""
        counts = Counter(map(self._codes.__getitem__, nodes))
        return {STATES[code]: counts[code] for code in sorted(counts)}

    def in_state(self, *states: NodeState) -> Iterator[int]:
        for state in states:
            index = -1
            while (index := self._codes.find(_CODES[state], index + 1)) >= 0:
                yield index

    def no_such(self, name: str) -> str:
        advice = did_you_mean(name, self.names[:5000])
        return f"the workflow has no node {excerpt(name)}. {advice}".strip()

    def _states(self) -> bytearray:
        workflow, of_phase = self.workflow, _OF_PHASE
        has_stopped = self._is_over or workflow.stop is not None
        if has_stopped:
            of_phase = of_phase | {"waiting": "never_run"}
        table = bytes.maketrans(bytes(MARKS.values()), bytes(_CODES[of_phase[p]] for p in MARKS))
        codes = workflow.marks.translate(table)
        for index in () if has_stopped else self._failure_above:
            codes[index] = _CODES["never_run"]
        final = workflow.graph.final
        if final is not None and not self._is_over and workflow.phase(final) == "waiting":
            codes[final] = _CODES["waiting"]
        for index, node in workflow.nodes.items():
            if node.phase != "failed":
                codes[index] = _CODES[self._state_once_begun(index, node)]
        for index in workflow.stopped:
            codes[index] = _CODES["stopped"]
        return codes

    def _state_once_begun(self, index: int, node: Node) -> NodeState:
        state = _OF_PHASE[node.phase]
        is_called_off = self.workflow.stop and index != self.workflow.graph.final
        if self._is_over or (is_called_off and state == "waiting"):
            return "stopped"
        if node.phase == "queued":
            return "held" if self._first_held(node.cluster) else "running"
        return "held" if self._is_held and node.phase not in ("pre", "post") else state

    @cached_property
    def _failure_above(self) -> dict[int, int]:
        """For each node that a failure keeps from running, a failed node above it."""
        marks, links, stopped = self.workflow.marks, self.links, {*self.workflow.stopped}
        failed, waiting = MARKS["failed"], MARKS["waiting"]
        if failed not in marks:
            return {}
        found: dict[int, int] = {}
        reached = [n for n, mark in enumerate(marks) if mark == failed and n not in stopped]
        passed: set[int] = set()
        for node in reached:  # which grows
            for join in links.below[node]:
                for child in () if join in passed else links.joins[join][1]:
                    if marks[child] == waiting and child not in found:
                        found[child] = found.get(node, node)
                        reached.append(child)
                passed.add(join)
        return found

    def _jobs(self, cluster: int) -> list[tuple[JobRecord, int]]:
        return list(self._pool.groups_of(cluster)) if cluster in self._pool.clusters else []

    def _first_held(self, cluster: int) -> JobRecord | None:
        """Of that cluster or, if it is a workflow, of any below it."""
        for job, _ in self._jobs(cluster):
            if job.fate == "held":
                return job
            if job.nodes:
                return next(filter(None, map(self._first_held, self._below.get(cluster, ()))), None)
        return None

    @cached_property
    def _below(self) -> dict[int, list[int]]:
        """The queued clusters of each workflow."""
        found: dict[int, list[int]] = {}
        for number, cluster in self._pool.clusters.items():
            if (parent := cluster.number(PARENT, 0)) and parent < number:
                found.setdefault(parent, []).append(number)
        return found

    def waits_for_others(self, index: int) -> bool:
        """Whether it is other nodes that keep the node from beginning."""
        if self.workflow.phase(index) != "waiting" or index in self.workflow.nodes:
            return False
        return index == self.workflow.graph.final or bool(self._parents_of(index).unmet)

    def status(self, index: int, tries: list[NodeTry]) -> NodeStatus:
        summary, state = self.summary(index), self.state(index)
        if state == "done" and tries and tries[-1].number > 1:
            summary += f" (retry {tries[-1].number - 1})"
        return NodeStatus(self.names[index], state, summary, tries)

    def summary(self, index: int) -> str:
        node = self.workflow.nodes.get(index, Node())
        retry = f" (retry {node.retry})" * bool(node.retry)
        match self.state(index):
            case "done":
                return "was done before this run" if index in self._done_before else "is done"
            case "failed":
                return f"has failed: {node.reason}{retry}"
            case "stopped":
                before = f". Before that, {node.reason}" * bool(node.reason)
                return f"was stopped, since {self._stop()}{before * (node.phase != 'failed')}"
            case "never_run":
                return ("never ran" if self._is_over else "will not run") + self._hindrance(index)
            case "held" | "running" if node.phase == "queued":
                return self._what_jobs_do(node.cluster) + retry
            case "held":
                return f"is held with its workflow{retry}"
            case "running":
                return _DOING.get(node.phase, "has just moved on") + retry
        if self.waits_for_others(index):
            if unmet := self._parents_of(index).unmet:
                return f"waits for {self._some(unmet)}"
            return "is FINAL, and waits for all the others"
        return "is ready" + retry + ", but its workflow is held" * self._is_held

    @cached_property
    def _done_before(self) -> frozenset[int]:
        return frozenset(self.workflow.graph.done)

    def _stop(self) -> str:
        if not (stop := self.workflow.stop):
            return "the workflow has ended"
        if stop.status != STATUS_REMOVED:
            return f"the workflow was aborted: {stop.reason}"
        return f"the workflow {'was' if self._is_over else 'is being'} removed"

    def _hindrance(self, index: int) -> str:
        if index in self._failure_above:
            failed = self._parents_of(index).failed or [self._failure_above[index]]
            return f", since {self._some(failed)} failed"
        return f", since {self._stop()}"

    def _parents_of(self, index: int) -> _Parents:
        joins = tuple(self.links.above[index])  # which a whole row of nodes may share
        if joins not in self._parents:
            unmet = [p for p in dict.fromkeys(self.links.parents(index)) if self.state(p) != "done"]
            self._parents[joins] = _Parents(unmet, [p for p in unmet if self.state(p) == "failed"])
        return self._parents[joins]

    def _some(self, nodes: list[int]) -> str:
        more = len(nodes) - _NAMED
        return ", ".join(self.names[n] for n in nodes[:_NAMED]) + f" and {more:,} more" * (more > 0)

    def _what_jobs_do(self, cluster: int) -> str:
        jobs, held = self._jobs(cluster), self._first_held(cluster)
        why = job_status.cause_of(held) if held else ""
        if jobs and (own := jobs[0][0]).nodes and own.fate != "held":
            if held:
                return f"is workflow {cluster}, in which job {held.id} is held: {why}"
            return f"is workflow {cluster}: see 'lull why {cluster}'"
        counts = Counter[str]()
        for job, count in jobs:
            counts[job.status] += count
        doing = ", ".join(f"{n:,} {status}" for status, n in sorted(counts.items()) if n)
        if counts.total() == 1:
            if held:
                return f"is held as job {held.id}: {why}"
            text = f"is {next(counts.elements())} as cluster {cluster}"
        else:
            text = f"has jobs in cluster {cluster}" + f": {doing}" * bool(doing)
        return f"{text}. Job {held.id} is held: {why}" if held else text


def in_brief(job: JobRecord) -> JobRecord:
    """The workflow's job, for a place that lists its failed nodes. Its reason names only three."""
    reason = job.reason or ""
    if not (job.nodes and re.match(r"node \S+ failed: ", reason)) or "rescue file" in reason:
        return job
    if job.nodes.total == 1:
        return replace(job, reason="its only node failed")
    return replace(job, reason=f"{job.nodes.failed:,} of its {job.nodes.total:,} nodes failed")


def the_rest(workflow: int, more: int) -> str:
    return f"and {more:,} more like these: see 'lull why {workflow} --all-nodes'"


def failure_of(job: str, ending: str) -> str:
    """A node's reason when one of its jobs has failed. The log holds it."""
    return f"job {job} {ending}"


def failed_job(node: Node) -> str | None:
    """The job that `failure_of` has named, while the node's jobs are still queued."""
    if node.phase != "queued" or not node.jobs:
        return None
    return node.reason.split()[1] if node.result else ids.job_id(node.cluster, 0)
