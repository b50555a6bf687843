"""The desktop apart from its jobs: its policy, its load and its owner's presence."""

from collections.abc import Sequence
from functools import lru_cache

from lull_events.model import ads, requests
from lull_events.model.measures import Sample
from lull_events.model.requests import DesktopRequest
from lull_formats import classad, policy
from lull_formats.classad.tree import Scalar
from lull_workers.core import gpus
from lull_workers.core.actions import Action
from lull_workers.core.attempt import Attempt, Now
from lull_workers.core.gpu_sharing import GpuSharing

_LOAD_STEP = 0.1
_SLOTS_CACHED = 8


class MachineState:
    def __init__(self, name: str, ad: dict[str, str], sample: Sample, last_input_ms: int) -> None:
        self.name = name
        self.sample = sample
        self.spare_memory_mb = 0  # that jobs can take before the owner runs short
        self.owner_is_present = False
        self.last_source: str | None = None
        self._last_input_ms = last_input_ms
        self._cpu_busy = (False, 0)  # HTCondor's CpuBusy, and since when
        self.gpus = GpuSharing()
        self.configure(ad)

    def configure(self, ad: dict[str, str]) -> list[Action]:
        """Takes a new policy. Running jobs go on, and are judged by it from now on."""
        self._advertisement = requests.Advertise(ad)
        self._ad = classad.parse_attributes(ad | {"Machine": classad.quote(self.name)})
        # Short jobs ask for the same ads again and again, until the second or the sample changes.
        remember = lru_cache(_SLOTS_CACHED)
        self._ad_with = remember(lambda *values: ads.with_values(self._ad, dict(values)))
        self._texts_with = remember(lambda *values: ads.with_texts(ad, dict(values)))
        self._presence_lasts_ms = policy.presence_lasts_s(self._ad) * 1000
        named = frozenset[str]().union(*map(classad.names_in, self._ad.values()))
        self._reads_load = not named.isdisjoint({"loadavg", "totalloadavg"})
        self.reads_presence = not named.isdisjoint(policy.PRESENCE)
        self.gpus.uuids = gpus.uuids(self._ad)
        return [self._advertisement]

    def machine(self, slot: int, attempt: Attempt | None, now: Now) -> classad.Ad:
        """The machine's ad for the policy, as that attempt's slot or a free slot sees it."""
        values = self._present_values(slot, attempt, now)
        return ads.with_values(self._ad, values) if attempt else self._ad_with(*values.items())

    def _present_values(self, slot: int, attempt: Attempt | None, now: Now) -> dict[str, Scalar]:
        idle_ms = self._idle_ms_for(attempt.assignment.gpus if attempt else (), now)
        values = ads.dynamic_values(idle_ms // 1000, self.sample, now.wall_s)
        is_busy, since_ms = self._cpu_busy
        values |= {"CpuBusyValue": int(is_busy), "CpuBusyTime": now.wall_s_at(since_ms)}
        if attempt is None:
            values |= ads.slot(self.name, slot, "Unclaimed", "Idle", now.wall_s_at(0))
        else:
            activity = "Suspended" if attempt.timers.suspended else "Busy"
            since_s = now.wall_s_at(attempt.timers.changed_ms)
            values |= ads.slot(self.name, slot, "Claimed", activity, since_s)
            values |= attempt.timers.attributes(now)
        return values

    def idle_ms(self, now: Now) -> int:
        return max(now.steady_ms - self._last_input_ms, 0)

    def _idle_ms_for(self, gpu_ids: Sequence[str], now: Now) -> int:
        """For a job with GPUs, the owner's use of one counts as a key press does."""
        used_ms = self.gpus.last_used_ms(gpu_ids, now.steady_ms) if gpu_ids else None
        idle_ms = self.idle_ms(now)
        return idle_ms if used_ms is None else min(idle_ms, now.steady_ms - used_ms)

    def owners_gpus(self, now: Now) -> tuple[str, ...]:
        """The GPUs on which no job may start, although one could if the owner had not used them."""

        def is_kept(*gpu_ids: str) -> bool:
            values = ads.dynamic_values(
                self._idle_ms_for(gpu_ids, now) // 1000, self.sample, now.wall_s
            )
            machine = ads.with_values(self.machine(1, None, now), values)
            return policy.kept_for_owner(machine, now.wall_s)

        used = [one for one in self.gpus.uuids if self._idle_ms_for([one], now) < self.idle_ms(now)]
        return tuple(filter(is_kept, used)) if used and not is_kept() else ()

    def cpus_lent(self, now: Now) -> int:
        return policy.amount("cpus", self.machine(1, None, now), None, now.wall_s) or 0

    def memory_lent_mb(self, now: Now) -> int:
        return policy.amount("memory", self.machine(1, None, now), None, now.wall_s) or 0

    def _sign_of_owner(self, gpu_ids: Sequence[str], now: Now) -> str:
        signs = {
            self.last_source or "policy": self.owner_is_present,
            "gpu": self._idle_ms_for(gpu_ids, now) < self.idle_ms(now),
            "battery": self.sample.on_battery,
            "program": self.sample.owner_program,
            "load": self._reads_load and self.sample.load - self.sample.jobs_load > _LOAD_STEP,
        }
        return next((sign for sign, shows in signs.items() if shows), "policy")

    def _latch_cpu_busy(self, now: Now) -> None:
        if "cpubusy" in self._ad:
            busy = classad.is_true(classad.lookup("cpubusy", self.machine(1, None, now)))
            if busy != self._cpu_busy[0]:
                self._cpu_busy = (busy, now.steady_ms)

    def _presence(self, now: Now) -> DesktopRequest:
        if self.owner_is_present:
            return requests.OwnerArrived()
        return requests.OwnerLeft(self.idle_ms(now) / 1000)

    def _for_matching(self, sample: Sample) -> object:
        """The part of a sample that the scheduler's decisions depend on."""
        load = round((sample.load - sample.jobs_load) / _LOAD_STEP) if self._reads_load else 0
        signs = (sample.on_battery, sample.owner_program, sample.paused, sample.unseen)
        return load, signs, sample.memory_is_low, sample.fat_drives, sample.owners_gpus
