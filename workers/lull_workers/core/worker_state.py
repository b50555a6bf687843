"""A desktop without its I/O: orders, updates, the owner and time go in, and actions come out.

The desktop decides for itself: it pauses jobs without asking the scheduler, and may decline any
start.
"""

from typing import assert_never

from msgspec.structs import replace

from lull_events.model import ads, orders, queue_ahead, requests
from lull_events.model.measures import Sample, Usage
from lull_events.model.requests import AttemptUpdate
from lull_formats import classad, policy
from lull_formats.errors import InputError
from lull_formats.submit import MEMORY_IS_DEFAULT
from lull_formats.transfer.plans import Sandbox, is_sandboxed
from lull_workers.base import disk_limit
from lull_workers.base.gpu import GpuReading
from lull_workers.base.protocol import (
    CANNOT_EXECUTE,
    Assignment,
    DesiredState,
    Key,
    Stop,
)
from lull_workers.core import admission, disk_guard, home_work, memory_shares
from lull_workers.core.actions import Action, Begin, HomeWorkEnded, Instruct
from lull_workers.core.attempt import LONGEST_REASON, Attempt, Now, Timers
from lull_workers.core.machine_state import MachineState
from lull_workers.core.memory_shares import MemoryShare
from lull_workers.core.queued_jobs import QueuedJobs

TICK_MS = 500  # well within the time that a supervisor allows for silence
_HOME_WORK_GRACE_MS = 1000
_SUCCESS = requests.Exited(exit_code=0)
_STALE = requests.Declined("their lease has ended")


