"""What a worker and a supervisor say to each other.

The supervisor's side is the pool's own `AttemptNews`, which the worker passes on unchanged.
"""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from lull_events.requests import AttemptNews

SOCKET_NAME = "worker.sock"  # in the desktop's folder; orphaned supervisors call it
MAX_MESSAGE_BYTES = 2**15
SILENCE_MS = 3000
MARKER = "LULL_ATTEMPT"  # in a job's environment: the path of its attempt's journal


class Plan(Struct, frozen=True):
    job: str
    attempt: int
    argv: list[str]
    folder: str
    stdin: str
    stdout: str
    stderr: str
    environment: dict[str, str]
    cgroup: str | None
    lease_until_ms: int


class Steer(Struct, frozen=True, tag=True):
    """How things should be. Repeated all the time, so it also shows that the worker is alive."""

    pause: bool
    lease_until_ms: int
    input_us: int | None = None  # when the owner's input came, if that is the reason


class Stop(Struct, frozen=True, tag=True):
    reason: str
    grace_ms: int  # between SIGTERM and SIGKILL


class Hello(Struct, frozen=True, tag=True):
    """A supervisor's first word to a new worker. All of its news follows, again."""

    job: str
    attempt: int


Instruction: TypeAlias = Steer | Stop

encode = msgspec.json.encode
decode_plan = msgspec.json.Decoder(Plan).decode
instructions: msgspec.json.Decoder[Instruction] = msgspec.json.Decoder(Instruction)
news: msgspec.json.Decoder[AttemptNews | Hello] = msgspec.json.Decoder(AttemptNews | Hello)
