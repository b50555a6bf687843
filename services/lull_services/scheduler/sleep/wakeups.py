"""Knows who sleeps and who can wake them, and follows each wake-up to its end."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from lull_events.model import facts, ids, orders, wake_on_lan
from lull_events.model.access import Principal
from lull_events.model.records import Asleep, MachineRecord, PoolState
from lull_events.model.wake_on_lan import Subnet
from lull_formats.errors import did_you_mean
from lull_services.scheduler.dispatch import Dispatcher
from lull_services.scheduler.matching.matchmaker import Matchmaker
from lull_services.scheduler.part import Now, Part
from lull_services.scheduler.rules.checks import Refusal
from lull_services.scheduler.sleep.demand import MOST_GROUPS
from lull_services.state.apply import Step

NO_NEIGHBOUR = "no desktop on its subnet is awake to wake it"
RESEND_MS = 10_000
RETRY_MS = 3_600_000  # until a wake-up that failed, or was of no use, is tried again
_RESUME_MS, _BOOT_MS = 90_000, 300_000  # that a desktop may take to come back
# Until it takes jobs. Waking makes some load, and a boot counts as the owner's input.
_READY_AFTER_RESUME_MS, _READY_AFTER_BOOT_MS = 120_000, 20 * 60_000


class _Try(Struct):
    began_ms: int
    packets: int = 0


class Returned(Struct, frozen=True):
    """A desktop that is back, and has not had a job yet."""

    was: Asleep
    until_ms: int


class Wakeups(Part):
    def __init__(
        self, state: PoolState, matchmaker: Matchmaker, dispatcher: Dispatcher, now: Now
    ) -> None:
        self._state = state
        self._matchmaker = matchmaker
        self._dispatcher = dispatcher
        self.asleep: dict[str, Asleep] = {}
        self.returned: dict[str, Returned] = {}
        self._tries: dict[str, _Try] = {}
        self._failed_ms: dict[str, int] = {}
        self._alone: set[str] = set()  # reported as having no neighbour
        self._woken_for: dict[str, tuple[int, int]] = {}  # a cluster and when, until it has a job
        self._subnets: dict[str, Subnet] = {}  # of the desktops that are online
        self._online: defaultdict[Subnet, set[str]] = defaultdict(set)
        for machine in state.machines.values():
            self._note(machine, now)

    def follow(self, step: Step, now: Now) -> None:
        fact = step.logged.fact
        if isinstance(fact, facts.JobMatched):
            self.returned.pop(fact.machine, None)
            self._woken_for.pop(fact.machine, None)
        elif isinstance(fact, facts.AboutMachine):
            self._note(self._state.machines[fact.machine], now)

    def _note(self, machine: MachineRecord, now: Now) -> None:
        name, asleep = machine.name, machine.asleep
        if old := self._subnets.pop(name, None):
            self._online[old].remove(name)
        if machine.online and (subnet := wake_on_lan.subnet_of(machine.ad)):
            self._subnets[name] = subnet
            self._online[subnet].add(name)
        was = self.asleep.pop(name, None)
        if asleep:
            self.asleep[name] = asleep
        if asleep and not was and name in self._woken_for and not self._still_waits(name):
            del self._woken_for[name]  # the job was held or ran elsewhere, which is no fault here
        if asleep and asleep.trouble not in ("", NO_NEIGHBOUR) and not asleep.is_waking:
            self._failed_ms.setdefault(name, now.steady_ms)
        else:
            self._failed_ms.pop(name, None)
        if asleep and asleep.trouble == NO_NEIGHBOUR:
            self._alone.add(name)
        else:
            self._alone.discard(name)
        if not machine.online:
            self.returned.pop(name, None)
        elif was:
            ready_ms = _READY_AFTER_BOOT_MS if was.state == "S5" else _READY_AFTER_RESUME_MS
            self.returned[name] = Returned(was, now.steady_ms + ready_ms)
        if asleep and asleep.is_waking:
            self._tries.setdefault(name, _Try(now.steady_ms))
        else:
            self._tries.pop(name, None)

    def _still_waits(self, name: str) -> bool:
        """Whether the cluster for which the desktop was woken has a job waiting."""
        cluster, _ = self._woken_for[name]
        procs = self._state.procs.get(cluster)
        groups = islice(self._state.groups_of(cluster, procs), MOST_GROUPS) if procs else ()
        return any(job.status == "idle" for job, _ in groups)

    def neighbours_of(self, name: str) -> Iterator[MachineRecord]:
        """The other desktops on its subnet that an order would reach now."""
        subnet = wake_on_lan.subnet_of(self._state.machines[name].ad)
        for other in self._online.get(subnet, ()) if subnet else ():
            sample = self._dispatcher.sample_of(other)
            if other != name and sample and not sample.no_orders:
                yield self._state.machines[other]

    def can_work(self, name: str, now: Now) -> bool:
        """Whether a desktop that sleeps, or has just been woken, may be counted on."""
        desktop = self._matchmaker.desktops[name]
        if desktop.record.drain or desktop.job_limit == 0:
            return False
        if back := self.returned.get(name):  # a boot looks like an owner
            return back.was.state == "S5" or desktop.record.away_since_ms is not None
        return name not in self._failed_ms or now.steady_ms >= self._failed_ms[name] + RETRY_MS

    def on_their_way(self) -> dict[str, Asleep]:
        back = {name: one.was for name, one in self.returned.items() if one.was.is_waking}
        return back | {name: self.asleep[name] for name in self._tries}

    def was_of_no_use(self, name: str, cluster: int, now: Now) -> bool:
        """Whether it was lately woken for that cluster, and went back to sleep without a job."""
        woken_for, at_ms = self._woken_for.get(name, (0, 0))
        is_back_asleep = name in self.asleep and name not in self._tries
        return is_back_asleep and woken_for == cluster and now.steady_ms < at_ms + RETRY_MS

    def wake_for(self, name: str, job: str, now: Now) -> list[facts.Fact]:
        """Begins to wake a desktop that sleeps, or reports that nobody can."""
        asleep = self.asleep.get(name)
        if not asleep or asleep.is_waking:
            return []
        if not any(self.neighbours_of(name)):
            return [facts.MachineWakeFailed(name, NO_NEIGHBOUR)] * (not asleep.trouble)
        self._woken_for[name] = ids.split_id(job)[0], now.steady_ms
        return [facts.MachineWaking(name, f"job {job} waits for it")]

    def wake_on_request(self, sender: Principal, name: str) -> list[facts.Fact]:
        if not (machine := self._state.machines.get(name)):
            advice = did_you_mean(name, self._state.machines, "See 'lull status'.")
            raise Refusal("not_found", f"there is no machine '{name}'. {advice}")
        if machine.online or name in self._tries:
            return []
        if not machine.asleep:
            raise Refusal(
                "wrong_state", f"{name} is not asleep, but switched off or out of the pool."
            )
        if not any(self.neighbours_of(name)):
            raise Refusal("wrong_state", f"no desktop on the subnet of {name} is awake to wake it.")
        return [facts.MachineWaking(name, f"on request (by user {sender.name})")]

    def tick(self, now: Now) -> Iterator[facts.Fact]:
        self.returned = {n: one for n, one in self.returned.items() if now.steady_ms < one.until_ms}
        for name, attempt in list(self._tries.items()):
            patience_ms = _BOOT_MS if self.asleep[name].state in ("S4", "S5") else _RESUME_MS
            if now.steady_ms >= attempt.began_ms + patience_ms:
                why = f"it did not wake within {patience_ms // 1000} s"
                untried = self.asleep[name].trouble or NO_NEIGHBOUR  # a real failure is kept
                yield facts.MachineWakeFailed(name, why if attempt.packets else untried)
        for name in sorted(self._alone):
            if any(self.neighbours_of(name)):
                yield facts.MachineWakeable(name)
        self.send_packets(now)

    def send_packets(self, now: Now) -> None:
        """Each repeat goes through another neighbour, in case the fault is the sender's."""
        for name, attempt in self._tries.items():
            if now.steady_ms < attempt.began_ms + attempt.packets * RESEND_MS:
                continue
            address = wake_on_lan.hardware_address_of(self._state.machines[name].ad)
            if address and (senders := sorted(one.name for one in self.neighbours_of(name))):
                sender = senders[attempt.packets % len(senders)]
                self._dispatcher.send_once(sender, orders.SendWakePacket(address))
                attempt.packets += 1
