"""A desktop without its I/O: orders, news, the owner and time go in, and actions come out.

The desktop has the last word. It pauses without asking, and may decline any start.
"""

from typing import NamedTuple, TypeAlias, assert_never

from msgspec import Struct

from lull_events import ads, orders, requests
from lull_events.measures import Sample
from lull_events.requests import AttemptNews, DesktopRequest
from lull_formats import classad, policy
from lull_formats.errors import InputError
from lull_formats.submit import Launch
from lull_workers.jobs.protocol import CANNOT_EXECUTE, Assignment, Instruction, Key, Steer, Stop

HEARTBEAT_MS = 5000
GRACE_MS = 5000  # between SIGTERM and SIGKILL
_LONGEST_REASON = 2000  # the scheduler refuses a report with more
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS")


class Now(NamedTuple):
    wall_s: int  # only for expressions
    steady_ms: int


class Begin(NamedTuple):
    assignment: Assignment
    launch: Launch
    environment: dict[str, str]
    lease_until_ms: int


class Instruct(NamedTuple):
    key: Key
    instruction: Instruction


Action: TypeAlias = Begin | Instruct | DesktopRequest  # a request is to be published


class _Guest(Struct):
    assignment: Assignment
    ad: classad.Ad
    began_ms: int
    changed_ms: int
    lease_until_ms: int = 0
    suspended: bool = False  # by the policy; a supervisor may have its own reasons too
    stop: Stop | None = None


