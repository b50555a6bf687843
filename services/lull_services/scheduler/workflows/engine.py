"""Advances workflows: from a job's end or a home's report to the facts that follow.

`follow` sees every fact, and only takes notes. `propose` turns them into facts within the same
batch, so a crash never falls between a job's end and its node's.
"""

from collections import deque
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from lull_events.model import agents, facts, ids, node_status, requests, workflows
from lull_events.model.access import Principal
from lull_events.model.facts import Fact
from lull_events.model.records import JobRecord, PoolState
from lull_events.model.workflows import REMOVED, STATUS_REMOVED, Chore, Node, Stop
from lull_formats.table import Table
from lull_services.scheduler.matching.scheduler_universe import SchedulerUniverse
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.workflows import chores, ending, node_jobs, rules
from lull_services.scheduler.workflows.admission import filesystem_of
from lull_services.scheduler.workflows.homes import Homes
from lull_services.scheduler.workflows.ready_nodes import ReadyNodes
from lull_services.state.apply import Step
from lull_services.state.workflows import failed_by

_CHORE_PHASES = ("pre", "submit", "post")
_SETTLED = ("done", "failed")
_MOST_OF_A_REASON = 1000  # characters, since those of nested workflows hold each other

Queue = Callable[[Principal, requests.Submit, int], list[Fact]]  # as that user, in that cluster


def _home_name(sender: Principal, filesystem: str) -> str:
    return sender.name if sender.role == "desktop" else agents.name_of(sender.name, filesystem)


