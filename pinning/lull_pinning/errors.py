"""The errors of this package, and helpers for their messages."""

from typing import Literal

Reason = Literal[
    "too-many-threads",
    "tasks-over-threads",
    "too-many-cpus",
    "outside-step",
    "needs-whole-node",
    "too-few-tasks",
    "too-many-nodes",
]


class PinningError(Exception):
    """A topology or a flag that cannot be used. The message is for people."""


class NotModelled(PinningError):
    """srun takes the flags, and the simulation cannot say what it does with them."""


class Refusal(PinningError):
    """The flags are understood, and srun would not start the step."""

    def __init__(self, reason: Reason, cause: str, by: str = "srun") -> None:
        super().__init__(f"{by} would refuse this: {cause}")
        self.reason, self.cause = reason, cause


def printable(text: str) -> str:
    """Removes what a terminal would obey, or XML could not hold."""
    return "".join(char if char.isprintable() else " " for char in text)


def output_tail(output: str) -> str:
    """The end of a program's output, on one line."""
    end = output.rstrip()[-10_000:]
    lines = [line.strip().rstrip(".") for line in end.splitlines() if line.strip()]
    return printable("; ".join(lines[-3:]))[-300:]


def quoted(value: object) -> str:
    """Users' text, harmless to a terminal and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