class Desk:
    def __init__(
        self, name: str, ad: dict[str, str], boot: str, sample: Sample, last_input_ms: int
    ) -> None:
        self.sample = sample
        self._name = name
        self._advertisement = requests.Advertise(ad)
        self._ad = classad.parse_attributes(ad | {"Machine": classad.quote(name)})
        self._boot = boot
        self._last_input_ms = last_input_ms
        self._present = False
        self._presence_lasts_ms = policy.presence_lasts_s(self._ad) * 1000
        self._guests: dict[Key, _Guest] = {}
        self._ended: dict[Key, int] = {}  # until no copy of their start can be on its way
        self._heartbeat_ms = HEARTBEAT_MS
        self._last_heartbeat_ms = 0
        self._leaving = False

    @property
    def is_empty(self) -> bool:
        return not self._guests

    @property
    def cpus_running(self) -> int:
        return sum(guest.assignment.cpus for guest in self._guests.values() if not guest.suspended)

    def heartbeat_is_due(self, now: Now) -> bool:
        return not self._leaving and now.steady_ms - self._last_heartbeat_ms >= self._heartbeat_ms

    def adopt(self, assignment: Assignment, so_far: list[AttemptNews], now: Now) -> list[Action]:
        """An earlier worker's attempt. Its news may never have been sent, so it is sent again."""
        guest = self._admit(assignment, classad.parse_attributes(assignment.ad), now)
        last = so_far[-1] if so_far else None
        guest.suspended = isinstance(last, requests.Paused) and last.cause == "policy"
        return [action for news in so_far for action in self.hear(news, now)]

    def obey(self, order: orders.Order, now: Now) -> list[Action]:
        match order:
            case orders.StartJob():
                return self._start(order, now)
            case orders.StopJob(job, attempt, reason):
                if (job, attempt) in self._guests:
                    return [self._stop((job, attempt), reason, GRACE_MS)]
                return self._refuse(
                    (job, attempt), requests.Declined(reason[:_LONGEST_REASON]), now
                )
            case orders.Renew():
                return self._renew(order)
            case orders.Introduce():
                if self._leaving:
                    return []
                return [self._advertisement, self._presence(now), self._heartbeat(now)]
            case _:
                assert_never(order)

    def hear(self, news: AttemptNews, now: Now) -> list[Action]:
        key = (news.job, news.attempt)
        if key not in self._guests:
            return []
        if isinstance(news, requests.Ended):
            del self._guests[key]
            self._ended[key] = now.steady_ms
        return [news]

    def owner_input(self, input_us: int, now: Now) -> list[Action]:
        """The jobs are told first, and the pool afterwards."""
        self._last_input_ms = max(self._last_input_ms, input_us // 1000)
        actions: list[Action] = []
        for key, guest in self._guests.items():
            if not guest.suspended and self._apply_policy(key, guest, now):
                actions += self._instructions(key, guest, input_us)
        if not self._present:
            self._present = True
            actions.append(self._presence(now))
        return actions

    def tick(self, now: Now) -> list[Action]:
        """To be called well within the time that a supervisor allows for silence."""
        actions: list[Action] = []
        for key, guest in self._guests.items():
            self._apply_policy(key, guest, now)
            actions += self._instructions(key, guest)
        if self._present and self._idle_ms(now) >= self._presence_lasts_ms:
            self._present = False
            actions.append(self._presence(now))
        if self.heartbeat_is_due(now):
            actions.append(self._heartbeat(now))
        return actions

    def leave(self, grace_ms: int) -> list[Action]:
        self._leaving = True
        stops = [self._stop(key, "the desktop left the pool", grace_ms) for key in self._guests]
        return [requests.Leaving(), *stops]

    def _start(self, order: orders.StartJob, now: Now) -> list[Action]:
        key, lease = (order.job, order.attempt), order.lease
        is_stale = lease.boot != self._boot or now.steady_ms >= lease.until_ms
        if is_stale or key in self._guests or key in self._ended:
            return []
        assignment = Assignment(*key, order.slot, order.cpus, order.memory_mb, order.ad)
        try:
            job = classad.parse_attributes(order.ad)
            launch = Launch.of(job)
        except InputError as error:
            reason = str(error)[:_LONGEST_REASON]
            return self._refuse(key, requests.Unstartable(reason, CANNOT_EXECUTE, 0), now)
        if objection := self._objection(assignment, job, now):
            # The scheduler must have had a wrong picture of this desktop.
            actions = self._refuse(key, requests.Declined(objection), now)
            return [self._presence(now), *actions]
        self._admit(assignment, job, now).lease_until_ms = lease.until_ms
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            **dict.fromkeys(_THREAD_LIMITS, str(order.cpus)),
            **order.environment,
            "_CONDOR_SLOT": f"slot{order.slot}",
            "LULL_JOB": order.job,
            "LULL_MACHINE": self._name,
        }
        return [Begin(assignment, launch, environment, lease.until_ms)]

    def _objection(self, wanted: Assignment, job: classad.Ad, now: Now) -> str | None:
        if self._leaving:
            return "the desktop is leaving the pool"
        machine = self._machine(wanted.slot, None, now)
        if not policy.admits(machine, job, now.wall_s):
            return "the desktop's policy does not allow it now"
        together = [wanted, *(guest.assignment for guest in self._guests.values())]
        needed = {
            "cpus": sum(a.cpus for a in together),
            "memory": sum(a.memory_mb for a in together),
        }
        for name, amount in needed.items():
            if amount > (policy.amount(name, machine, None, now.wall_s) or 0):
                return "the desktop has no room for it"
        return None

    def _admit(self, assignment: Assignment, job: classad.Ad, now: Now) -> _Guest:
        guest = _Guest(assignment, job, began_ms=now.steady_ms, changed_ms=now.steady_ms)
        self._guests[assignment.job, assignment.attempt] = guest
        return guest

    def _refuse(self, key: Key, outcome: requests.Outcome, now: Now) -> list[Action]:
        if key in self._ended:
            return []
        self._ended[key] = now.steady_ms
        return [requests.Ended(*key, outcome)]

    def _stop(self, key: Key, reason: str, grace_ms: int) -> Instruct:
        self._guests[key].stop = stop = Stop(reason[:_LONGEST_REASON], grace_ms)
        return Instruct(key, stop)

    def _renew(self, order: orders.Renew) -> list[Action]:
        lease = order.lease
        if lease.boot != self._boot:
            return []
        self._heartbeat_ms = min(HEARTBEAT_MS, lease.duration_ms // 4)
        # Orders arrive in order, and the scheduler had seen these ends before it sent this one.
        self._ended = {key: at for key, at in self._ended.items() if at >= lease.heartbeat_ms}
        actions: list[Action] = []
        for key in order.attempts:
            if guest := self._guests.get(key):
                guest.lease_until_ms = max(guest.lease_until_ms, lease.until_ms)
                actions += self._instructions(key, guest)
        return actions

    def _apply_policy(self, key: Key, guest: _Guest, now: Now) -> bool:
        """True if it changed anything."""
        machine = self._machine(guest.assignment.slot, guest, now)
        step = policy.next_step(machine, guest.ad, guest.suspended, now.wall_s)
        if step == "preempt":
            if guest.stop is None:
                self._stop(key, "PREEMPT expression evaluated to True", GRACE_MS)
        elif step:
            guest.suspended, guest.changed_ms = step == "suspend", now.steady_ms
        return step is not None

    def _instructions(self, key: Key, guest: _Guest, input_us: int | None = None) -> list[Action]:
        steer = Instruct(key, Steer(guest.suspended, guest.lease_until_ms, input_us))
        return [Instruct(key, guest.stop), steer] if guest.stop else [steer]

    def _machine(self, slot: int, guest: _Guest | None, now: Now) -> classad.Ad:
        def wall_s(steady_ms: int) -> int:  # so that setting the clock moves no timer
            return now.wall_s - (now.steady_ms - steady_ms) // 1000

        values = ads.situation(self._idle_ms(now) // 1000, self.sample, now.wall_s)
        if guest is None:
            values |= ads.slot(self._name, slot, "Unclaimed", "Idle", wall_s(0))
        else:
            activity = "Suspended" if guest.suspended else "Busy"
            values |= ads.slot(self._name, slot, "Claimed", activity, wall_s(guest.changed_ms))
            values["JobStart"] = values["EnteredCurrentState"] = wall_s(guest.began_ms)
        return ads.with_values(self._ad, values)

    def _idle_ms(self, now: Now) -> int:
        return max(now.steady_ms - self._last_input_ms, 0)

    def _presence(self, now: Now) -> DesktopRequest:
        if self._present:
            return requests.OwnerArrived()
        return requests.OwnerLeft(self._idle_ms(now) / 1000)

    def _heartbeat(self, now: Now) -> requests.Heartbeat:
        self._last_heartbeat_ms = now.steady_ms
        return requests.Heartbeat(self._boot, now.steady_ms, self.sample, list(self._guests))