class WorkerState(MachineState):
    def __init__(
        self,
        name: str,
        ad: dict[str, str],
        boot: str,
        sample: Sample,
        last_input_ms: int,
        is_shared: bool = False,
    ) -> None:
        super().__init__(name, ad, sample, last_input_ms)
        self._is_shared = is_shared  # so jobs learn the idle time only in coarse steps
        self.attempts: dict[Key, Attempt] = {}
        self._queued = QueuedJobs()
        self._boot = boot
        self.confined_to: int | None = None
        # Remembered until no copy of their start order can still be on its way.
        self._ended: dict[Key, int] = {}
        self._heartbeat_ms = orders.HEARTBEAT_MS
        self._last_heartbeat = requests.Heartbeat(boot, 0, sample)
        self.is_leaving = False

    @property
    def is_empty(self) -> bool:
        return not self.attempts

    @property
    def tick_ms(self) -> int:
        """The interval between ticks, which is longer on an idle desktop to save its CPU."""
        restful_ms = max(min(self._heartbeat_ms, orders.HEARTBEAT_MS) // 2, TICK_MS)
        return TICK_MS if self.attempts or self.owner_is_present else restful_ms

    def adopt(
        self, assignment: Assignment, so_far: list[AttemptUpdate], timers: Timers | None, now: Now
    ) -> list[Action]:
        """Takes over an earlier worker's attempt, and repeats reports that may be unsent."""
        attempt = self.add_attempt(assignment, classad.LazyAd(assignment.ad), now)
        if timers and timers.changed_ms <= now.steady_ms:  # or else they are from before a reboot
            attempt.timers = timers
        last = so_far[-1] if so_far else None
        if isinstance(last, requests.Paused) and last.cause == "policy":
            attempt.timers = attempt.timers.switched(True, now.steady_ms)
        attempt.why_frozen = "policy" if attempt.timers.suspended else None
        taken = [requests.TookUp(*assignment.key, assignment.slot)] * assignment.was_queued
        return [*taken, *(one for update in so_far for one in self.handle_update(update, now))]

    def handle_order(self, order: orders.Order, now: Now) -> list[Action]:
        match order:
            case orders.StartJob():
                return self._start(order, now)
            case orders.QueueAhead():
                self._queued.add(order, now.steady_ms)
                return []
            case orders.Recall(batch):
                return [self._queued.give_back(batch, "they were recalled", now.steady_ms)]
            case orders.StopJob(job, number, reason, will_go_on):
                if attempt := self.attempts.get((job, number)):
                    machine = self.machine(attempt.assignment.slot, attempt, now)
                    stop = attempt.begin_eviction(reason, machine, now, will_go_on)
                    return [Instruct((job, number), stop)]
                return self._refuse((job, number), requests.Declined(reason[:LONGEST_REASON]), now)
            case orders.Renew():
                return self._renew(order)
            case orders.OpenTunnel() | orders.Sleep() | orders.SendWakePacket():
                return []  # they change nothing that is decided here
            case orders.Introduce():
                if self.is_leaving:
                    return []
                return [self._advertisement, self._presence(now), self._heartbeat(now)]
            case _:
                assert_never(order)

    def handle_update(self, update: AttemptUpdate, now: Now) -> list[Action]:
        key = (update.job, update.attempt)
        if key not in self.attempts:
            return []
        if isinstance(update, requests.Ended):
            # Or the scheduler would give the freed GPU away although the owner has it.
            is_due = self.attempts[key].assignment.gpus and self.heartbeat_is_due(now)
            beat = [self._heartbeat(now)] if is_due else []
            self._ended[key] = now.steady_ms
            return [*beat, *self._end(self.attempts.pop(key), update, now)]
        elif not self.attempts[key].is_matched:
            return []
        elif isinstance(update, requests.Started):
            return [update, *self._if_immovable(self.attempts[key])]
        elif isinstance(update, requests.Checkpointed | requests.CheckpointFailed):
            self.attempts[key].note_checkpoint(isinstance(update, requests.Checkpointed), now)
        elif isinstance(update, requests.Paused) and update.cause == "policy":
            why = self.attempts[key].why_frozen
            return [update if why in (None, "policy") else replace(update, reason=why[:100])]
        return [update]

    def _end(self, attempt: Attempt, update: requests.Ended, now: Now) -> list[Action]:
        usage = update.usage + Usage(peak_disk_kb=attempt.peak_disk_kb)
        outcome = update.outcome
        if attempt.disk_verdict and isinstance(outcome, requests.Exited | requests.Stopped):
            outcome = attempt.disk_verdict
        end = replace(update, usage=usage, outcome=outcome)
        if outcome == _SUCCESS and attempt.has_slot and not (attempt.stop or self.is_leaving):
            return self._hand_on_slot(attempt.assignment, end, now)
        report = end if attempt.is_matched else HomeWorkEnded(attempt.assignment, end)
        if update.outcome != disk_limit.WAS_FULL:
            return [report]
        # The job's files have gone, so only this report shows that the others' disk was full.
        return [report, *self.guard_disk(disk_guard.Disk(free_kb=0, reserve_kb=0))]

    def _hand_on_slot(self, ended: Assignment, end: requests.Ended, now: Now) -> list[Action]:
        """Starts a job that is queued ahead, if there is one for the slot."""
        if not (found := self._queued.take_successor(ended, now.steady_ms)):
            return [end]
        batch, order = found[0], replace(found[1], slot=ended.slot)
        begun = self._begin(order, now, was_queued=True) if self._is_new(order, now) else _STALE
        if isinstance(begun, list):
            took_up = requests.TookUp(order.job, order.attempt, order.slot)
            return [requests.Together([end, took_up]), *begun]
        return [end, self._queued.give_back(batch, begun.reason, now.steady_ms)]

    def disk_measured(self, used_kb: dict[Key, int], disk: disk_guard.Disk) -> list[Action]:
        for key in used_kb.keys() & self.attempts.keys():
            attempt = self.attempts[key]
            attempt.disk_kb = used_kb[key]
            attempt.peak_disk_kb = max(attempt.disk_kb, attempt.peak_disk_kb)
        return self.guard_disk(disk)

    def gpus_read(self, readings: list[GpuReading], now: Now) -> list[Action]:
        self.gpus.note(readings, now.steady_ms)
        self.sample = replace(self.sample, owners_gpus=self.owners_gpus(now))
        actions: list[Action] = []
        for attempt in self.attempts.values():
            if attempt.assignment.gpus:
                has_changed = not attempt.why_frozen and self._apply_policy(attempt, now)
                actions += self.instructions(attempt, now.steady_ms * 1000 if has_changed else None)
        return actions

    def guard_disk(self, disk: disk_guard.Disk) -> list[Action]:
        actions: list[Action] = []
        for key, verdict in disk_guard.verdicts(self.attempts, disk).items():
            attempt = self.attempts[key]
            attempt.disk_verdict, attempt.stop = verdict, Stop(verdict.reason, grace_ms=0)
            actions += self.instructions(attempt)
        return actions

    def measured(self, key: Key, usage: Usage, now: Now) -> list[Action]:
        """Notes a job's memory. If that exceeds its claim, the claim and the limits are reset."""
        if not (attempt := self.attempts.get(key)) or not attempt.memory.may_grow:
            return []
        memory = attempt.memory
        memory.peak_mb = -(-usage.peak_memory_kb // 1024)
        memory.limit_mb = memory.limit_mb or memory.claim_mb  # an adopted job has none yet
        if memory.peak_mb <= memory.claim_mb:
            return []
        shares, total_mb = self.shares(), self.memory_lent_mb(now)
        if not memory_shares.raise_claim(memory, shares, total_mb):
            return []
        memory_shares.divide(shares, total_mb, self.spare_memory_mb)
        return [*self._new_limits(), requests.MemoryRaised(*key, memory.claim_mb)]

    def owner_input(self, input_us: int, now: Now, source: str | None = None) -> list[Action]:
        """Notes the owner's input. The jobs are frozen first, and the pool is told afterwards."""
        self._last_input_ms = max(self._last_input_ms, input_us // 1000)
        self.last_source = source
        was_present, self.owner_is_present = self.owner_is_present, True
        all_changed = self._confine(now)
        actions: list[Action] = []
        for attempt in self.attempts.values():
            if (not attempt.why_frozen and self._apply_policy(attempt, now)) or all_changed:
                actions += self.instructions(attempt, input_us)
        if was_present:
            return actions
        return [*actions, self._presence(now), *self._give_back_queued(now)]

    def _give_back_queued(self, now: Now) -> list[requests.Returned]:
        return self._queued.give_back_all("the desktop has changed", now.steady_ms)

    def tick(self, now: Now) -> list[Action]:
        """Applies the policy and sends heartbeats. Call it every `tick_ms`."""
        self._latch_cpu_busy(now)
        self._confine(now)
        if any(attempt.memory.may_grow for attempt in self.attempts.values()):
            memory_shares.divide(self.shares(), self.memory_lent_mb(now), self.spare_memory_mb)
        actions: list[Action] = []
        for key, attempt in self.attempts.items():
            was_frozen = attempt.why_frozen
            self._apply_policy(attempt, now)
            noticed_us = now.steady_ms * 1000 if attempt.why_frozen and not was_frozen else None
            if page_out := attempt.reclaim_memory(self.sample.memory_is_low, now):
                actions.append(Instruct(key, page_out))
            actions += self.instructions(attempt, noticed_us)
        if self.owner_is_present and self.idle_ms(now) >= self._presence_lasts_ms:
            self.owner_is_present = False
            actions.append(self._presence(now))
        if self.heartbeat_is_due(now):
            actions.append(self._heartbeat(now))
        return actions

    def leave(self, grace_ms: int, save_ms: int = 0) -> list[Action]:
        self.is_leaving = True
        stop = Stop("the desktop left the pool", grace_ms, save_ms=save_ms)
        for attempt in self.attempts.values():
            attempt.stop = stop
        return [requests.Leaving(), *(Instruct(key, stop) for key in self.attempts)]

    def _matched(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.is_matched]

    def _in_slots(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.has_slot]

    def shares(self) -> list[MemoryShare]:
        return [attempt.memory for attempt in self._in_slots()]

    def _new_limits(self) -> list[Action]:
        growing = (attempt for attempt in self.attempts.values() if attempt.memory.may_grow)
        return [action for attempt in growing for action in self.instructions(attempt)]

    def _start(self, order: orders.StartJob, now: Now) -> list[Action]:
        if not self._is_new(order, now):
            return []
        if isinstance(begun := self._begin(order, now), list):
            return begun
        refusal = self._refuse((order.job, order.attempt), begun, now)
        # If it is declined, the scheduler's view of this desktop was out of date.
        return [self._presence(now), *refusal] if isinstance(begun, requests.Declined) else refusal

    def _is_new(self, order: orders.StartJob, now: Now) -> bool:
        key, lease = (order.job, order.attempt), order.lease
        is_stale = lease.boot != self._boot or now.steady_ms >= lease.until_ms
        return not (is_stale or key in self.attempts or key in self._ended)

    def _begin(
        self, order: orders.StartJob, now: Now, was_queued: bool = False
    ) -> list[Action] | requests.Declined | requests.Unstartable:
        lease = order.lease
        try:
            job = classad.LazyAd(order.ad)
            machine = self.machine(order.slot, None, now)
            assignment = replace(admission.assignment(order, job, machine), was_queued=was_queued)
            coarse = ads.coarse_values(machine, self.sample, now.wall_s) if self._is_shared else {}
            seen = ads.with_values(machine, coarse) if coarse else machine
            launch, environment = admission.launch(order, job, seen, now.wall_s)
            sandbox = Sandbox.of(job, order.environment) if is_sandboxed(job, machine) else None
        except InputError as error:
            return requests.Unstartable(str(error)[:LONGEST_REASON], CANNOT_EXECUTE, 0)
        if was_queued and not queue_ahead.can_start_unrecorded(job, machine):
            return requests.Declined("the next one needs stored files")
        if objection := self._objection(assignment, job, machine, now):
            return requests.Declined(objection)
        attempt = self.add_attempt(assignment, job, now)
        attempt.lease_until_ms = lease.until_ms
        amounts = ("cpus", "memory")
        cpus, memory_mb = (policy.amount(n, machine, None, now.wall_s) or 0 for n in amounts)
        is_divided = attempt.has_slot and memory_shares.admit(
            attempt.memory, self.shares(), memory_mb, self.spare_memory_mb
        )
        values = self._present_values(order.slot, attempt, now) | coarse | {"Machine": self.name}
        if coarse:  # it would reveal when the owner's load began
            del values["CpuBusyTime"]
        values |= {"Cpus": order.cpus, "Memory": order.memory_mb}
        values |= ads.totals(values) | {"TotalCpus": cpus, "TotalMemory": memory_mb}
        begin = Begin(
            assignment,
            launch,
            environment,
            lease.until_ms,
            self._texts_with(*values.items()),
            attempt.memory.limit_mb,
            sandbox,
            order.saved,
            admission.checkpointing(order, job, assignment.is_movable),
        )
        return [*(self._new_limits() if is_divided else ()), begin]

    def _objection(
        self, wanted: Assignment, job: classad.Ad, machine: classad.Ad, now: Now
    ) -> str | None:
        if self.is_leaving:
            return "the desktop is leaving the pool"
        if wanted.gpus and not {*wanted.gpus}.isdisjoint(self.owners_gpus(now)):
            return "the owner is using its GPU"
        here = (replace(one.assignment, memory_mb=one.memory.claim_mb) for one in self._in_slots())
        together = [wanted, *here]
        return admission.objection(machine, job, together, now.wall_s)

    def add_attempt(self, assignment: Assignment, job: classad.Ad, now: Now) -> Attempt:
        memory = MemoryShare(assignment.memory_mb, assignment.ad.get(MEMORY_IS_DEFAULT) == "true")
        timers = Timers(began_ms=now.steady_ms, changed_ms=now.steady_ms)
        attempt = Attempt(assignment, job, timers, memory)
        memory.may_grow &= attempt.has_slot
        self.attempts[assignment.key] = attempt
        return attempt

    def _refuse(self, key: Key, outcome: requests.Outcome, now: Now) -> list[Action]:
        if key in self._ended:
            return []
        self._ended[key] = now.steady_ms
        return [requests.Ended(*key, outcome)]

    def _if_immovable(self, attempt: Attempt) -> list[Action]:
        if attempt.assignment.is_movable or not admission.wants_images(attempt.ad):
            return []
        why = admission.why_immovable(attempt.ad, self._ad) or "CRIU did not work when it began"
        return [requests.CheckpointFailed(*attempt.assignment.key, 1, why)]

    def _renew(self, order: orders.Renew) -> list[Action]:
        lease = order.lease
        if lease.boot != self._boot:
            return []
        self._heartbeat_ms = min(order.next_ms, lease.duration_ms // 4)
        # Orders arrive in order, and the scheduler had seen these ends before it sent this one.
        self._ended = {key: at for key, at in self._ended.items() if at >= lease.heartbeat_ms}
        actions: list[Action] = []
        for key in order.attempts:
            if attempt := self.attempts.get(key):
                attempt.is_asked_to_save |= key in order.save and not attempt.save_request
                attempt.lease_until_ms = max(attempt.lease_until_ms, lease.until_ms)
                actions += self.instructions(attempt)
        return actions

    def _apply_policy(self, attempt: Attempt, now: Now) -> bool:
        machine = self.machine(attempt.assignment.slot, attempt, now)
        has_changed = attempt.judge(machine, self._sign_of_owner(attempt.assignment.gpus, now), now)
        if attempt.is_matched or attempt.stop:
            return has_changed
        if now.steady_ms >= attempt.lease_until_ms or attempt.relocatable:
            attempt.stop = Stop("another home is to do it", grace_ms=0)
        elif attempt.why_frozen and home_work.RESTARTS in attempt.assignment.ad:
            attempt.stop = Stop("it gives way to the owner", _HOME_WORK_GRACE_MS, thaw=True)
        return has_changed or attempt.stop is not None

    def _confine(self, now: Now) -> bool:
        """Confines running jobs to the CPUs that are lent now. True if those have changed."""
        in_use = sum(attempt.assignment.cpus for attempt in self._in_slots())
        allowed = self.cpus_lent(now) if in_use else 0
        before = self.confined_to
        self.confined_to = max(allowed, 1) if in_use > allowed else None
        return before != self.confined_to

    def instructions(self, attempt: Attempt, input_us: int | None = None) -> list[Action]:
        key, pause = attempt.assignment.key, attempt.why_frozen is not None
        desired = DesiredState(
            pause,
            attempt.lease_until_ms,
            input_us,
            None if attempt.is_matched and not attempt.has_slot else self.confined_to,
            attempt.save_request,
            attempt.memory.limit_mb,
            attempt.may_save,
            self.gpus.use_of(attempt.assignment.gpus) if attempt.assignment.gpus else None,
        )
        return [Instruct(key, one) for one in (attempt.stop, desired) if one]

    def _relocatable(self) -> list[Key]:
        return [attempt.assignment.key for attempt in self._matched() if attempt.relocatable]

    def heartbeat_is_due(self, now: Now) -> bool:
        """Whether the interval has passed, or something has changed that the scheduler needs."""
        last = self._last_heartbeat
        return not self.is_leaving and (
            now.steady_ms - last.clock_ms >= self._heartbeat_ms
            or self._for_matching(self.sample) != self._for_matching(last.sample)
            or self._relocatable() != last.relocatable
        )

    def _heartbeat(self, now: Now) -> requests.Heartbeat:
        attempts = [attempt.assignment.key for attempt in self._matched()]
        stopping = ((*a.assignment.key, a.stop.reason[:200]) for a in self._matched() if a.stop)
        sample = replace(self.sample, stopping=tuple(stopping))
        self._last_heartbeat = requests.Heartbeat(
            self._boot, now.steady_ms, sample, attempts, self._relocatable()
        )
        return self._last_heartbeat
