"""What condor_chirp asks the worker on whose desktop it runs, and what that answers."""

from msgspec import Struct

# The worker's address on Windows and macOS, where a job cannot list the machine's sockets.
ADDRESS_VARIABLE = "LULL_CHIRP_SOCKET"
# An isolated job has an address of its own, and its supervisor hands each call over.
JOBS_ADDRESS = "\0lull-chirp/job-{}"
HANDOVER_SOCKET = "chirps.sock"  # in the desktop's folder


class Chirp(Struct, frozen=True, tag="Chirp"):
    name: str
    value: str | None  # None asks for it
    is_delayed: bool


class LogLine(Struct, frozen=True, tag="LogLine"):
    text: str


class ChirpReply(Struct, frozen=True):
    value: str = ""  # empty if the job has no such attribute
    refusal: str = ""
    is_stranger: bool = False  # the caller is none of this worker's jobs
