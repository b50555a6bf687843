"""Sends orders to desktops and repeats lost ones, reads heartbeats, and keeps the leases."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from lull_events.model import ads, facts, ids, orders, queue_ahead, requests
from lull_events.model.facts import Fact
from lull_events.model.measures import Sample
from lull_events.model.orders import Lease, Order
from lull_events.model.records import Attempt, ClusterRecord, JobRecord, PoolState
from lull_formats.table import Table
from lull_formats.transfer.plans import Saved
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules import attempt_ends, checkpoint_fallback
from lull_services.state.apply import Step

RESEND_MS, LONGEST_RESEND_MS = 3000, 30_000
SILENCE_MS = 4 * orders.HEARTBEAT_MS
# Above 400 desktops, heartbeats slow down to keep the server's load constant.
DESKTOPS_PER_HEARTBEAT = 400
LEASE_MARGIN_MS = 1000  # a desktop looks at its lease once a second
_CHARACTERS_OF_THE_POOL = 1500  # that it adds to a job's ad


class _Contact(Struct):
    heard_ms: int
    lease: Lease | None = None  # None until this scheduler has had a heartbeat
    sample: Sample | None = None
    no_orders_since_ms: int | None = None


class Dispatcher(Part):
    def __init__(
        self,
        state: PoolState,
        matchmaker: Matchmaker,
        environments: dict[int, Table],
        lease_ms: int,
        now: Now,
    ) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._environments = environments
        self._lease_ms = lease_ms
        # The previous scheduler's leases are unknown, so every desktop gets a full lease.
        self._contacts = {name: _Contact(now.steady_ms) for name in state.machines}
        online = (machine.name for machine in state.machines.values() if machine.online)
        self._orders: list[tuple[str, Order]] = [(name, orders.Introduce()) for name in online]
        self._unconfirmed = {job.id: now.steady_ms for job in state.jobs.values() if job.attempt}
        self._declined: set[str] = set()
        self._on_short_leases: set[str] = set()  # desktops that have taken up queued jobs

    def take_orders(self) -> list[tuple[str, Order]]:
        taken, self._orders = self._orders, []
        return taken

    def send_once(self, machine: str, order: Order) -> None:
        self._orders.append((machine, order))

    def sample_of(self, machine: str) -> Sample | None:
        return self._contacts[machine].sample

    def can_order(self, machine: str) -> bool:
        return self._contacts[machine].lease is not None

    def characters_of_order(self, cluster: ClusterRecord, proc: int) -> int:
        """About the size of the order that starts the job."""
        tables = filter(None, (cluster.ads, self._environments.get(cluster.id)))
        rows = (table.row(proc) for table in tables)
        return _CHARACTERS_OF_THE_POOL + sum(sum(map(len, [*row, *row.values()])) for row in rows)

    @property
    def _slowdown(self) -> float:
        return max(len(self._state.machines) / DESKTOPS_PER_HEARTBEAT, 1)

    @property
    def _heartbeat_ms(self) -> int:
        return round(orders.HEARTBEAT_MS * self._slowdown)

    def note_declined(self, machine: str) -> None:
        """Gives a desktop that has declined a job no other until the next tick."""
        self._declined.add(machine)
        self._matchmaker.set_available(machine, None)

    def heartbeat(self, name: str, beat: requests.Heartbeat, now: Now) -> list[Fact]:
        """Compares the desktop's attempts with the scheduler's, and corrects every difference."""
        machine = self._state.machines.get(name)
        if not (machine and machine.online):
            self._orders.append((name, orders.Introduce()))
        lease = Lease(beat.boot, beat.clock_ms, self._lease_ms)
        last = self._contacts[name].lease if name in self._contacts else None
        is_newer = last and (last.boot != beat.boot or last.heartbeat_ms < beat.clock_ms)
        if last and not is_newer:
            lease = last
        before = self._contacts.get(name)
        self._contacts[name] = contact = _Contact(now.steady_ms, lease, beat.sample)
        self._matchmaker.set_available(name, beat.sample)
        jobs = self._matchmaker.jobs_on(name)
        ours = {(job.id, job.attempt.number): job for job in jobs if job.attempt}
        theirs = set(beat.attempts)
        next_ms = self._heartbeat_ms
        if beat.sample.no_orders:
            since_ms = before.no_orders_since_ms if before else None
            contact.no_orders_since_ms = now.steady_ms if since_ms is None else since_ms
            # When this renewal arrives, the worker knows that orders work again.
            self._orders.append((name, orders.Renew(lease, [], next_ms)))
            # The worker drops starts that it has not received. Other attempts' leases run out.
            lasted_ms = now.steady_ms - contact.no_orders_since_ms
            is_overdue = lasted_ms > self._lease_ms + LEASE_MARGIN_MS
            lost = [job for key, job in ours.items() if is_overdue or key not in theirs]
            reason = f"{name} cannot receive orders: {beat.sample.no_orders}"
            return attempt_ends.abandoned(lost, reason) if is_newer or not last else []
        self._orders.append((name, orders.Renew(lease, sorted(theirs & ours.keys()), next_ms)))
        for job_id, number in sorted(theirs - ours.keys()):
            self._orders.append((name, orders.StopJob(job_id, number, "the attempt is void")))
        lost = []
        for job in (ours[missing] for missing in sorted(ours.keys() - theirs)):
            if job.attempt and job.attempt.started:
                lost.append(job)
            else:
                self._send_order(job, now)
        if lost and not is_newer:
            # The heartbeat may be a resent copy of one from before those attempts started.
            self._orders.append((name, orders.Introduce()))
            return []
        return attempt_ends.abandoned(lost, f"{name} no longer has it")

    def tick(self, now: Now) -> Iterator[Fact]:
        """Gives up on silent desktops, and repeats the orders that are still unconfirmed."""
        for name in self._declined:
            self._matchmaker.set_available(name, self._contacts[name].sample)
        self._declined.clear()
        self._renew_short_leases()
        timeout_ms = min(SILENCE_MS * self._slowdown, self._lease_ms)
        for name, contact in self._contacts.items():
            if (silent_ms := now.steady_ms - contact.heard_ms) > timeout_ms:
                yield from self._give_up_on(name, silent_ms)
        for job_id, due_ms in list(self._unconfirmed.items()):
            if now.steady_ms >= due_ms:
                self._send_order(self._state.jobs[job_id], now)

    def _renew_short_leases(self) -> None:
        while self._on_short_leases:
            self.renew(self._on_short_leases.pop())

    def renew(self, name: str, save: Sequence[tuple[str, int]] = ()) -> None:
        """Renews the leases between two heartbeats, and may ask for checkpoints."""
        live = self._matchmaker.desktops[name].attempts.items()
        if live and (lease := self._contacts[name].lease):
            attempts = sorted((job, attempt.number) for job, attempt in live)
            self._orders.append((name, orders.Renew(lease, attempts, self._heartbeat_ms, [*save])))

    def _give_up_on(self, name: str, silent_ms: int) -> Iterator[Fact]:
        self._contacts[name].lease = self._contacts[name].sample = None
        self._matchmaker.set_available(name, None)
        machine = self._state.machines.get(name)
        if machine and machine.online:
            yield facts.MachineGone(name, f"silent for {silent_ms // 1000} s", True)
        if silent_ms > self._lease_ms + LEASE_MARGIN_MS:
            jobs = self._matchmaker.jobs_on(name)
            yield from attempt_ends.abandoned(jobs, f"the lease on {name} ran out")

    def follow(self, step: Step, now: Now) -> None:
        fact = step.logged.fact
        if isinstance(fact, facts.JobMatched) and fact.batch:
            self._unconfirmed[fact.job] = now.steady_ms + RESEND_MS
            self._on_short_leases.add(fact.machine)
            return
        for before, after in step.changes:
            was, attempt = before.attempt, after.attempt
            if attempt and (was is None or was.stop_reason != attempt.stop_reason):
                self._send_order(after, now)
            elif not attempt:
                self._unconfirmed.pop(after.id, None)
        if isinstance(fact, facts.JobsQueuedAhead):
            self._orders.append((fact.machine, self._queue_ahead(fact, step.logged.position, now)))
        elif isinstance(fact, facts.MachineAdvertised):
            contact = self._contacts.setdefault(fact.machine, _Contact(now.steady_ms))
            contact.heard_ms = now.steady_ms  # or it is silent again before its first heartbeat
            self._matchmaker.set_available(fact.machine, contact.sample)

    def _queue_ahead(self, fact: facts.JobsQueuedAhead, batch: int, now: Now) -> Order:
        """The order, with a lease that ends no later than a short one from now would."""
        contact = self._contacts[fact.machine]
        assert contact.lease
        silent_ms = now.steady_ms - contact.heard_ms
        duration_ms = min(silent_ms + queue_ahead.LEASE_MS, self._lease_ms)
        lease = Lease(contact.lease.boot, contact.lease.heartbeat_ms, duration_ms)
        start_by_ms = lease.heartbeat_ms + min(silent_ms + queue_ahead.START_WITHIN_MS, duration_ms)
        size = (fact.cpus, fact.memory_mb)
        attempt = Attempt(fact.attempt, fact.machine, 0, *size, now.wall_ms, disk_kb=fact.disk_kb)
        jobs = self._state.jobs_of(fact.cluster, fact.procs)
        return orders.QueueAhead.of(
            batch, start_by_ms, [self._start(j, attempt, lease) for j in jobs]
        )

    def _send_order(self, job: JobRecord, now: Now) -> None:
        """Sends the order that the desktop has yet to confirm for this job."""
        attempt = job.attempt
        if attempt is None or (attempt.started and attempt.stop_reason is None):
            self._unconfirmed.pop(job.id, None)
            return
        # Back off, or a scheduler that is behind would flood itself with repeated orders.
        waited_ms = 0 if attempt.started else now.wall_ms - attempt.matched_ms
        delay_ms = min(max(waited_ms, round(RESEND_MS * self._slowdown)), LONGEST_RESEND_MS)
        self._unconfirmed[job.id] = now.steady_ms + delay_ms
        if lease := self._contacts[attempt.machine].lease:
            self._orders.append((attempt.machine, self._order_for(job, attempt, lease)))

    def _order_for(self, job: JobRecord, attempt: Attempt, lease: Lease) -> Order:
        if attempt.stop_reason is not None:
            will_go_on = job.fate != "removed"
            return orders.StopJob(job.id, attempt.number, attempt.stop_reason, will_go_on)
        return self._start(job, attempt, lease)

    def _start(self, job: JobRecord, attempt: Attempt, lease: Lease) -> orders.StartJob:
        cluster, proc = ids.split_id(job.id)
        environments = self._environments.get(cluster)
        saved = None if job.checkpoints else job.saved
        return orders.StartJob(
            job.id,
            attempt.number,
            attempt.slot,
            attempt.cpus,
            attempt.memory_mb,
            ads.job_ad(self._state.clusters[cluster], job),
            environments.row(proc) if environments else {},
            lease,
            attempt.gpus,
            attempt.pinned,
            Saved(saved.attempt.number, saved.digest, saved.size) if saved else None,
            checkpoint_fallback.resume_of(job),
            attempt.disk_kb,
            attempt.resources,
        )
