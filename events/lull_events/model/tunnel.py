"""What a job's user and its desktop say to each other through a tunnel.

A tunnel is two WebSockets, which the web service joins without reading or storing what passes.
The desktop begins with a `State`, and the user answers with a `Follow`, a `Run` or a `Look`.
"""

from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from lull_events.model.job_files import Seen
from lull_formats.tail import Position

MOST_PER_JOB = 8  # each costs the desktop a process that is outside the job's limits
MAX_MESSAGE_BYTES = 2**17
STATE_EVERY_S = 5
# Input that is on its way fits into the sockets, so neither end waits for the other to read.
INPUT_BYTES, INPUTS_AHEAD = 2**15, 4

Stream = Literal["output", "error"]
_Cells = Annotated[int, Meta(ge=0, lt=2**16)]


class State(Struct, frozen=True, tag="state"):
    """Sent at each change, and repeated to show that the desktop is alive."""

    is_frozen: bool


class Followed(Struct, frozen=True):
    position: Position
    stream: Stream | None = None
    name: bytes = b""  # of another file, in the job's folder


class Follow(Struct, frozen=True, tag="follow"):
    files: Annotated[list[Followed], Meta(max_length=100)]
    until_the_end: bool  # of the attempt, and not only as far as the files go now


class Look(Struct, frozen=True, tag="look"):
    """Asks for one `Seen`. A job's page sends it again and again, through the same tunnel."""


class Size(Struct, frozen=True, tag="size"):
    columns: _Cells
    rows: _Cells


class Run(Struct, frozen=True, tag="run"):
    """Runs the first of `shells` that the job has, with the words. Without shells, the words."""

    words: list[bytes]
    shells: list[bytes] = []
    size: Size | None = None  # of its terminal, if it is to have one
    term: bytes = b""


class Input(Struct, frozen=True, tag="input"):
    data: bytes  # empty at the end


class Taken(Struct, frozen=True, tag="taken"):
    """One more `Input` may be sent."""


class Output(Struct, frozen=True, tag="output"):
    index: int  # among the followed files, or else 0 for standard output and 1 for standard error
    data: bytes
    offset: int = 0


class Done(Struct, frozen=True, tag="done"):
    status: int = 0  # the command's exit code, or the negative of its signal


class Failed(Struct, frozen=True, tag="failed"):
    reason: str


Message: TypeAlias = (
    State | Follow | Look | Seen | Size | Run | Input | Taken | Output | Done | Failed
)

encode = msgspec.msgpack.encode
decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def path(job: str, attempt: int | str, tunnel: str) -> str:
    return f"/tunnels/{job}/{attempt}/{tunnel}"
