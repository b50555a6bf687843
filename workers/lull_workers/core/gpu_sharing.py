"""What the readings of a desktop's GPUs mean for its owner and for each job."""

from collections.abc import Iterable, Sequence

from lull_workers.base.gpu import GpuReading, GpuUse

OWNER_USES_IT = "it was frozen, and the owner used its GPU"
MEMORY_IS_SHORT = "it was frozen, and its GPU was short of free memory"


class GpuSharing:
    def __init__(self) -> None:
        self.uuids: dict[str, str] = {}  # by id. Empty where only CUDA knows which card that is
        self.reserve_mb = 0
        self._readings: dict[str, GpuReading] = {}
        self._used_at_ms: dict[str, int] = {}  # by the owner
        self._free_without_job_mb: dict[str, int] = {}

    def note(self, readings: Iterable[GpuReading], now_ms: int) -> None:
        self._readings = {reading.uuid: reading for reading in readings}
        for uuid, reading in self._readings.items():
            if reading.owner_uses_it:
                self._used_at_ms[uuid] = now_ms
            if reading.free_mb is not None and not reading.job_holds_it:
                self._free_without_job_mb[uuid] = reading.free_mb

    def _may_be(self, uuid: str, ids: Sequence[str]) -> bool:
        return any(self.uuids.get(one, "") in (uuid, "") for one in ids)

    def last_used_ms(self, ids: Sequence[str], now_ms: int) -> int | None:
        """When the owner last used one of those GPUs. A reading holds until the next one."""
        in_use = {uuid: now_ms for uuid, one in self._readings.items() if one.owner_uses_it}
        moments = (
            at for uuid, at in (self._used_at_ms | in_use).items() if self._may_be(uuid, ids)
        )
        return max(moments, default=None)

    def use_of(self, ids: Sequence[str]) -> GpuUse:
        possible = [one for uuid, one in self._readings.items() if self._may_be(uuid, ids)]
        certain = [one for one in possible if one.uuid in map(self.uuids.get, ids)]
        is_short = any(r.free_mb is not None and r.free_mb < self.reserve_mb for r in possible)
        is_used = any(one.owner_uses_it for one in possible)
        return GpuUse(
            percent=sum(one.job_percent for one in certain),
            memory_mb=sum(map(self._job_memory_mb, certain)),
            is_held=any(one.job_holds_it for one in possible),
            need=OWNER_USES_IT if is_used else MEMORY_IS_SHORT if is_short else "",
        )

    def _job_memory_mb(self, reading: GpuReading) -> int:
        """Without the driver's count, it is what has been taken since the job came."""
        if reading.job_memory_mb is not None:
            return reading.job_memory_mb
        if reading.owner_uses_it or reading.free_mb is None:
            return 0
        return max(self._free_without_job_mb.get(reading.uuid, 0) - reading.free_mb, 0)