class WorkflowEngine(Part):
    def __init__(
        self,
        state: PoolState,
        environments: dict[int, Table],
        queue: Queue,
        universe: SchedulerUniverse,
    ) -> None:
        self.universe = universe
        self.homes = Homes(state, self._chore)
        self.ready_nodes: dict[int, ReadyNodes] = {}
        self._state = state
        self._environments = environments
        self._queue = queue
        self._nodes: dict[int, tuple[int, int]] = {}  # workflow and node, by their jobs' cluster
        self._failures: deque[tuple[JobRecord, int]] = deque()  # jobs, with their results
        self._to_check: dict[int, None] = {}  # nodes' clusters that may have ended
        self._new_fates: deque[tuple[int, JobRecord, JobRecord]] = deque()
        self._runnable: dict[int, None] = {}  # workflows that may be able to go on
        self._over_limit: dict[str, set[int]] = {}  # by owner: workflows that may not begin yet
        for number in state.workflows:
            self._track(number)

    @property
    def has_more(self) -> bool:
        return bool(self._runnable)

    def _track(self, number: int) -> None:
        self.ready_nodes[number] = ready_nodes = ReadyNodes(self._state.workflows[number])
        ready_nodes.read_limits(self._state.clusters[number])
        if ready_nodes.workflow.stop:
            ready_nodes.keep_only_final()
        for index, node in ready_nodes.active.items():
            self._watch(number, index, node)
            if node.phase == "queued":
                self._to_check[node.cluster] = None
                if (first := self._state.job(node.cluster, 0)) and not first.attempts:
                    ready_nodes.idle.add(index)
        self._runnable[number] = None

    def _watch(self, number: int, index: int, node: Node) -> None:
        if node.phase in _CHORE_PHASES:
            self.homes.ask(number, chores.id_of(number, index, node))
        if node.phase == "submit":
            self.ready_nodes[number].idle.add(index)
        elif node.phase == "queued":
            self._nodes[node.cluster] = number, index

    def follow(self, step: Step, now: Now) -> None:
        fact, cluster = step.logged.fact, step.cluster
        match fact:
            case facts.WorkflowBegan(number):
                self._track(number)
            case facts.NodeAdvanced(number, index, _, node):
                if before := self.ready_nodes[number].active.get(index):
                    self.homes.close(number, chores.id_of(number, index, before), cancel=True)
                    self._nodes.pop(before.cluster, None)
                self.ready_nodes[number].follow(index, node)
                self._watch(number, index, node)
                self._runnable[number] = None
            case facts.JobsUnblocked(number) if number in self.ready_nodes:
                self._runnable[number] = None
            case facts.JobsEdited(number) if number in self.ready_nodes:
                self.ready_nodes[number].read_limits(self._state.clusters[number])
                self._runnable[number] = None
            case facts.WorkflowHomed(number):
                self.homes.note_new_home(number)
            case facts.UserRevoked(user):  # a hold alone would let its scripts finish
                for number in self._state.workflows:
                    if self._state.clusters[number].owner == user:
                        self.homes.interrupt(number)
            case facts.WorkflowEnded(number):
                del self.ready_nodes[number]
                self._runnable.pop(number, None)
                self._admit_waiting()
        if not (cluster and step.changes):
            return
        if cluster.id in self.ready_nodes and isinstance(fact, facts.AboutJobs):
            self._new_fates.append((cluster.id, *step.changes[0]))
        if place := self._nodes.get(cluster.id):
            if isinstance(fact, facts.JobMatched) and place[1] in self.ready_nodes[place[0]].idle:
                self.ready_nodes[place[0]].idle.remove(place[1])
                self._runnable[place[0]] = None
            if failed := failed_by(fact, cluster, step.changes):
                job = next(job for _, job in step.changes if job.proc == failed[0][0])
                result = -(job.signal or 0) or job.exit_code or 0
                was_removed = isinstance(fact, facts.Removal)
                self._failures.append((job, REMOVED if was_removed else result))
            if any(after.is_final for _, after in step.changes):
                self._to_check[cluster.id] = None

    def _admit_waiting(self) -> None:
        for owner, waiting in list(self._over_limit.items()):
            oldest = sorted(waiting & self.ready_nodes.keys())
            room = max(self.universe.room_for(owner), 0)
            self._runnable |= dict.fromkeys(oldest[:room])
            self._over_limit[owner] = {*oldest[room:]}
            if len(oldest) <= room:
                del self._over_limit[owner]

    def propose(self, starts: int) -> Iterator[Fact]:
        """Yields the facts that follow. Record each before taking the next."""
        while True:
            if self._new_fates:
                yield from self._propagate_fate(*self._new_fates.popleft())
            elif self._failures:
                yield from self._job_failed(*self._failures.popleft())
            elif self._to_check:
                yield from self._check(self._to_check.popitem()[0])
            elif self._runnable and starts:
                starts -= 1
                del self._runnable[number := next(iter(self._runnable))]
                yield from self._advance(number)
            else:
                return

    def _propagate_fate(self, number: int, before: JobRecord, job: JobRecord) -> Iterator[Fact]:
        """Applies a hold, release or removal of the workflow's own job to all its nodes."""
        if not (ready_nodes := self.ready_nodes.get(number)):
            return
        clusters = [node.cluster for node in ready_nodes.active.values() if node.phase == "queued"]
        self._runnable[number] = None
        if job.fate == "held":
            yield from node_jobs.held(self._state, number, clusters)
        elif job.fate == "queued":
            yield from node_jobs.released(self._state, number, clusters)
            self.homes.ask_again(number)
        # Removed a second time, by a user who will not wait for the FINAL node.
        elif before.fate == "removed":
            yield from self._stop(number, Stop(STATUS_REMOVED, 1, job.reason or ""), final_too=True)
            if not self.homes.can_write_rescue(number):
                yield from self._end(number, ending.loss(ready_nodes.workflow))
        else:
            yield from self._stop(number, Stop(STATUS_REMOVED, 1, job.reason or ""))

    def _stop(self, number: int, stop: Stop, final_too: bool = False) -> Iterator[Fact]:
        ready_nodes = self.ready_nodes[number]
        yield facts.WorkflowStopping(number, stop)
        ready_nodes.keep_only_final()
        for index, node in list(ready_nodes.active.items()):
            if index == ready_nodes.graph.final and not final_too:
                continue
            if node.phase == "queued":
                why = f"its workflow {number} was stopped: {stop.reason}"
                yield from node_jobs.removed(self._state, node.cluster, why)
            if node.phase != "queued" or final_too:
                yield self._advanced(number, index, rules.stopped(node))
        final = ready_nodes.graph.final
        if final_too and final is not None and ready_nodes.workflow.phase(final) not in _SETTLED:
            yield self._advanced(number, final, rules.stopped(Node()))

    def _job_failed(self, job: JobRecord, result: int) -> Iterator[Fact]:
        """Makes a job's failure its node's result, and ends the node's other jobs."""
        if (cluster := ids.split_id(job.id)[0]) not in self._nodes:
            return
        number, index = self._nodes[cluster]
        if (node := self.ready_nodes[number].active[index]).result:
            return
        reason = node_status.failure_of(job.id, rules.in_words(result))
        if job.reason and (result == REMOVED or job.nodes):
            reason += f": {job.reason[:_MOST_OF_A_REASON]}"
        result = result or 1  # 0 is a failure too, where success_exit_code names another
        yield self._advanced(number, index, replace(node, result=result, reason=reason))
        yield from node_jobs.removed(self._state, cluster, f"its node has failed: {reason}")

    def _check(self, cluster: int) -> Iterator[Fact]:
        if cluster in self._nodes and node_jobs.are_final(self._state, cluster):
            number, index = self._nodes[cluster]
            ready_nodes = self.ready_nodes[number]
            move = rules.after_jobs(ready_nodes.graph, index, ready_nodes.active[index])
            yield from self._move(number, index, move)

    def _move(self, number: int, index: int, move: rules.Move) -> Iterator[Fact]:
        ready_nodes = self.ready_nodes[number]
        if ready_nodes.workflow.stop and index != ready_nodes.graph.final:
            to = move.to
            if to.phase == "waiting":  # for a retry that will never be made
                to = replace(ready_nodes.active[index], reason=to.reason)
            move = rules.Move(to if to.phase in _SETTLED else rules.stopped(to))
        yield self._advanced(number, index, move.to)
        if move.abort:
            yield from self._stop(number, move.abort)

    def _advanced(self, number: int, index: int, node: Node) -> Fact:
        return facts.NodeAdvanced(number, index, self.ready_nodes[number].graph.names[index], node)

    def _advance(self, number: int) -> Iterator[Fact]:
        """Starts the workflow's next node, or ends the workflow if none is left."""
        ready_nodes = self.ready_nodes[number]
        graph, workflow = ready_nodes.graph, ready_nodes.workflow
        is_deferred = number in self._state.awaited and not workflow.stop
        if is_deferred or self._job(number).fate == "held":
            return
        if workflow.stop:
            ready_nodes.keep_only_final()  # a node that has just finished has freed others
        elif self.universe.reason_for(number):
            self._over_limit.setdefault(self._state.clusters[number].owner, set()).add(number)
            return
        if taken := ready_nodes.take():
            index, phase = taken
            node = replace(workflow.nodes.get(index, Node()), phase=phase)
            node = node if phase == "post" else replace(node, reason="")
            if phase == "submit" and graph.rules_for(index).noop:
                yield from self._move(number, index, rules.after_jobs(graph, index, node))
            elif phase == "submit":  # its submit file may use the number
                cluster = self._state.last_cluster + 1
                yield self._advanced(number, index, replace(node, cluster=cluster))
            else:
                yield self._advanced(number, index, node)
        elif not ready_nodes.is_drained:
            return
        elif graph.final is not None and workflow.phase(graph.final) == "waiting":
            ready_nodes.enqueue(graph.final, "waiting")
            self._runnable[number] = None
        elif running := [i for i in ready_nodes.services if workflow.phase(i) not in _SETTLED]:
            yield from self._end_services(number, sorted(running))
        elif not (ending.needs_rescue(workflow) or self._has_old_rescues(number)):
            yield from self._end(number)
        elif not self.homes.is_open(number, chores.rescue_id(number)):
            self.homes.ask(number, chores.rescue_id(number))

    def _end_services(self, number: int, services: list[int]) -> Iterator[Fact]:
        ready_nodes = self.ready_nodes[number]
        ready_nodes.keep_only_final()
        for index in services:
            node = ready_nodes.active.get(index, Node())
            yield self._advanced(number, index, Node("done"))  # first, so that this is no failure
            if node.phase == "queued":
                why = f"it served workflow {number}, whose other nodes are over"
                yield from node_jobs.removed(self._state, node.cluster, why)

    def _has_old_rescues(self, number: int) -> bool:
        return self._state.clusters[number].ads.has(workflows.HAS_RESCUE)

    def _end(self, number: int, trouble: str = "") -> Iterator[Fact]:
        for chore in self.homes.chores_of(number):
            self.homes.close(number, chore)
        notes = chores.notes_of(self._state.clusters[number])
        exit_code, reason = ending.outcome(self._state.workflows[number], notes)
        yield facts.WorkflowEnded(number, exit_code, "; ".join(filter(None, (reason, trouble))))

    def _job(self, number: int) -> JobRecord:
        return self._state.jobs[ids.job_id(number, 0)]

    def _chore(self, number: int, name: str) -> Chore | None:
        cluster, kept = self._state.clusters[number], self._environments.get(number, Table())
        member = self._state.members.users.get(cluster.owner)
        if self._job(number).fate == "held" or (member and member.revoked):
            return None
        return chores.chore(name, cluster, self.ready_nodes[number], kept)

    def tick(self, now: Now) -> list[Fact]:
        """Takes workflows away from silent homes, and gives homeless ones the best offer."""
        self._admit_waiting()
        lost = [(number, "") for number in self.homes.tick(now.steady_ms)]
        chosen = self.homes.chosen(now.steady_ms)
        return [facts.WorkflowHomed(*change) for change in (*lost, *chosen)]

    def at_home(self, sender: Principal, report: requests.AtHome, now_ms: int) -> list[Fact]:
        if sender.role != "desktop" and not agents.serves(report.filesystem):
            raise Refusal("forbidden", "a user is a home only through their agent.")
        home = _home_name(sender, report.filesystem)
        enrolled = self._state.members.machines.get(home)
        if enrolled and enrolled.terms.guest:
            raise Refusal("forbidden", "a guest machine cannot be a workflow's home.")
        self.homes.heard(home, report.chores, now_ms)
        declined = (n for n in set(report.declined) if n in self.ready_nodes)
        left = [n for n in declined if self.ready_nodes[n].workflow.home == home]
        if enrolled:
            taken = self.homes.take_offer(home, *report.offer) if report.offer else []
        else:
            taken = self.homes.homeless_on(report.filesystem if sender.role == "desktop" else home)
        changes = [*((number, "") for number in sorted(left)), *((n, home) for n in taken)]
        return [facts.WorkflowHomed(*change) for change in changes]

    def chore_done(self, sender: Principal, report: requests.ChoreDone) -> Iterator[Fact]:
        """Yields the facts that follow a chore. Its first report closes it, so none runs twice."""
        number, index = chores.place_of(report.chore)
        is_open = self.homes.is_open(number, report.chore)
        home = _home_name(
            sender, filesystem_of(self._state.clusters[number].ads) if is_open else ""
        )
        if not (is_open and self.ready_nodes[number].workflow.home == home):
            raise Refusal("not_found", f"{home} has no chore {report.chore}.")
        self.homes.close(number, report.chore)
        self.homes.has_answered(home)
        if index is None:
            yield from self._end(number, report.trouble)
            return
        graph, node = self.ready_nodes[number].graph, self.ready_nodes[number].active[index]
        if node.phase == "submit":
            yield from self._submit(number, index, node, report)
        else:
            after = rules.after_pre if node.phase == "pre" else rules.after_post
            move = after(graph, index, node, report.result, report.trouble)
            yield from self._move(number, index, move)

    def _submit(
        self, number: int, index: int, node: Node, report: requests.ChoreDone
    ) -> Iterator[Fact]:
        ready_nodes = self.ready_nodes[number]
        try:
            user, jobs = node_jobs.submission(self._state, ready_nodes, number, index, report)
            queued = self._queue(user, jobs, node.cluster)
        except Refusal as refusal:
            trouble = f"it could not be submitted: {refusal.message}"
            move = rules.not_submitted(ready_nodes.graph, index, node, trouble)
            yield from self._move(number, index, move)
            return
        yield from queued
        yield self._advanced(number, index, replace(node, phase="queued", jobs=jobs.ads.count))
        if jobs.plan:
            ready_nodes.idle.discard(index)
        if self._job(number).fate == "held":
            yield from node_jobs.held(self._state, number, [node.cluster])
