"""Queues short jobs ahead on desktops, so that a freed slot need not wait for the scheduler.

The jobs travel in batches. A batch is named by the log position of its fact.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from lull_events.model import facts, ids, orders, queue_ahead, requests
from lull_events.model.facts import Fact
from lull_events.model.records import PoolState
from lull_services.scheduler.ahead_choice import AheadChoice, Claim, Place
from lull_services.scheduler.dispatch import LEASE_MARGIN_MS, Dispatcher
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part, TimeIsUp
from lull_services.scheduler.rules import ahead_reports
from lull_services.state.apply import Step

MOST_BATCHES = 200  # in the pool, since each is reviewed whenever the queue changes
_LONGEST_TICK_MS = 1500


@dataclass
class _Batch:
    place: Place
    procs: set[int]  # that are not known to have started
    claim: Claim | None = None  # None if an earlier scheduler sent it
    age_ms: int = 0
    reason: str = ""  # why it has been recalled
    is_needed: bool = False  # so it is given up once its lease has ended
    withheld: set[str] = field(default_factory=set)  # machines with a free slot for its jobs


class QueueAhead(Part):
    def __init__(
        self, state: PoolState, matchmaker: Matchmaker, dispatcher: Dispatcher, now: Now
    ) -> None:
        self._state, self._matchmaker, self._dispatcher = state, matchmaker, dispatcher
        self._batches: dict[int, _Batch] = {}
        self._run_ms: dict[Place, list[int]] = {}  # of the successes since the last proposal
        self._resting: set[Place] = set()  # recalled since the last tick
        self._choice = AheadChoice(state, matchmaker, dispatcher)
        self._reviewed: object = None
        self._ticked_ms = now.steady_ms
        for job_id, ahead in state.ahead.items():
            cluster, proc = ids.split_id(job_id)
            batch = _Batch(Place(ahead.machine, cluster), set())
            self._batches.setdefault(ahead.batch, batch).procs.add(proc)
        self._recall(list(self._batches), "the scheduler has restarted")

    def decide(self, machine: str, report: requests.TookUp | requests.Returned) -> list[Fact]:
        if isinstance(report, requests.TookUp):
            return ahead_reports.took_up(self._state, machine, report)
        batch = self._batches.get(report.batch)
        if not (batch and batch.place.machine == machine):
            return []
        procs = ids.ranges_of(sorted(batch.procs))
        reason = batch.reason or report.reason
        return [facts.JobsReturned(batch.place.cluster, procs, machine, report.batch, reason)]

    def recall(self, cluster: int, procs: ids.Ranges) -> ids.Ranges:
        """Recalls those of the jobs that are queued ahead, and returns the jobs to wait for.

        Those include the jobs that they are queued behind, whose results may be on their way.
        """
        batch_of = {
            proc: number
            for number, batch in self._batches.items()
            if batch.place.cluster == cluster
            for proc in batch.procs
            if ids.contains(procs, proc)
        }
        touched = sorted({*batch_of.values()})
        self._recall(touched, "they are being held, removed or edited", is_needed=True)
        machines = {self._batches[number].place.machine for number in touched}
        there = (job for name in machines for job in self._matchmaker.desktops[name].attempts)
        running = (proc for number, proc in map(ids.split_id, there) if number == cluster)
        return ids.ranges_of(sorted({*batch_of, *(p for p in running if ids.contains(procs, p))}))

    def takes_the_slot(self, matched: Fact, now_ms: int) -> bool:
        """Whether queued jobs have a better claim than the job that was just proposed.

        They are then recalled, and the machine gets no job until they are back.
        """
        proposed = self._matchmaker.proposed
        if not (self._batches and proposed and isinstance(matched, facts.JobMatched)):
            return False
        for number, batch in self._batches.items():
            lacks_slots = len(batch.withheld) < len(batch.procs)
            if not (batch.claim and lacks_slots):
                continue
            if self._choice.goes_before(batch.claim, Claim(*proposed), matched.machine, now_ms):
                self._recall([number], "a slot is free for them", is_needed=True)
                batch.withheld.add(matched.machine)
                self._withhold()
                return True
        return False

    def _withhold(self) -> None:
        self._matchmaker.withhold({name for one in self._batches.values() for name in one.withheld})

    def _end(self, number: int) -> None:
        if self._batches.pop(number).withheld:
            self._withhold()

    def follow(self, step: Step, now: Now) -> None:
        match fact := step.logged.fact:
            case facts.JobMatched(batch=number) if number:
                self._batches[number].procs.remove(ids.split_id(fact.job)[1])
                if not self._batches[number].procs:
                    self._end(number)
            case facts.JobCompleted(exit_code=0):
                place = Place(fact.machine, ids.split_id(fact.job)[0])
                self._run_ms.setdefault(place, []).append(fact.usage.wall_ms)
            case facts.JobsQueuedAhead(cluster, procs, machine):
                batch = _Batch(Place(machine, cluster), set(ids.members(procs)))
                self._batches[step.logged.position] = batch
            case facts.JobsReturned():
                self._resting.add(self._batches[fact.batch].place)
                self._end(fact.batch)
            case facts.AboutMachine(machine):
                there = [n for n, batch in self._batches.items() if batch.place.machine == machine]
                is_gone = isinstance(fact, facts.MachineGone)
                self._recall(there, "the desktop has changed", is_needed=is_gone)
            case facts.JobsEdited(cluster, procs) | facts.AboutJobs(cluster, procs):
                self.recall(cluster, procs)  # a request would have waited, but the pool does not

    def _recall(self, numbers: Iterable[int], reason: str, is_needed: bool = False) -> None:
        for number in numbers:
            batch = self._batches[number]
            batch.is_needed |= is_needed
            self._resting.add(batch.place)
            if not batch.reason:
                batch.reason = reason
                self._dispatcher.send_once(batch.place.machine, orders.Recall(number))

    def tick(self, now: Now) -> Iterator[Fact]:
        """Repeats recalls, and gives up the batches of silent desktops."""
        # Time in which the scheduler stood still does not count: reports could not arrive either.
        passed_ms = min(now.steady_ms - self._ticked_ms, _LONGEST_TICK_MS)
        self._ticked_ms, self._reviewed = now.steady_ms, None
        self._resting.clear()
        self._choice.tick()
        for number, batch in list(self._batches.items()):
            if batch.is_needed and batch.age_ms > queue_ahead.LEASE_MS + LEASE_MARGIN_MS:
                yield from ahead_reports.lost(self._state, *batch.place, number, batch.procs)
            elif batch.reason:
                self._resting.add(batch.place)
                self._dispatcher.send_once(batch.place.machine, orders.Recall(number))
            elif batch.age_ms >= queue_ahead.START_WITHIN_MS:
                self._recall([number], "no slot was freed for them in time")
            # Its first tick may come at once, and so counts for nothing.
            batch.age_ms += passed_ms if batch.age_ms else 1

    def propose(self, now_ms: int, time_is_up: TimeIsUp) -> Iterator[Fact]:
        """Recalls and queues. Call it once nothing more can be matched. Raises OutOfTime."""
        run_ms, self._run_ms = self._run_ms, {}
        self._review(run_ms, now_ms, time_is_up)
        queued = Counter[Place]()
        for batch in self._batches.values():
            queued[batch.place] += len(batch.procs)
        for place, times_ms in run_ms.items():
            if place in self._resting or len(self._batches) >= MOST_BATCHES:
                continue
            found = self._choice.next_batch(
                place, fmean(times_ms), queued[place], now_ms, time_is_up
            )
            if found:
                yield found[0]
                self._batches[self._state.position].claim = found[1]

    def _review(self, active: Container[Place], now_ms: int, time_is_up: TimeIsUp) -> None:
        queue = (self._matchmaker.waiting, self._matchmaker.waiting.changes)
        for number, batch in self._batches.items():
            if batch.is_needed:
                continue
            if not batch.claim or self._choice.has_free_slot(batch.claim, now_ms, time_is_up):
                self._recall([number], "a slot is free for them", is_needed=True)
            elif batch.reason or not (batch.place in active or queue != self._reviewed):
                continue
            elif not self._choice.may_stay(batch.place, batch.claim, now_ms, time_is_up):
                self._recall([number], "another job has a better claim to the slot")
        self._reviewed = queue
