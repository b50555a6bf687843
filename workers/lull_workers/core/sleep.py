"""When a desktop asks the pool whether it may sleep, and what it ignores until it is back.

The pool takes a desktop for asleep from its answer until the desktop advertises itself again. So
an answer counts only if the desktop has not advertised since it asked, and any other permission
is corrected by advertising. If an answer is lost, the next heartbeat has the same effect.
"""

from msgspec.structs import replace

from lull_events.model import ads, orders, requests
from lull_formats import classad, policy, sleep_states
from lull_formats.classad import tree
from lull_formats.sleep_states import SleepState
from lull_workers.core.attempt import Now
from lull_workers.core.worker_state import WorkerState

# Displays, logind and watchers that were frozen all take a machine's waking for its owner.
_REAL_KEYS = ("evdev", "terminal")
_LONGEST_OBSTACLE = 300
_GPU_QUIET_MS = 300_000
_WITHOUT_JOBS = {"NumJobs": 0, "NumDynamicSlots": 0, "CanHibernate": True}


class Sleep:
    def __init__(self, state: WorkerState, now: Now) -> None:
        self._state = state
        self.hibernate: classad.Expr | None = None  # None while sleep is turned off
        self.obstacle = ""  # why the desktop stays awake, although HIBERNATE would have it sleep
        self.granted: SleepState | None = None
        self._asked: requests.AskToSleep | None = None
        self._entered = ("Unclaimed", now.steady_ms)  # HTCondor's State, and since when

    @property
    def is_asleep(self) -> bool:
        """As far as the pool knows."""
        return self.granted is not None

    def tick(self, now: Now) -> None:
        if not self.hibernate:
            return
        if self._state.attempts or self.is_asleep:
            current = "Claimed"
        else:
            is_kept = policy.kept_for_owner(self._state.machine(1, None, now), now.wall_s)
            current = "Owner" if is_kept else "Unclaimed"
        if current != self._entered[0]:
            self._entered = (current, now.steady_ms)

    def wanted(self, now: Now) -> SleepState | None:
        """The state that HIBERNATE asks for, unless there is an owner or work."""
        self.tick(now)
        state, sample = self._state, self._state.sample
        is_in_use = state.attempts or state.owner_is_present or sample.owner_program
        if (
            not self.hibernate
            or is_in_use
            or sample.paused
            or sample.on_battery
            or state.is_leaving
        ):
            self.obstacle = ""
            return None
        used_ms = state.gpus.last_used_ms([*state.gpus.uuids], now.steady_ms)
        if used_ms is not None and now.steady_ms < used_ms + _GPU_QUIET_MS:
            self.obstacle = "the owner's programs use its GPU"
            return None
        current, since_ms = self._entered
        slot = ads.slot(state.name, 1, current, "Idle", now.wall_s_at(since_ms))
        machine = ads.with_values(state.machine(1, None, now), slot | _WITHOUT_JOBS)
        value = classad.evaluate(self.hibernate, machine, None, now.wall_s)
        if (named := sleep_states.named(value)) and named != "NONE":
            return named
        self.obstacle = "" if named else _fault_of(self.hibernate, machine, value)
        return None

    def ask(self, wanted: SleepState, now: Now) -> requests.AskToSleep:
        sample = self._state.sample
        self._asked = requests.AskToSleep(
            now.steady_ms, wanted, sample.disk_kb, sample.utc_offset_s
        )
        return self._asked

    def receive(self, order: orders.Order, now: Now) -> list[orders.Order]:
        """Takes an order, and returns those that the rest of the core should obey."""
        if isinstance(order, orders.StartJob):  # which may end before the next tick
            self._entered = ("Claimed", now.steady_ms)
        if self.is_asleep:
            return []
        if not isinstance(order, orders.Sleep):
            return [order]
        asked, self._asked = self._asked, None
        self.obstacle = order.refusal
        if order.refusal:
            return []
        if asked and (asked.clock_ms, asked.state) == (order.asked_ms, self.wanted(now)):
            self.granted = asked.state
        return [] if self.is_asleep else [orders.Introduce()]

    def stamp(self, report: requests.DesktopRequest) -> requests.DesktopRequest | None:
        """Adds the obstacle to a heartbeat. None for a report that would end the sleep too soon."""
        if isinstance(report, requests.Advertise):
            self._asked = None
            return None if self.is_asleep else report
        if not isinstance(report, requests.Heartbeat):
            return report
        sample = replace(report.sample, stays_awake=self.obstacle[:_LONGEST_OBSTACLE])
        return None if self.is_asleep else replace(report, sample=sample)

    def counts_as_owner(self, source: str) -> bool:
        return not self.is_asleep or source in _REAL_KEYS

    def end(self, now: Now) -> list[orders.Order]:
        """Call it once the machine is back, or has not gone to sleep after all."""
        self.granted, self._entered = None, ("Claimed", now.steady_ms)
        self.tick(now)
        return [orders.Introduce()]


def _fault_of(hibernate: classad.Expr, machine: classad.Ad, value: classad.Value) -> str:
    names = {node.name for node in tree.walk(hibernate.tree) if isinstance(node, tree.Name)}
    absent = classad.names_in(hibernate) - {*machine, "currenttime"}
    lacking = sorted(name for name in names if name.lower() in absent)
    cause = f", and the machine has no {' or '.join(lacking)}" if lacking else ""
    return f"HIBERNATE gives {classad.show_value(value)}{cause}"
