"""A workflow's progress, and the chores that its home does for it.

A workflow is a job that no machine runs. Its cluster's number is its own.
"""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct, field

from lull_formats.dag.graph import Graph

UNIVERSE = "7"  # HTCondor's scheduler universe
FILE, PARENT, NODE = "DAGFile", "DAGManJobId", "DAGNodeName"
HAS_RESCUE = "DAGHasRescue"  # there were rescue files when it was submitted
SUBMIT_HOST = "DAGSubmitHost"
# The attribute that holds each of a graph's `Limits`. An edit of one takes effect at once.
LIMITS = {
    "jobs": "DAGMan_MaxJobs",
    "idle": "DAGMan_MaxIdle",
    "pre": "DAGMan_MaxPreScripts",
    "post": "DAGMan_MaxPostScripts",
}
# DAGMan's results for what has no exit code. A signal counts as its negative.
NOT_SUBMITTED, REMOVED, PRE_FAILED = -1001, -1002, -1004
# DAGMan's $DAG_STATUS
STATUS_OK, STATUS_NODES_FAILED, STATUS_ABORTED, STATUS_REMOVED = 0, 2, 3, 4

REPORT_S = 3  # how often a home that has chores says so
SILENCE_MS = 30_000  # a home that is silent for this long is replaced
# How well a machine suits a user as a home, the best first. A reluctant one refuses their jobs.
SUBMITTED_HERE, OWN, FREE, RELUCTANT = range(4)

# In order. `ready` waits for its turn to be submitted, and `ran` for that of its POST script.
Phase = Literal["waiting", "pre", "ready", "submit", "queued", "ran", "post", "done", "failed"]
MARKS: dict[Phase, int] = dict(zip(get_args(Phase), b"wprsqaodf", strict=True))
PHASES = {mark: phase for phase, mark in MARKS.items()}


class Node(Struct, frozen=True, omit_defaults=True):
    phase: Phase = "waiting"
    retry: int = 0
    cluster: int = 0  # of its jobs
    jobs: int = 0
    pre_result: int = -1
    result: int = 0  # of its jobs; or, once it has failed, its own
    reason: str = ""  # for a result that is not 0


class Progress(Struct, frozen=True, omit_defaults=True):
    """Counts of nodes."""

    total: int
    done: int = 0
    failed: int = 0
    queued: int = 0
    is_over: bool = False


class Stop(Struct, frozen=True):
    status: int
    exit_code: int
    reason: str


class WorkflowRecord(Struct):
    """A workflow's state. It is changed in place, so that a step costs the same in any graph."""

    graph: Graph
    marks: bytearray  # each node's phase
    by_admin: bool
    nodes: dict[int, Node] = field(default_factory=dict)  # begun, and not done
    home: str = ""  # the desktop that does its chores
    stop: Stop | None = None
    stopped: list[int] = field(default_factory=list)  # the failed nodes that `stop` has cut short

    def phase(self, node: int) -> Phase:
        return PHASES[self.marks[node]]


def is_stopped(node: Node, stop: Stop | None) -> bool:
    """Whether the node's new phase is a failure only because its workflow is stopping."""
    return stop is not None and node.phase == "failed" and node.result == REMOVED


def initial_marks(graph: Graph) -> bytearray:
    marks = bytearray([MARKS["waiting"]]) * len(graph.names)
    for node in graph.done:
        marks[node] = MARKS["done"]
    return marks


class Chore(Struct, frozen=True, omit_defaults=True, tag="chore"):
    """A task for the workflow's home. It may arrive twice, and holds a secret environment."""

    id: str
    workflow: int
    kind: Literal["pre", "submit", "post", "rescue", "retire"]
    ad: dict[str, str]  # of the workflow's job
    owner: str
    environment: dict[str, str]
    recipe: str = ""  # as JSON
    description: str | None = None  # if the node's is inline
    macros: dict[str, str] = {}
    text: str = ""  # of a rescue file
    failures: dict[str, str] = {}  # the reasons, by node, to be noted with a rescue file


class CancelChore(Struct, frozen=True, tag="call_off"):
    chores: list[str]


class HomeWanted(Struct, frozen=True, omit_defaults=True, tag="home_wanted"):
    """Asks machines to be a home, which they offer with `AtHome`. Empty in a personal pool."""

    filesystem: str = ""
    owner: str = ""
    submit_host: str = ""


class Lease(Struct, frozen=True, tag="lease"):
    """Tells a runner without a supervisor when to end its scripts, by the steady clock."""

    until_ms: int


HomeMessage: TypeAlias = Chore | CancelChore | HomeWanted


def hold_reason(workflow: int) -> str:
    """The reason of the nodes' jobs that are held together with their workflow."""
    return f"its workflow {workflow} is held"
