"""Chooses a workflow's next node. All this follows from the state, and a restart rebuilds it."""

import heapq
from collections import Counter

from msgspec.structs import replace

from lull_events.model.records import ClusterRecord
from lull_events.model.workflows import LIMITS, Node, Phase, WorkflowRecord
from lull_formats.dag.graph import Links, services_of

READ_AHEAD = 50  # submit files that the home has been asked to read
_ACTIVE = ("pre", "submit", "queued", "post")
_HAS_JOBS = ("submit", "queued")

_QueueKey = tuple[Phase, str]  # the nodes' next phase, and their category if that has a limit
_SERVICES: _QueueKey = ("submit", "of services")  # no category has a space
_BEFORE_ALL = -(2**32)


class ReadyNodes:
    def __init__(self, workflow: WorkflowRecord) -> None:
        self.workflow = workflow
        self.graph = graph = workflow.graph
        self.limits = graph.limits
        self.links = Links.of(graph)
        self.services = services_of(graph)
        self.active: dict[int, Node] = {}
        self.idle: set[int] = set()  # none of whose jobs has been matched yet
        self.failed = 0
        self._phases: Counter[Phase] = Counter()
        self._categories: Counter[str] = Counter()
        self._queues: dict[_QueueKey, list[tuple[int, int]]] = {}  # heaps, by priority
        self._unmet = [
            sum(workflow.phase(node) != "done" for node in parents) for parents, _ in graph.joins
        ]
        self._blocked = [sum(bool(self._unmet[j]) for j in joins) for joins in self.links.above]
        for index in range(len(graph.names)):
            if index in workflow.nodes:
                self.follow(index, workflow.nodes[index])
            elif not self._blocked[index]:
                self._unblocked(index)

    def read_limits(self, cluster: ClusterRecord) -> None:
        given = {limit: cluster.number(name, 0) for limit, name in LIMITS.items()}
        sound = {limit: most for limit, most in given.items() if most is not None and most >= 0}
        self.limits = replace(self.graph.limits, **sound)

    def follow(self, index: int, now: Node) -> None:
        if before := self.active.pop(index, None):
            self._count(index, before, -1)
        if now.phase not in _HAS_JOBS:
            self.idle.discard(index)
        if now.phase in _ACTIVE:
            self.active[index] = now
            self._count(index, now, 1)
        elif now.phase == "done":
            self._release_children(index)
        elif now.phase == "failed":
            self.failed += index not in self.services
        else:
            self.enqueue(index, now.phase)

    def _count(self, index: int, node: Node, by: int) -> None:
        if index in self.services:  # no limit counts them
            return
        self._phases[node.phase] += by
        if node.phase in _HAS_JOBS:
            self._categories[self.graph.rules_for(index).category] += by

    def _release_children(self, index: int) -> None:
        for join in self.links.below[index]:
            self._unmet[join] -= 1
            for child in () if self._unmet[join] else self.graph.joins[join][1]:
                self._blocked[child] -= 1
                if not self._blocked[child]:
                    self._unblocked(child)

    def _unblocked(self, index: int) -> None:
        if self.workflow.phase(index) == "waiting" and index != self.graph.final:
            self.enqueue(index, "waiting")

    def queue_of(self, index: int, phase: Phase) -> _QueueKey:
        rules = self.graph.rules_for(index)
        if phase == "ran":
            return "post", ""
        if phase == "waiting" and rules.pre:
            return "pre", ""
        if rules.service:
            return _SERVICES
        return "submit", rules.category * bool(self.graph.categories.get(rules.category))

    def enqueue(self, index: int, phase: Phase) -> None:
        heap = self._queues.setdefault(self.queue_of(index, phase), [])
        rules = self.graph.rules_for(index)
        heapq.heappush(heap, (_BEFORE_ALL if rules.service else -rules.priority, index))

    def keep_only_final(self) -> None:
        final = self.graph.final
        if final is not None and self.workflow.phase(final) == "failed":
            final = None  # a second removal has called it off
        kept = {queue: [e for e in heap if e[1] == final] for queue, heap in self._queues.items()}
        self._queues = {queue: heap for queue, heap in kept.items() if heap}

    @property
    def is_drained(self) -> bool:
        """Whether only services are left."""
        if len(self.active) > len(self.services) or not self.active.keys() <= self.services:
            return False
        return all(index in self.services for heap in self._queues.values() for _, index in heap)

    def take(self) -> tuple[int, Phase] | None:
        """Takes the next node that the limits allow, and returns it with its next phase."""
        heads = [
            (heap[0], queue) for queue, heap in self._queues.items() if not self.limit_on(queue)
        ]
        if not heads:
            return None
        (_, index), queue = min(heads)
        heapq.heappop(self._queues[queue])
        if not self._queues[queue]:
            del self._queues[queue]
        return index, queue[0]

    def limit_on(self, queue: _QueueKey) -> str:
        """The name of a limit that has been reached, if any."""
        (phase, category), limits, counts = queue, self.limits, self._phases
        if queue == _SERVICES:
            return ""
        if phase == "pre":
            return "-maxpre" * (0 < limits.pre <= counts["pre"])
        if phase == "post":
            return "-maxpost" * (0 < limits.post <= counts["post"])
        if 0 < self.graph.categories.get(category, 0) <= self._categories[category]:
            return f"MAXJOBS {category}"
        if 0 < limits.jobs <= counts["submit"] + counts["queued"]:
            return "-maxjobs"
        if 0 < limits.idle <= len(self.idle) - len(self.services & self.idle):
            return "-maxidle"
        return "the reading of other submit files" * (counts["submit"] >= READ_AHEAD)
