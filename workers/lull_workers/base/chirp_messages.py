"""What condor_chirp asks the worker on whose desktop it runs, and what that answers."""

from msgspec import Struct


class Chirp(Struct, frozen=True):
    name: str
    value: str | None  # None asks for it
    is_delayed: bool


class ChirpReply(Struct, frozen=True):
    value: str = ""  # empty if the job has no such attribute
    refusal: str = ""
    is_stranger: bool = False  # the caller is none of this worker's jobs
