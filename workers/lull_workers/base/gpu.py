"""A GPU as its driver describes it."""

from msgspec import Struct


class Gpu(Struct, frozen=True):
    uuid: str  # with GPU- or MIG- before it, as CUDA_VISIBLE_DEVICES takes it
    properties: dict[str, str | int | float | bool]  # by HTCondor's names

    @property
    def is_mig(self) -> bool:
        return self.uuid.startswith("MIG-")
